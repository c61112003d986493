"""Custom environments, passed to `fit` or named by import path."""

import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import jaxrl
from examples import tripod
from jaxrl import UserError, envs
from jaxrl.envs.robots.task import RobotTask
from jaxrl.runner.configuration import composition
from scripts.measure import reference

ROOT = Path(__file__).parents[2]
PATH = f"{__name__}:Homing"
SMALL = "num_envs=16", "algo.rollout_steps=16", "devices=1", "log.tensorboard=false"


class Homing:
    spec = envs.Spec((1,), envs.Box((-0.5,), (0.5,)), max_steps=10)

    def reset(self, key):
        position = jax.random.normal(key, (1,))
        return position, envs.TimeStep.first(position)

    def step(self, key, position, action):
        position = position + action
        return position, envs.TimeStep(position, -jnp.abs(position).sum(), jnp.array(False))


class HomingWithWiderActions(Homing):
    spec = envs.Spec((1,), envs.Box((-9.0,), (9.0,)), max_steps=10)


class HomingWithKey(Homing):
    """Keeps a random key in its state."""

    def reset(self, key):
        position, first = super().reset(key)
        return (position, key), first

    def step(self, key, state, action):
        noise_key, next_key = jax.random.split(state[1])
        noise = 0.01 * jax.random.normal(noise_key, (1,))
        position, timestep = super().step(key, state[0] + noise, action)
        return (position, next_key), timestep


class HomingWithGrowingState(Homing):
    def step(self, key, position, action):
        return jnp.tile(position, 2), super().step(key, position, action)[1]


class HomingWithWrongSpec(Homing):
    spec = envs.Spec((3,), Homing.spec.action_space, max_steps=10)


def run_module(*argv):
    argv = [sys.executable, "-m", *map(str, argv)]
    return subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_the_example_robot_learns_and_matches_c_mujoco(tmp_path):
    process_result = run_module(
        "jaxrl.train", "env=examples.tripod:walk", "total_steps=4e5", f"run_dir={tmp_path}"
    )
    assert process_result.returncode == 0, process_result.stderr
    assert json.loads((tmp_path / "summary.json").read_text())["return_mean"] > 200  # Over 4 m.
    errors = reference.compute_errors_from_c(
        RobotTask(tripod.walk), jaxrl.load_policy(tmp_path), 1000
    )
    assert np.mean(errors < 1e-3) >= 0.99

    rejected = run_module("jaxrl.evaluate", tmp_path)
    assert rejected.returncode == 2
    assert "add env=examples.tripod:walk" in rejected.stderr


def test_an_environment_object_trains_and_must_be_passed_again_to_resume(
    tmp_path, quick_compilation
):
    result = jaxrl.fit(*SMALL, "total_steps=2e4", f"run_dir={tmp_path}", env=HomingWithKey())
    assert result.policy(np.float32([2])) < -0.4 < 0.4 < result.policy(np.float32([-2]))

    resume = f"resume={tmp_path}", "total_steps=21000"
    with pytest.raises(UserError, match="Give it again"):
        jaxrl.fit(*resume)
    with pytest.raises(UserError, match="trained with the action_space"):
        jaxrl.fit(*resume, env=HomingWithWiderActions())
    with pytest.raises(UserError, match="env cannot change"):
        jaxrl.fit(*resume, "env=pendulum")
    with pytest.raises(UserError, match="Use env=pendulum"):
        jaxrl.fit(*resume, "env.name=pendulum")
    assert jaxrl.fit(*resume, env=HomingWithKey).summary["steps"] >= 21000
    scores = json.loads(run_module("jaxrl.evaluate", tmp_path, f"env={PATH}", "episodes=16").stdout)
    assert scores["return_mean"] > -2  # Standing still scores -8.


def test_a_run_keeps_its_import_path_when_given_an_object():
    saved = composition.compose({"env": PATH}, "cpu")
    assert composition.change_on_resume(saved, {"env": "own"}).env.name == PATH
    with pytest.raises(UserError, match="env cannot change"):
        composition.change_on_resume(saved, {"env": f"{__name__}:HomingWithWiderActions"})


def test_a_wrapped_task_is_not_wrapped_again():
    env = envs.make(envs.wrap(Homing(), max_steps=1), engine="vmap")
    state, first = env.reset(jax.random.key(0))
    _, last = env.step(jax.random.key(1), state, jnp.array([0.25]))
    assert last.truncated
    assert last.final_obs == first.obs + 0.25


@pytest.mark.parametrize(
    ("overrides", "env", "message"),
    [
        (["env=no_such_module:task"], None, "No module named 'no_such_module'"),
        ([f"env={__name__}:nothing"], None, "has no attribute 'nothing'"),
        ([f"env={__name__}:ROOT"], None, "must be a jaxrl.envs.Robot or a Gymnasium"),
        (["env=robot.xml"], None, "env=<module>:<name>"),
        (["env=hopper"], Homing(), "given twice"),
        ([], gymnasium.make("CartPole-v1"), "give its class, or a function"),
        (
            [],
            HomingWithGrowingState(),
            r"state after a step is float32\[2\], and should be float32\[1\]",
        ),
        ([], HomingWithWrongSpec(), r"observation of reset is \[1\], and should be \[3\]"),
        (["env.max_steps=5"], envs.wrap(Homing()), "wrapped already"),
        (["env.mass_scale=[1,2]"], Homing(), "needs a Robot"),
        (["env=cartpole", "env.mass_scale=[1,2]"], None, "is for hopper, .* any Robot only"),
        (["env.mass_scale=[2,1]"], None, "a low and a high factor"),
        (["env.friction_scale=1.5"], None, r"such as \[0.8,1.2\]"),
    ],
)
def test_an_invalid_environment_is_rejected_before_the_run_directory_exists(
    overrides, env, message, tmp_path
):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(*overrides, f"run_dir={tmp_path / 'run'}", env=env)
    assert not (tmp_path / "run").exists()


def test_a_gymnasium_class_trains_like_the_registered_task(tmp_path):
    settings = "preset=none", "num_envs=4", "total_steps=256", "env.max_steps=20", "eval.episodes=2"
    registered = jaxrl.fit("env=gym/CartPole-v1", *settings, f"run_dir={tmp_path}/registered")
    custom = jaxrl.fit(*settings, f"run_dir={tmp_path}/custom", env=CartPoleEnv)
    jax.tree.map(np.testing.assert_array_equal, custom.policy, registered.policy)
    assert custom.summary["return_mean"] == registered.summary["return_mean"]
    assert envs.make(lambda: gymnasium.make("CartPole-v1")).spec.max_steps == 500
