"""Whole runs of DQN and PQN: resume, frame stores, host environments and memory limits."""

import shutil

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError
from jaxrl.envs import Discrete, Spec, TimeStep
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training import memory
from jaxrl.runner.training.loop import Loop
from tests.runner.test_resume import assert_same_run, delete_later_steps

pytestmark = pytest.mark.usefixtures("quick_compilation")
SMALL = (
    *("preset=none", "num_envs=4", "algo.rollout_steps=4", "total_steps=192", "eval.episodes=2"),
    *("algo.network.hidden_sizes=[4]", "algo.network.torso=mlp", "algo.normalize_obs=false"),
    *("checkpoint.every=96", "checkpoint.keep=all", "eval.every=96"),
)
DQN = (
    *("algo=dqn", "algo.gradient_steps=2", "algo.batch_size=4", "algo.n_steps=2"),
    *("algo.buffer_steps=64", "algo.warmup_steps=32"),
)


class NoiseStack:
    """Stacks of two random frames. The action 1 ends the episode."""

    spec = Spec((2, 4, 4), Discrete(2), 5, pixels=True, stacks_frames=True)

    def reset(self, key):
        stack = jax.random.bits(key, (2, 4, 4), jnp.uint8)
        return stack, TimeStep.first(stack)

    def step(self, key, stack, action):
        stack = jnp.concatenate([stack[1:], self.reset(key)[0][:1]])
        return stack, TimeStep(stack, jnp.ones(()), action == 1)


class StepCounter(gymnasium.Env):
    """Every pixel shows the episode's step count, plus 1."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.frame = np.ones((4, 4), np.uint8)
        return self.frame, {}

    def step(self, action):
        self.frame = self.frame + 1
        return self.frame, 1.0, False, False, {}


def make_stacked_counter():
    return gymnasium.wrappers.FrameStackObservation(StepCounter(), 2)


@pytest.mark.parametrize(
    "overrides",
    [
        (*DQN, "algo.prioritized=true"),
        ("algo=pqn", "algo.minibatches=2", "algo.network.memory=gru"),
    ],
    ids=["dqn", "recurrent_pqn"],
)
def test_resume_on_two_devices_is_bitwise_identical(overrides, tmp_path):
    env = f"env={__name__}:NoiseStack"
    run = jaxrl.fit(*SMALL, *overrides, "devices=2", env, f"run_dir={tmp_path / 'run'}")
    run_copy = shutil.copytree(run.run_dir, tmp_path / "copy")
    delete_later_steps(run_copy, 96)
    jaxrl.fit(f"resume={run_copy}", env)
    assert_same_run(run.run_dir, run_copy)


def test_a_host_run_stores_each_frame_once_and_in_place(tmp_path, monkeypatch):
    gymnasium.register("StackedCounter-v0", make_stacked_counter, max_episode_steps=7)
    programs, finish = [], Loop._finish
    monkeypatch.setattr(
        Loop, "_finish", lambda x: programs.append(x.trainer._chunks._learn) or finish(x)
    )
    overrides = "env=gym/StackedCounter-v0", "devices=1", "algo.buffer_steps=4e4", "total_steps=32"
    try:
        jaxrl.fit(*SMALL, *DQN, *overrides, f"run_dir={tmp_path}")
    finally:
        del gymnasium.registry["StackedCounter-v0"]
    frames = checkpoints.read(RunDirectory(tmp_path)).arrays["replay.frames.frames"]
    assert frames[0, :13, 0].tolist() == [1, 1, 2, 3, 4, 5, 6, 7, 8, 1, 1, 2, 0]
    sizes = programs[0]._compiled.result().memory_analysis()
    assert (
        sizes.temp_size_in_bytes < 0.1 * frames.nbytes < frames.nbytes < sizes.alias_size_in_bytes
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("algo=pqn env=pendulum", "requires a Discrete action space"),
        (
            "algo=dqn env=atari/pong checkpoint.replay=true",
            r"7\.1 GB.*=false, the limit is 6\.0 GB",
        ),
        ("algo=dqn env=atari/pong", r"needs 7\.1 GB, and the limit on this machine is 6\.0 GB"),
    ],
)
def test_an_unsupported_run_is_rejected_before_anything_is_written(
    overrides, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(memory, "get_host_bytes", lambda: 8e9)
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*overrides.split(), f"run_dir={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())
