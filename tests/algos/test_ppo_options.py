"""The options of PPO that locomotion recipes use."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import UserError
from jaxrl.algos import ppo, rollout
from jaxrl.envs import wrap
from jaxrl.ops.adaptive_lr import adapt_learning_rate
from jaxrl.settings.network import NetworkConfig
from tests.tasks import TORQUE, Corridor, Cue, collect, final_return, train

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY = jax.random.key(1)
CONFIG = ppo.Config(rollout_steps=8, lr=5e-3, gamma=0.9, network=NetworkConfig((16,)))


def run_updates(env, state, count):
    def update(state, key):
        return ppo.update(state, collect(env, state, key, 32, 8)[1], key)

    return jax.lax.scan(update, state, jax.random.split(KEY, count))


@pytest.mark.parametrize(
    ("lr", "kl", "expected"),
    [
        (3e-3, 0.021, 2e-3),
        (3e-3, 0.019, 3e-3),
        (3e-3, 0.006, 3e-3),
        (3e-3, 0.004, 4.5e-3),
        (3e-3, 0, 3e-3),
        (9e-3, 0.004, 1e-2),
        (1.2e-5, 1, 1e-5),
    ],
)
def test_the_adaptive_learning_rate_by_hand(lr, kl, expected):
    assert adapt_learning_rate(lr, kl, 0.01) == pytest.approx(expected)


@pytest.mark.parametrize("critic_lr", [None, 1e-3])
def test_the_kl_divergence_settles_near_the_desired_one_from_a_tiny_learning_rate(critic_lr):
    options = {"lr": 1e-4, "lr_schedule": "constant", "desired_kl": 1e-3, "critic_lr": critic_lr}
    env = wrap(Cue(actions=TORQUE))
    state = ppo.init(KEY, env.spec, dataclasses.replace(CONFIG, **options), 20)
    _, metrics = run_updates(env, state, 20)
    assert 0.5e-3 < np.median(metrics["kl"][5:]) < 2e-3
    assert metrics["lr"].max() > 3e-4


def test_desired_kl_refuses_an_optimizer_with_a_fixed_learning_rate():
    with pytest.raises(UserError, match="function of the learning rate"):
        ppo.init(KEY, Cue().spec, ppo.Config(desired_kl=0.01), 1, optimizer=optax.adam(1e-3))


def test_critic_hidden_sizes_apply_to_the_critic_only():
    network = NetworkConfig((8,), critic_hidden_sizes=(5, 3))
    params = ppo.init(KEY, Cue().spec, ppo.Config(network=network), 1).params
    assert params["actor"]["params"]["head"]["kernel"].shape == (8, 2)
    assert params["critic"]["params"]["torso"]["hidden_1"]["kernel"].shape == (5, 3)


@pytest.mark.parametrize("distribution", ["gaussian", "tanh_gaussian"])
def test_it_learns_while_the_standard_deviation_stays_above_its_bound(distribution):
    network = NetworkConfig((16,), distribution=distribution, min_std=0.5)
    env = wrap(Cue(actions=TORQUE))
    state, episodes = train(env, dataclasses.replace(CONFIG, network=network), 60)
    assert final_return(episodes) > 0.8
    policy = state.networks.apply(state.params, ((), ()), jnp.array([[-1.0], [1.0]]))[1]
    assert getattr(policy, "base", policy).log_std.min() >= np.log(0.5) - 1e-6


class OneSidedCue(Cue):
    """Shows only the cue 1. By symmetry, the cue -1 would pay for a negative action."""

    @property
    def spec(self):
        return dataclasses.replace(super().spec, mirror=lambda obs, action: (-obs, -action))

    def reset(self, key):
        (_, time), first = super().reset(key)
        return (jnp.ones(()), time), first.replace(obs=jnp.ones(1))


@pytest.mark.parametrize("options", [{"mirror_augmentation": True}, {"mirror_weight": 1.0}])
def test_symmetry_teaches_the_mirror_image_that_never_occurs(options):
    config = dataclasses.replace(CONFIG, normalize_obs=False, **options)
    env = wrap(OneSidedCue(actions=TORQUE))
    state = ppo.init(KEY, env.spec, config, 60)
    # An odd network is symmetric already, so this bias is what learning must remove.
    biased = jax.tree.map(lambda x: x + 0.3 * (x.ndim == 1), state.params)
    state, _ = run_updates(env, state.replace(params=biased), 60)
    np.testing.assert_allclose(state.policy(jnp.array([[1.0], [-1.0]]))[:, 0], [1, -1], atol=0.1)


def test_symmetry_requires_a_mirror():
    config = dataclasses.replace(CONFIG, mirror_augmentation=True)
    with pytest.raises(UserError, match=r"Robot\(mirror="):
        train(wrap(Cue(actions=TORQUE)), config, 1)


def test_staggered_episodes_end_in_different_steps_and_only_whole_ones_are_counted():
    env = wrap(Corridor(10**6, max_steps=10))
    state = rollout.stagger_episodes(rollout.init(env, KEY, 200, ()), KEY, 10)

    def act(carry, obs, masks, key):
        return carry, rollout.Choice(jnp.zeros(200, jnp.int32))

    _, batch, episodes = rollout.collect(env, act, state, KEY, 20, elapsed_steps=jnp.int32(0))
    assert batch.truncated.sum(0).tolist() == [2] * 200
    assert 5 < batch.truncated.sum(1).min() <= batch.truncated.sum(1).max() < 40
    assert episodes.ended == 200 + (state.env.length == 0).sum()
    assert episodes.total_return / episodes.ended == episodes.total_length / episodes.ended == 10
