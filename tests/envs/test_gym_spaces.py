"""Gymnasium environments with unusual but valid spaces and results, and with invalid ones."""

import contextlib
import functools

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

import jaxrl
from jaxrl import UserError, envs
from jaxrl.algos import ppo, rollout
from jaxrl.envs.adapters import gym
from jaxrl.runner.inference import loading
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training import warm_start
from jaxrl.settings.network import NetworkConfig

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)
NAME = "gym/Strict-v0"


class StrictEnv(gymnasium.Env):
    """Checks its inputs. Its `info` changes shape, and its reward is an array."""

    metadata = {"render_modes": [], "render_fps": None}  # noqa: RUF012
    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    first_obs = obs = (0.0, 0.0)

    def __init__(self, reward=(1.0,)):
        self.reward, self.actions = np.array(reward), []

    def reset(self, *, seed=None, options=None):
        assert options is None
        return np.array(self.first_obs), {}

    def step(self, action):
        assert action in self.action_space
        self.actions.append(action)
        info = {"contacts": np.zeros(id(self) % 97), "final_obs": None}
        return np.array(self.obs), self.reward, np.bool_(False), False, info


@pytest.fixture
def register(monkeypatch):
    def register_env(**attributes):
        env_class = type("Env", (StrictEnv,), attributes)
        spec = gymnasium.envs.registration.EnvSpec("Strict-v0", env_class, max_episode_steps=2)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return env_class

    return register_env


def collect_rollout(env, act=None):
    """Four steps of two environments. Without `act`, every action is 0."""
    state = rollout.init(env, KEY, 2, ((), ()))
    with contextlib.closing(state.env):
        act = act or (lambda carry, *_: (carry, rollout.Choice(np.zeros(2, np.int32))))
        return rollout.collect(env, act, state, KEY, 4)[1:]


@pytest.mark.parametrize(
    ("space", "sample", "expected"),
    [
        (spaces.Discrete(3, start=-1), np.int32(0), -1),
        (spaces.MultiDiscrete([3, 2], np.int8, start=[0, 5]), np.float32([1, 2]), [2, 6]),
        (spaces.MultiBinary((2, 20)), np.ones(40, np.float32), np.ones((2, 20))),
        (spaces.Box(-2, 2, (2,), np.int64), np.float32([0, 3]), [-2, 1]),
        (spaces.Box(0, 5, (2, 2)), np.float32([-9, 0, 1, 9]), [[0, 2.5], [5, 5]]),
        (spaces.Box(-0.1, 0.1, (2,), np.float64), np.float32([-9, 9]), [-0.1, 0.1]),
        (spaces.Box(0, 2, (), np.float16), np.float32([0]), 1),
    ],
)
def test_an_action_is_converted_to_an_element_of_its_space(register, space, sample, expected):
    actions = []
    register(action_space=space, __init__=lambda self: vars(self).update(reward=0, actions=actions))
    choice = rollout.Choice(np.stack([sample] * 2))
    collect_rollout(envs.make(NAME), lambda carry, *_: (carry, choice))
    np.testing.assert_allclose(actions[0], expected, rtol=1e-6)


def test_a_policy_gives_elements_of_a_nested_space(register):
    pair = spaces.Tuple([spaces.Discrete(3, start=4), spaces.Box(-0.1, 0.1, (2, 2), np.float64)])
    space = spaces.Dict(pair=pair, keys=spaces.MultiBinary(30))
    register(action_space=space)
    env = envs.make(NAME)
    state = ppo.init(KEY, env.spec, ppo.Config(network=NetworkConfig(())), 1)
    batch, _ = collect_rollout(env, functools.partial(jax.jit(ppo.act), state))
    assert batch.action.shape == (4, 2, 35)
    assert jax.device_get(state.policy(np.zeros(2))) in space


def test_int64_observations_keep_their_values(register):
    register(observation_space=spaces.Box(0, 2**62, (2,), np.int64), obs=(2**32, 2**62))
    env = envs.make(NAME)
    batch, episodes = collect_rollout(env)
    assert batch.final_obs[0, 0].tolist() == [2**32, 2**62]
    assert env.spec.validate_obs(np.int64([2**32, 2**62])).tolist() == [2**32, 2**62]
    assert (episodes.diverged, episodes.ended, episodes.total_return) == (0, 4, 8)


def test_nan_at_reset_counts_as_diverged(register):
    register(first_obs=(np.nan, 0))
    batch, episodes = collect_rollout(envs.make(NAME))
    assert (episodes.diverged, episodes.ended) == (8, 0)
    assert not batch.trainable.any()
    assert not batch.obs.any()


@pytest.mark.parametrize(
    ("attributes", "kwargs", "message"),
    [
        ({"obs": (0, 0, 0)}, {}, r"observation has shape \(3,\), but observation_space declares"),
        ({"observation_space": spaces.Dict(a=spaces.Discrete(2))}, {}, r"dict with keys \['a'\]"),
        ({}, {"reward": [1, 2]}, r"scalar reward; got shape \(2,\)"),
        ({}, {"gravity": 1}, "unexpected keyword argument 'gravity'"),
        ({}, {"max_episode_steps": 1}, "Use env.max_steps"),
    ],
)
def test_an_error_names_its_cause(register, attributes, kwargs, message):
    register(**attributes)
    with pytest.raises(UserError, match=message):
        collect_rollout(envs.make(NAME, kwargs=kwargs))


def test_kwargs_are_rejected_for_other_suites():
    with pytest.raises(UserError, match="gym/ tasks, playground/ tasks, custom tasks only"):
        envs.make("cartpole", kwargs={"gravity": 1})


def test_a_run_keeps_its_kwargs_and_its_indexed_actions(register, tmp_path, monkeypatch):
    register(action_space=spaces.MultiDiscrete([2, 3], start=[0, 5]))
    settings = "preset=none", "devices=1", "num_envs=4", "total_steps=1", "eval.episodes=2"
    with monkeypatch.context() as patch:  # Stores a run whose action is one index.
        make = gym.make_env
        patch.setattr(gym, "make_env", lambda *arguments: make(*arguments).indexed)
        result = jaxrl.fit(f"env={NAME}", "env.kwargs.reward=[3]", *settings, f"run_dir={tmp_path}")
    opened = loading.open_run(tmp_path, loading.EvaluateOptions, {"episodes": 2})
    assert loading.evaluate_run(opened)["return_mean"] == result.summary["return_mean"] == 6
    assert jaxrl.fit(f"resume={tmp_path}", "total_steps=256").summary["steps"] == 256
    env = envs.from_config(result.config.env)
    env = warm_start.match_stored_actions(env, result.config, RunDirectory(tmp_path))
    assert env.spec.action_space == envs.Discrete(6)
    with contextlib.closing(env.open(1)) as batch:
        batch.reset(np.random.default_rng(0))
        batch.step(np.int32([4]))
        assert batch.simulators._first_env.actions[0].tolist() == [1, 6]
