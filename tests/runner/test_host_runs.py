"""Complete runs on host environments."""

import json
import shutil

import gymnasium
import numpy as np
import pytest

import jaxrl
from jaxrl.runner.inference import evaluation
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from tests.runner.test_commands import run_module
from tests.runner.test_resume import assert_same_run

BRIEF = "preset=none", "num_envs=8", "algo.rollout_steps=8", "eval.episodes=2", "eval.every=1e6"


def test_a_trained_policy_solves_cartpole_in_gymnasium(tmp_path):
    settings = "num_envs=32", "total_steps=6e4", "algo.lr=3e-3", "eval.every=2e4", "eval.episodes=4"
    result = jaxrl.fit("env=gym/CartPole-v1", "preset=none", *settings, f"run_dir={tmp_path}")
    env = gymnasium.make("CartPole-v1")
    (obs, _), steps, done = env.reset(seed=0), 0, False
    while not done:
        obs, _, terminated, truncated, _ = env.step(int(result.policy(obs)))
        steps, done = steps + 1, terminated or truncated
    assert min(steps, result.summary["return_mean"]) >= 475


@pytest.mark.parametrize("settings", ["algo=a3c algo.network.memory=lstm", "algo=acktr"])
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.slow
def test_a_host_run_is_deterministic_and_restores_its_weights_exactly(tmp_path, settings, capfd):
    overrides = *BRIEF, *settings.split(), "env=gym/Pendulum-v1", "env.max_steps=20", "devices=2"
    for name in ("first", "second"):
        before = jaxrl.fit(*overrides, "total_steps=640", f"run_dir={tmp_path / name}")
    assert_same_run(tmp_path / "first", tmp_path / "second")
    assert {line["length_mean"] for line in before.metrics} == {None, 20}

    # With a learning rate of 0, only an inexact restore could change the weights. The value head is
    # the exception, since PopArt rescales it.
    run = RunDirectory(shutil.copytree(tmp_path / "first", tmp_path / "frozen"))
    text = (run.path / "config.yaml").read_text()
    lr = run.read_config().algo.lr
    (run.path / "config.yaml").write_text(text.replace(f"lr: {lr}", "lr: 0"))
    saved = checkpoints.read(run).arrays
    after = jaxrl.fit(f"resume={run.path}", "total_steps=704")
    assert "episodes restart" in capfd.readouterr().err
    assert after.metrics[:-1] == RunDirectory(tmp_path / "first").read_metrics()
    resumed = checkpoints.read(run).arrays
    assert resumed["learner.updates"] == saved["learner.updates"] + 1
    for name in (
        name
        for name in saved
        if name.startswith("learner.params") and "critic.params.head" not in name
    ):
        np.testing.assert_array_equal(resumed[name], saved[name])


class LitRowEnv(gymnasium.Env):
    """One step, with reward 1 for the index of the row of ones."""

    observation_space = gymnasium.spaces.Box(0, 1, (4, 4))
    action_space = gymnasium.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.np_random.integers(4)
        return np.eye(4, dtype=np.float32)[self.row, :, None].repeat(4, 1), {}

    def step(self, action):
        return np.zeros((4, 4), np.float32), float(action == self.row), True, False, {}


@pytest.mark.usefixtures("quick_compilation")
def test_actions_match_their_environments_when_the_actor_is_sharded(tmp_path):
    gymnasium.register("LitRow-v0", LitRowEnv)
    settings = (
        "env=gym/LitRow-v0",
        "algo=a2c",
        "algo.network.torso=cnn",
        "algo.lr=3e-3",
        "devices=2",
    )
    result = jaxrl.fit(*BRIEF, *settings, "total_steps=8000", f"run_dir={tmp_path}")
    assert result.metrics[-1]["return_mean"] > 0.9


def test_evaluation_counts_each_environments_first_episode_only():
    env = jaxrl.envs.make("gym/CartPole-v1")
    policy = jaxrl.algos.ppo.init(
        np.zeros(2, np.uint32), env.spec, jaxrl.algos.ppo.Config(), 1
    ).policy
    scores = evaluation.HostEvaluator(env, 1000, greedy=False)([policy], [0])[0]
    reference, lengths = gymnasium.make("CartPole-v1"), []
    reference.action_space.seed(0)
    for seed in range(1000):
        reference.reset(seed=seed)
        lengths.append(1)
        while not reference.step(reference.action_space.sample())[2]:
            lengths[-1] += 1
    assert (
        scores["return_mean"] == scores["length_mean"] == pytest.approx(np.mean(lengths), abs=1.5)
    )


@pytest.mark.parametrize("algo", ["a2c", "acktr"])
@pytest.mark.slow_cases("^acktr")
def test_atari_trains_and_is_evaluated(tmp_path, algo):
    small = "algo.network.conv_layers=[[4,8,8]]", "algo.network.hidden_sizes=[16]", "num_envs=4"
    settings = *small, "total_steps=400", "env.max_steps=40", "eval.episodes=2", "eval.every=1e6"
    result = jaxrl.fit(f"algo={algo}", "env=atari/pong", *settings, f"run_dir={tmp_path}")
    assert result.summary["length_mean"] == 40
    assert "ale-py" in result.summary["versions"]
    assert result.metrics[0]["entropy"] == pytest.approx(np.log(6), abs=1e-2)
    assert jaxrl.load_policy(tmp_path)(np.zeros((4, 84, 84), np.uint8)) in range(6)


@pytest.mark.usefixtures("quick_compilation")
def test_a_stored_module_name_is_imported_only_if_repeated(tmp_path):
    (tmp_path / "my_tasks.py").write_text(
        "import gymnasium\n"
        "print('imported')\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.toy_text:FrozenLakeEnv', 1, False, 9)\n"
    )
    env, run, path = "env=gym/my_tasks:Mine-v0", tmp_path / "run", {"PYTHONPATH": str(tmp_path)}
    assert (
        run_module("train", env, *BRIEF, "total_steps=64", f"run_dir={run}", **path).returncode == 0
    )
    for arguments in (("evaluate", run), ("train", f"resume={run}")):
        rejected = run_module(*arguments, **path)
        assert (rejected.returncode, rejected.stdout) == (2, "")
        assert rejected.stderr.rstrip().endswith(f"To allow it, add {env}")
    allowed = run_module("evaluate", run, env, "episodes=3", **path)
    assert json.loads(allowed.stdout.removeprefix("imported"))["episodes"] == 3
