"""MADDPG and TD3 find the known solutions of probe tasks."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.algos import maddpg
from jaxrl.envs import wrap
from jaxrl.networks.comm import IC3Net, SARNet
from jaxrl.ops import trees
from jaxrl.settings.network import CriticConfig, DeterministicConfig
from tests.tasks import TORQUE, Corridor, Cue, Secret, Team, Unstable, final_return, train

pytestmark = pytest.mark.usefixtures("strict_shapes")
CONFIG = maddpg.Config(
    rollout_steps=8,
    gradient_steps=8,
    batch_size=64,
    buffer_steps=4096,
    warmup_steps=256,
    lr=5e-3,
    lr_schedule="linear",
    gamma=0.9,
    tau=0.1,
    network=DeterministicConfig((16, 16)),
    critic=CriticConfig((32,)),
)
TD3 = dataclasses.replace(CONFIG, twin_critics=True, actor_delay=2, target_noise=0.2)


def compute_zero_action_value(state, obs):
    obs, action = state.policy.normalize_obs(jnp.array([obs], jnp.float32)), jnp.zeros(1)
    return state.networks.critic.apply(state.params["critics"][0], (), obs, action, action)[1]


def test_truncation_bootstraps():
    """An endless reward of 1 is worth 10. Ending at the limit of 5 steps would make it 5."""
    state, _ = train(wrap(Corridor(10**6, 5, clock=False, actions=TORQUE)), TD3, 200)
    assert compute_zero_action_value(state, 0) == pytest.approx(10, abs=0.1)


@pytest.mark.slow
def test_a_recurrent_network_solves_a_delayed_cue_with_prioritized_replay():
    memory = {"memory": "gru", "memory_size": 16}
    config = dataclasses.replace(
        TD3,
        rollout_steps=6,  # Episodes of 4 steps straddle the segments.
        batch_size=96,
        prioritized=True,
        network=DeterministicConfig((16,), **memory),
        critic=CriticConfig((16,), **memory),
    )
    assert final_return(train(wrap(Cue(delay=3, actions=TORQUE)), config, 200)[1]) > 0.9


@pytest.mark.slow
def test_a_team_respects_its_masks():
    """Two agents can earn 3 each, and the third 1 before it dies."""
    config = dataclasses.replace(CONFIG, critic=CriticConfig((32,), view="attention"))
    assert final_return(train(wrap(Team()), config, 100)[1]) == pytest.approx(7 / 3, abs=0.1)


@pytest.mark.parametrize("channel", [IC3Net(), SARNet()], ids=["ic3net", "sarnet"])
@pytest.mark.slow_cases("^sarnet")
def test_the_receivers_critic_trains_the_sender(channel):
    assert final_return(train(wrap(Secret()), CONFIG, 100, channel=channel)[1]) > 0.9


@pytest.mark.usefixtures("quick_compilation")
def test_nan_observations_reach_no_weight():
    state, episodes = train(
        wrap(Unstable(np.nan)), dataclasses.replace(CONFIG, prioritized=True), 4
    )
    assert episodes.diverged.sum() > 0
    assert state.critic_steps == 32
    assert jax.jit(trees.is_bounded)(state, np.inf)
