"""A2C, A3C, ACKTR and DPPO find the known answers of probe tasks."""

import dataclasses

import numpy as np
import pytest

from jaxrl.algos import a2c, a3c, acktr, ppo
from jaxrl.envs import wrap
from jaxrl.ops import trees
from jaxrl.settings.network import NetworkConfig
from tests.tasks import (
    TORQUE,
    Corridor,
    Cue,
    Signpost,
    Team,
    Unstable,
    compute_unstable_value,
    final_return,
    train,
    values,
)

pytestmark = pytest.mark.usefixtures("strict_shapes")
COMMON = {"rollout_steps": 8, "gamma": 0.9, "entropy_weight": 0.0, "network": NetworkConfig((16,))}
DPPO = {
    **{"epochs": 4, "critic_epochs": None, "lr_schedule": "linear", "gae_lambda": 0.95},
    "network": NetworkConfig((16,), "tanh", distribution="gaussian"),
}
CONFIGS = [
    a2c.Config(lr=1e-2, **COMMON),
    a3c.Config(lr=3e-3, num_workers=4, **COMMON),
    acktr.Config(max_kl=0.02, momentum=0.5, **COMMON),
    ppo.Config(name="dppo", lr=3e-3, critic_lr=5e-3, minibatches=1, **COMMON | DPPO),
]
each_algorithm = pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)


def with_network(config, **changes):
    if changes.get("shared") and config.name == "dppo":
        config = dataclasses.replace(config, critic_lr=None)
    return dataclasses.replace(config, network=dataclasses.replace(config.network, **changes))


@each_algorithm
def test_truncation_bootstraps(config):
    """An endless reward of 1 is worth 10. Ending at the limit of 5 steps would make it 2.6."""
    state, _ = train(wrap(Corridor(10**6, max_steps=5, clock=False)), config, 600)
    np.testing.assert_allclose(values(state, [[0]]), 10, atol=0.05)


@each_algorithm
def test_a_continuous_action_follows_the_observation(config):
    config = with_network(config, distribution="beta" if config.name == "dppo" else "gaussian")
    state, episodes = train(wrap(Cue(actions=TORQUE)), config, 400)
    assert final_return(episodes) > 0.9
    np.testing.assert_allclose(values(state, [[-1], [1]]), final_return(episodes), atol=0.05)


@each_algorithm
@pytest.mark.slow_cases("^(a3c|dppo|acktr)")
def test_a_recurrent_network_solves_a_delayed_cue(config):
    memory = "gru" if config.name in ("a3c", "acktr") else "lstm"
    config = with_network(config, memory=memory, memory_size=16, shared=config.name == "a2c")
    assert final_return(train(wrap(Cue(delay=3)), config, 300)[1]) > 0.95


@each_algorithm
@pytest.mark.slow_cases("^(a3c|dppo|acktr)")
def test_an_image_and_a_vector_observation_are_combined(config):
    config = with_network(config, shared=True, conv_layers=((4, 3, 3),), activation="relu")
    if config.name in ("a2c", "a3c"):  # RMSprop's first steps are long enough to kill so few units.
        config = dataclasses.replace(config, lr=config.lr / 4)
    state, episodes = train(wrap(Signpost()), config, 600)
    assert final_return(episodes) > 0.95
    assert state.obs_statistics["camera/left"] is None
    np.testing.assert_allclose(state.obs_statistics["sign"].std, 2, rtol=0.01)


@each_algorithm
@pytest.mark.slow_cases("^(a3c|dppo|acktr)")
def test_a_team_with_masks_learns(config):
    """At best, two agents earn 3 and the one that dies earns 1."""
    assert final_return(train(wrap(Team()), config, 200)[1]) == pytest.approx(7 / 3, abs=0.05)


@each_algorithm
def test_nan_observations_reach_no_weight_or_statistic(config):
    state, episodes = train(wrap(Unstable(np.nan)), config, 600)
    assert episodes.diverged.sum() > 1000
    assert trees.is_bounded(state, np.inf)
    np.testing.assert_allclose(values(state, [[1]]), compute_unstable_value(config), atol=0.4)
