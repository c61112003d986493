"""PPO finds the known answers of probe tasks."""

import dataclasses

import numpy as np
import pytest

from jaxrl.algos import ppo
from jaxrl.envs import wrap
from jaxrl.ops import trees
from jaxrl.settings.network import NetworkConfig
from tests.tasks import (
    CHOICE,
    TORQUE,
    Corridor,
    Cue,
    Team,
    Unstable,
    compute_unstable_value,
    final_return,
    train,
    values,
)

pytestmark = pytest.mark.usefixtures("strict_shapes")
CONFIG = ppo.Config(rollout_steps=8, lr=5e-3, gamma=0.9, network=NetworkConfig((16,)))
REMEMBERING = dataclasses.replace(
    CONFIG, network=NetworkConfig((16,), memory="gru", memory_size=16)
)


@pytest.mark.parametrize("actions", [CHOICE, TORQUE])
def test_values_are_discounted_sums(actions):
    state, _ = train(wrap(Corridor(3, actions=actions)), CONFIG, 100)
    np.testing.assert_allclose(values(state, [[0], [1], [2]]), [2.71, 1.9, 1], atol=0.02)


@pytest.mark.parametrize(
    "config",
    [
        CONFIG,
        REMEMBERING,
        dataclasses.replace(CONFIG, normalize_obs=False, normalize_returns=False),
    ],
)
def test_a_time_limit_is_not_an_ending(config):
    """Reward 1 for ever is worth 10. Ending at the limit of 5 steps would make it 2.6."""
    state, _ = train(wrap(Corridor(10**6, max_steps=5, clock=False)), config, 200)
    # With memory, the state beyond the limit is new to the critic, so its value is a guess.
    np.testing.assert_allclose(
        values(state, [[0]]), 10, atol=0.3 if config is REMEMBERING else 0.05
    )


def test_a_time_limit_bootstraps_from_the_observation_before_the_reset():
    """The limit cuts every episode off at a state whose value is only ever read, never learned."""
    env = wrap(Corridor(10**6, max_steps=1))
    state, _ = train(env, dataclasses.replace(CONFIG, gamma=0.5, normalize_obs=False), 100)
    first, cut_off = values(state, [[0], [1]])
    assert abs(first - cut_off) > 0.05, "the probe cannot tell the two apart"
    np.testing.assert_allclose(first, 1 + 0.5 * cut_off, atol=0.01)


@pytest.mark.parametrize("actions", [CHOICE, TORQUE])
def test_the_action_follows_the_observation(actions):
    state, episodes = train(wrap(Cue(actions=actions)), CONFIG, 60)
    assert final_return(episodes) > 0.97
    np.testing.assert_allclose(values(state, [[-1], [1]]), 1, atol=0.05)


def test_only_memory_solves_a_delayed_cue():
    env = wrap(Cue(delay=3))
    assert final_return(train(env, REMEMBERING, 100)[1]) > 0.95
    assert abs(final_return(train(env, CONFIG, 100)[1])) < 0.2


@pytest.mark.parametrize("config", [CONFIG, REMEMBERING])
@pytest.mark.slow_cases("^config1")
def test_a_team_with_masks_learns(config):
    """At best, two agents earn 3 and the one that dies earns 1."""
    assert final_return(train(wrap(Team()), config, 60)[1]) == pytest.approx(7 / 3, abs=0.05)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e25])
def test_an_unstable_environment_reaches_no_weight_or_statistic(poison):
    state, episodes = train(wrap(Unstable(poison)), CONFIG, 200)
    assert episodes.diverged.sum() > 1000
    assert trees.is_bounded(state, np.inf)
    assert final_return(episodes) == 20
    np.testing.assert_allclose(state.obs_statistics.mean, 1)
    np.testing.assert_allclose(values(state, [[1]]), compute_unstable_value(CONFIG), atol=0.4)
