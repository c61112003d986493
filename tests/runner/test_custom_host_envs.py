"""A user's `HostEnv`, passed to `fit` or named by its import path."""

import dataclasses
import json

import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, envs
from jaxrl.envs import Box, HostEnv, Masks, Spec, TimeStep
from jaxrl.evaluate import evaluate

pytestmark = pytest.mark.usefixtures("quick_compilation")
SETTINGS = "num_envs=16", "algo.rollout_steps=16", "devices=2", "eval.episodes=8"
SPEC = Spec((1,), Box([-0.5], [0.5]), max_steps=10)


class PointMasses:
    """The reward is the negative distance from the origin. Arrays are float64."""

    def __init__(self, num_envs, render=False):
        self.positions = np.zeros((num_envs, 1))

    def reset(self, reset_mask, seeds):
        if seeds is not None:
            self.generator = np.random.default_rng(seeds)
        self.positions[reset_mask] = self.generator.normal(size=(reset_mask.sum(), 1))
        return self.positions.copy()

    def step(self, actions):
        self.positions += actions
        distances = np.abs(self.positions[:, 0])
        measures = {"final/distance": distances}
        return TimeStep(self.positions.copy(), -distances, distances > 99, measures=measures)

    def close(self):
        pass


POINT_MASSES = HostEnv(SPEC, PointMasses)


def override_step(transform):
    class Simulators(PointMasses):
        def step(self, actions):
            return transform(self, super().step(actions))

    return HostEnv(SPEC, Simulators)


def test_a_host_env_trains_resumes_and_is_evaluated_and_rendered(tmp_path, capsys):
    result = jaxrl.fit(*SETTINGS, "total_steps=2e4", f"run_dir={tmp_path}", env=POINT_MASSES)
    assert result.summary["return_mean"] > -2  # Zero actions score -8.
    override = f"env={__name__}:POINT_MASSES"
    assert jaxrl.fit(f"resume={tmp_path}", override, "total_steps=20992").summary["steps"] == 20992
    evaluate([str(tmp_path), override, "episodes=20"])
    scores = json.loads(capsys.readouterr().out)
    assert scores["length_mean"] == 10
    assert 0 < scores["final/distance"] < 0.2
    assert len(jaxrl.viz.play(tmp_path, env=POINT_MASSES, width=96).frames) == 10


def test_max_steps_overrides_the_time_limit():
    assert envs.make(POINT_MASSES, max_steps=3).spec.max_steps == 3


@pytest.mark.parametrize("env", [POINT_MASSES, "gym/CartPole-v1", "atari/pong"])
def test_an_engine_is_rejected(env):
    with pytest.raises(UserError, match="runs on the host"):
        envs.make(env, engine="lanes")


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (HostEnv(dataclasses.replace(SPEC, team_shape=(2,)), PointMasses), "single agent"),
        (HostEnv(dataclasses.replace(SPEC, obs_shape=(3,)), PointMasses), r"should be \[2, 3\]"),
        (override_step(lambda _, x: x.replace(reward=1.0)), r"reward is float, and should be"),
        (override_step(lambda _, x: x.replace(masks=Masks(alive=x.terminated))), "masks"),
        (override_step(lambda _, x: (x.obs, x.reward)), "must return a jaxrl.envs.TimeStep"),
        (override_step(lambda *_: 1 / 0), r"line \d+ of .*test_custom_host_envs.py"),
    ],
)
def test_an_invalid_host_env_is_rejected_before_the_run_directory_exists(env, message, tmp_path):
    with pytest.raises(UserError, match=message):
        jaxrl.fit(f"run_dir={tmp_path / 'run'}", env=env)
    assert not (tmp_path / "run").exists()


def test_a_reused_observation_buffer_is_rejected():
    class ReusedBuffer(PointMasses):
        def reset(self, reset_mask, seeds):
            super().reset(reset_mask, seeds)
            return self.positions

    with pytest.raises(UserError, match="new observation array"):
        envs.make(HostEnv(SPEC, ReusedBuffer))
