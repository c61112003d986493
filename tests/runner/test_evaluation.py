import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import envs
from jaxrl.algos import ppo
from jaxrl.runner.inference import evaluation
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.settings.network import NetworkConfig
from tests.tasks import Corridor, Team


def init_policy(env, **network):
    return ppo.init(
        jax.random.key(0), env.spec, ppo.Config(network=NetworkConfig(**network)), 1
    ).policy


def evaluate(env, policy, episodes, devices=1, seed=0, greedy=True):
    return evaluation.Evaluator(
        env, DeviceLayout(jax.devices()[:devices]), policy, episodes, greedy
    )([policy], [seed])[0]


class ShortOrLong(Corridor):
    """Half the episodes last 1 step and half last 50."""

    def reset(self, key):
        return jnp.where(jax.random.bernoulli(key), 49.0, 0.0), super().reset(key)[1]


def test_short_episodes_are_not_oversampled():
    env = envs.wrap(ShortOrLong(50))
    scores = evaluate(env, init_policy(env), 3000)
    assert scores["return_mean"] == scores["length_mean"] == pytest.approx(25.5, abs=1.5)
    assert scores["return_std"] == pytest.approx(24.5, abs=0.1)


def test_an_episode_matches_a_plain_loop():
    env, key = envs.make("cartpole"), jax.random.key(3)
    policy = init_policy(env, memory="gru")
    state, timestep = env.reset(jax.random.split(key)[0])
    carry, total = policy.initial_carry(), 0
    while not timestep.done:
        action, carry = policy.step(timestep.obs, carry)
        state, timestep = env.step(key, state, action)
        total += timestep.reward
    assert evaluation.run_episode(env, True, policy, key).episode_return == total


def test_batching_does_not_change_the_episodes(monkeypatch):
    env = envs.make("cartpole")
    policy = init_policy(env)
    expected = evaluate(env, policy, 11, greedy=False)
    assert evaluate(env, policy, 11, devices=4, greedy=False) == expected
    assert evaluate(env, policy, 11, seed=1, greedy=False) != expected
    monkeypatch.setattr(evaluation, "MAX_EPISODE_BATCH", 1)
    assert evaluate(env, policy, 11, greedy=False) == expected


def test_a_team_return_is_per_agent_and_episode_metrics_are_reported():
    env = envs.wrap(Team())
    policy = init_policy(env, hidden_sizes=())
    weights = {"kernel": jnp.array([[-1.0, 1.0, 0.0]]), "bias": jnp.array([0.0, 0.0, 9.0])}
    scores = evaluate(env, policy.replace(params={"params": {"head": weights}}), 10)
    np.testing.assert_allclose(
        [scores["return_mean"], scores["success_rate"]], [7 / 3, 1], rtol=1e-6
    )
