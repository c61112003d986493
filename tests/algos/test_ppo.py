"""What must hold of a single update."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl.algos import ppo
from jaxrl.envs import wrap
from jaxrl.settings.network import NetworkConfig
from tests.tasks import TORQUE, Corridor, Cue, Signpost, Team, Unstable, collect, train

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY = jax.random.key(1)
SMALL = NetworkConfig((8,))
GRU = NetworkConfig((8,), memory="gru", memory_size=4)


def started(task, network=SMALL, num_envs=8, **settings):
    """A learner that has left its symmetric start, and a batch of its own."""
    env, config = wrap(task), ppo.Config(rollout_steps=6, lr=0.03, network=network, **settings)
    state, _ = train(env, config, 2)
    state = state.replace(total_updates=jnp.int32(10))
    return state, jax.jit(lambda state: collect(env, state, KEY, num_envs, 6)[1])(state)


def test_loss_by_hand():
    state = ppo.init(KEY, Corridor(1).spec, ppo.Config(entropy_weight=0.1), 1)
    params = jax.tree.map(jnp.zeros_like, state.params)  # Both actions have p = 1/2; values are 0.
    samples = ppo.Samples(
        obs=jnp.zeros((1, 2, 1)),
        action=jnp.array([[0, 1]]),
        log_prob=jnp.log(jnp.array([[0.25, 0.5]])),
        advantage=jnp.array([[1.0, -2.0]]),
        target=jnp.array([[1.0, 3.0]]),
        weight=jnp.ones((1, 2)),
        done=jnp.zeros((1, 2), bool),
        carry=((), ()),
    )
    total, metrics = ppo.loss(params, state, samples)
    expected = {"policy_loss": 0.4, "value_loss": 5, "entropy": np.log(2), "clip_fraction": 0.5}
    assert metrics == pytest.approx({**expected, "kl": (1 - np.log(2)) / 2}, rel=1e-5)
    assert total == pytest.approx(0.4 + 0.5 * 5 - 0.1 * np.log(2), rel=1e-5)


@pytest.mark.parametrize(
    ("task", "network"),
    [
        (Cue(actions=TORQUE), dataclasses.replace(SMALL, initial_std=20.0)),  # Mostly saturated.
        (Cue(actions=TORQUE), dataclasses.replace(SMALL, distribution="beta")),
        (Cue(delay=3), GRU),
        (Cue(delay=3), dataclasses.replace(GRU, memory="lstm", shared=True)),
        (Signpost(), SMALL),
        (Team(), GRU),
    ],
)
def test_the_first_ratio_is_one(task, network):
    state, batch = started(task, network)
    state, samples, _ = ppo.prepare(state, batch)
    _, metrics = ppo.loss(
        state.params, state.replace(config=dataclasses.replace(state.config, clip=1e-5)), samples
    )
    assert metrics["clip_fraction"] == 0


def test_one_episodes_inputs_leave_the_next_alone():
    state, batch = started(Cue(delay=2), GRU, normalize_returns=False)
    before = ppo.prepare(state, batch)[1].target
    after = ppo.prepare(state, batch._replace(obs=batch.obs.at[:3].add(1.0)))[1].target
    assert not np.allclose(before[:3], after[:3])
    np.testing.assert_array_equal(before[3:], after[3:])


def test_permuting_environments_only_permutes_advantages():
    state, batch = started(Team(), GRU, num_envs=5)
    order = np.array([3, 0, 4, 1, 2])
    permuted = batch.map_envs(lambda x, axis: x.take(order, axis))
    expected = ppo.prepare(state, batch)[1].advantage[:, order]
    np.testing.assert_allclose(ppo.prepare(state, permuted)[1].advantage, expected, atol=1e-5)


def test_a_dead_agents_steps_change_nothing():
    state, batch = started(Team())
    assert batch.valid.sum() == 8 * (6 + 6 + 2)
    noise = jnp.where(batch.valid, 0.0, 50.0)
    other = batch._replace(reward=batch.reward + noise, obs=batch.obs + noise[..., None])
    update = jax.jit(ppo.update)
    jax.tree.map(
        np.testing.assert_array_equal, update(state, batch, KEY), update(state, other, KEY)
    )


@pytest.mark.parametrize(("task", "network"), [(Unstable(np.nan), SMALL), (Team(), GRU)])
def test_one_and_four_devices_give_the_same_gradient(task, network, monkeypatch):
    state, batch = started(task, network, epochs=1, minibatches=1)
    # Adam would hide a wrong scale. Under this optimiser, the step is the raw gradient.
    monkeypatch.setattr(ppo, "_make_optimizer", lambda *_: optax.identity())
    shares = batch.split(4)
    alone, metrics = ppo.update(state, batch, KEY)
    together = jax.pmap(lambda batch: ppo.update(state, batch, KEY, "devices"), "devices")(shares)

    steps = jax.tree.map(lambda new, old: np.abs(new - old).max(), alone.params, state.params)
    assert max(jax.tree.leaves(steps)) > 0.01
    for one, four in zip(jax.tree.leaves((alone, metrics)), jax.tree.leaves(together), strict=True):
        np.testing.assert_array_equal(four, np.broadcast_to(four[0], four.shape))
        np.testing.assert_allclose(four[0], one, rtol=1e-4, atol=2e-6)


def test_an_update_keeps_its_types_so_that_it_compiles_once():
    env = wrap(Corridor(3))
    state = ppo.init(KEY, env.spec, ppo.Config(), 10)
    after, _ = jax.jit(ppo.update)(state, collect(env, state, KEY, 8, 4)[1], KEY)
    assert jax.tree.map(jax.typeof, after) == jax.tree.map(jax.typeof, state)


def test_the_learning_rate_can_be_vmapped_and_follows_its_schedule():
    state, batch = started(Cue())

    def rate_used(lr):
        return ppo.update(
            state.replace(config=dataclasses.replace(state.config, lr=lr)), batch, KEY
        )[1]["lr"]

    np.testing.assert_allclose(jax.vmap(rate_used)(jnp.array([1.0, 0.5])), [0.8, 0.4], rtol=1e-6)


def test_sizes_that_do_not_divide_are_refused():
    state, batch = started(Cue(), num_envs=3)
    with pytest.raises(ValueError, match="18 sequences do not split into 4 minibatches"):
        ppo.update(state, batch, KEY)


def test_separate_optimisers_have_separate_rates_and_step_counts():
    settings = {"epochs": 3, "critic_epochs": 5, "minibatches": 1, "lr_schedule": "constant"}
    env, config = wrap(Cue()), ppo.Config(network=SMALL, lr=1e-5, critic_lr=1e-4, **settings)
    state = ppo.init(KEY, env.spec, config, 1)
    after, _ = jax.jit(ppo.update)(state, collect(env, state, KEY, 8, 6)[1], KEY)
    # While the gradient keeps its sign, each of Adam's steps is as long as its rate.
    for name, length in (("actor", 3 * 1e-5), ("critic", 5 * 1e-4)):
        moved = optax.tree.sub(after.params[name], state.params[name])
        assert np.abs(moved["params"]["head"]["kernel"]).max() == pytest.approx(length, rel=0.01)


@pytest.mark.parametrize(("task", "network"), [(Corridor(9), SMALL), (Team(), GRU)])
def test_an_accelerator_computes_the_same_update(task, network, monkeypatch):
    state, batch = started(task, network)
    truncated = batch.truncated.at[2, ::2].set(True)  # Bootstraps in the middle of the rollout.
    final_obs = jax.tree.map(lambda x: x.at[2, ::2].add(1), batch.final_obs)
    batch = batch._replace(truncated=truncated, final_obs=final_obs)
    expected = jax.jit(lambda: ppo.update(state, batch, KEY))()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, default, **_: default(*args))
    actual = jax.jit(lambda: ppo.update(state, batch, KEY))()
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-5), actual, expected)
