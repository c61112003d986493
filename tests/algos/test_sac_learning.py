"""SAC and FlashSAC find the known solutions of probe tasks."""

import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.algos import flashsac, sac
from jaxrl.envs import wrap
from jaxrl.ops import value_distribution
from jaxrl.settings.network import (
    CriticConfig,
    ResidualActorConfig,
    ResidualCriticConfig,
    StochasticConfig,
)
from tests.algos.test_robustness import CueWithOutliers
from tests.tasks import TORQUE, Corridor, train

pytestmark = [pytest.mark.usefixtures("strict_shapes"), pytest.mark.slow]
COMMON = {"rollout_steps": 8, "gradient_steps": 8, "batch_size": 64, "buffer_steps": 4096}
COMMON |= {"warmup_steps": 256, "lr": 5e-3, "gamma": 0.9, "tau": 0.1, "n_steps": 3}
SAC = sac.Config(network=StochasticConfig((16,)), critic=CriticConfig((32,)), **COMMON)
FLASHSAC = flashsac.Config(
    network=ResidualActorConfig(4, 0),
    critic=ResidualCriticConfig(16, expansion=1, atoms=21),
    twin_critics=False,
    **COMMON,
)


def test_the_soft_value_of_a_time_limited_task_includes_the_entropy():
    """Each step earns 1, and each later one α log 2. Ending at the limit would halve the value."""
    config = dataclasses.replace(
        SAC, initial_temperature=0.5, temperature_lr=0, normalize_rewards=False, n_steps=1
    )
    config = dataclasses.replace(config, critic=CriticConfig((32,), "tanh"))  # ReLU is flat at 0.
    state, _ = train(wrap(Corridor(10**6, 5, clock=False)), config, 200)
    action = jnp.array([1.0, 0])
    _, value = state.networks.critic.apply(
        state.params["critics"][0], (), jnp.zeros(1), action, action
    )
    assert value == pytest.approx(10 + 9 * 0.5 * math.log(2), abs=0.1)


def test_sac_tunes_its_entropy_and_learns_a_continuous_cue_despite_outliers():
    config = dataclasses.replace(SAC, target_entropy=-2, temperature_lr=0.03)
    state, _ = train(wrap(CueWithOutliers(actions=TORQUE)), config, 150)
    obs = jnp.array([[-1.0], [1.0]])
    np.testing.assert_allclose(state.policy(obs), obs, atol=0.1)
    output = state.networks.actor.apply(state.params["actor"], (), state.normalize_obs(obs))
    assert output.distribution.entropy().mean() == pytest.approx(-2, abs=0.2)


def test_the_categorical_value_of_a_time_limited_task_converges():
    """A reward of 1 is worth 2. Ending at the limit of 2 steps would make it 1.5 at most."""
    config = dataclasses.replace(
        FLASHSAC, gamma=0.5, initial_temperature=1e-6, temperature_lr=0, reward_scale=0.5
    )
    state, _ = train(wrap(Corridor(10**6, 2, clock=False, actions=TORQUE)), config, 150)
    critic, obs = state.networks.critic, jnp.zeros(1)
    logits = critic.apply(state.params["critics"][0], obs, state.policy(obs))
    value = value_distribution.compute_mean(logits, critic.atoms) * state.reward_divisor / 0.5
    assert value == pytest.approx(2, abs=0.1)
