"""DQN and PQN find the known values and solutions of probe tasks."""

import dataclasses

import jax
import numpy as np
import pytest

from jaxrl.algos import dqn, pqn
from jaxrl.envs import wrap
from jaxrl.networks.comm import IC3Net
from jaxrl.settings.q_learning import QNetworkConfig
from tests.tasks import Corridor, Cue, Secret, Team, final_return, train

pytestmark = [pytest.mark.usefixtures("strict_shapes"), pytest.mark.slow]
COMMON = {
    "rollout_steps": 8,
    "lr": 1e-2,
    "gamma": 0.9,
    "final_epsilon": 0.0,
    "exploration_fraction": 0.9,
    "network": QNetworkConfig((16, 16), "tanh", layer_norm=False),  # ReLU is flat at obs 0.
}
REPLAY = {"batch_size": 64, "buffer_steps": 4096, "warmup_steps": 256}
DQN = dqn.Config(gradient_steps=8, tau=0.1, n_steps=3, **REPLAY, **COMMON)
PQN = pqn.Config(epochs=2, minibatches=4, **COMMON)
for_each_algorithm = pytest.mark.parametrize("config", [DQN, PQN], ids=["dqn", "pqn"])


def compute_q_values(state, obs):
    def apply(policy, obs):
        return policy.actor.apply(policy.params, (), policy.normalize_obs(obs)).distribution.values

    return jax.jit(apply)(state.policy, np.float32(obs))


@for_each_algorithm
def test_truncation_bootstraps(config):
    """An endless reward of 1 is worth 10. Ending at the limit of 5 steps would make it under 5."""
    state, _ = train(wrap(Corridor(10**6, 5, clock=False)), config, 150)
    np.testing.assert_allclose(compute_q_values(state, [0]), [10, 10], atol=0.1)


@for_each_algorithm
def test_values_are_discounted_up_to_the_termination(config):
    state, _ = train(wrap(Corridor(3)), config, 150)
    expected = [[2.71] * 2, [1.9] * 2, [1] * 2]
    np.testing.assert_allclose(compute_q_values(state, [[0], [1], [2]]), expected, atol=0.05)


@for_each_algorithm
def test_a_recurrent_network_solves_a_delayed_cue(config):
    network = QNetworkConfig((8,), memory="gru", memory_size=8, layer_norm=False)
    replay = {"batch_size": 96, "prioritized": True} if config is DQN else {}
    # Episodes of 4 steps straddle the rollouts.
    config = dataclasses.replace(config, rollout_steps=6, network=network, **replay)
    assert final_return(train(wrap(Cue(delay=3)), config, 100)[1]) > 0.9


@for_each_algorithm
def test_a_team_respects_its_masks(config):
    """Two agents can earn 3 each, and the third 1. The illegal action would earn 3 a step."""
    assert final_return(train(wrap(Team()), config, 60)[1]) == pytest.approx(7 / 3, abs=0.05)


@for_each_algorithm
def test_the_receivers_loss_trains_the_sender(config):
    assert final_return(train(wrap(Secret()), config, 60, channel=IC3Net())[1]) > 0.9
