"""Algorithms with channels, on multi-agent tasks whose optimal policy is known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxrl import envs
from jaxrl.algos import a2c, a3c, acktr, on_policy, ppo, rollout
from jaxrl.envs import Masks, Spec, wrap
from jaxrl.envs.wrappers import Muted
from jaxrl.networks import comm
from jaxrl.settings.comm import CommNetConfig, IC3NetConfig, SARNetConfig, TarMACConfig
from jaxrl.settings.network import NetworkConfig
from tests.tasks import CHOICE, Cue, Secret, collect, train

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY = jax.random.key(2)
SMALL = NetworkConfig((8, 8))
LSTM = NetworkConfig((8, 8), memory="lstm", memory_size=4, shared=True)
COMMON = {"rollout_steps": 4, "entropy_weight": 0.0}


def init_and_collect(config, channel):
    """A learner with random weights, and a batch of cars with an episode's end in it."""
    env = envs.make("traffic_junction", max_steps=11, num_agents=3, add_rate=0.6)

    @jax.jit
    def start():
        state = ppo.init(KEY, env.spec, config, 10, comm.make(channel))
        params = optax.tree.add_scale(state.params, 0.3, optax.tree.random_like(KEY, state.params))
        state = state.replace(params=params)
        return state, collect(env, state, KEY, 8, 14)[1]

    return start()


def compute_accuracy(env, state):
    """The listener's fraction of correct guesses, on new episodes."""
    return float(jax.jit(lambda: collect(env, state, KEY, 512, 1)[1].reward[..., 1] > 0)().mean())


@pytest.mark.parametrize(
    ("channel", "network"),
    [
        (CommNetConfig(size=4, delay=1), LSTM),
        (IC3NetConfig(size=4, first_openness=0.5), SMALL),
        (TarMACConfig(size=4, rounds=2), dataclasses.replace(SMALL, central_critic=True)),
        (SARNetConfig(size=4, dropout=0.5), dataclasses.replace(LSTM, separate_weights=True)),
    ],
    ids=lambda x: getattr(x, "name", ""),
)
def test_recomputed_log_probs_are_exact_and_ignore_inactive_agents(channel, network):
    state, batch = init_and_collect(ppo.Config(network=network, clip=1e-5), channel)
    assert 0.5 < batch.valid.mean() < 0.9

    @jax.jit
    def learn(batch):
        updated_state, samples, _ = ppo.prepare(state, batch)
        replayed = on_policy.evaluate_actions(state, state.params, batch).log_prob
        return replayed, *jax.grad(ppo.loss, has_aux=True)(state.params, updated_state, samples)

    replayed, gradient, metrics = learn(batch)
    np.testing.assert_allclose(replayed, batch.log_prob, atol=1e-5)
    assert metrics["clip_fraction"] == 0

    noise = jnp.where(batch.valid, 0.0, 5.0)
    other = batch._replace(
        obs=batch.obs + noise[..., None],
        reward=batch.reward + noise,
        action=jnp.where(batch.valid, batch.action, 1 - batch.action),
    )
    jax.tree.map(np.testing.assert_array_equal, learn(other)[1], gradient)


def test_one_and_four_devices_give_a_team_the_same_gradient(monkeypatch):
    config = ppo.Config(name="mappo", epochs=1, minibatches=1, returns="team")
    config = dataclasses.replace(config, network=dataclasses.replace(SMALL, central_critic=True))
    state, batch = init_and_collect(config, SARNetConfig(size=4))
    monkeypatch.setattr(ppo, "_make_optimizer", lambda *_: optax.identity())
    single, _ = jax.jit(ppo.update)(state, batch, KEY)
    sharded, _ = jax.pmap(lambda shard: ppo.update(state, shard, KEY, "d"), "d")(batch.split(4))
    for one, four in zip(jax.tree.leaves(single), jax.tree.leaves(sharded), strict=True):
        np.testing.assert_allclose(four, np.broadcast_to(one, four.shape), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("returns", "expected"),
    [
        ("individual", [[1 + 0.5 * 2, 10, 7 + 0.5 * 7], [2, 20, 7]]),
        ("team", [[5.5 + 0.5 * 11, 5.5 + 0.5 * 11, 7 + 0.5 * 7], [11, 11, 7]]),
    ],
)
def test_individual_and_team_returns_match_reference_values(returns, expected):
    """Two allies and an opponent, for two steps. The second ally is replaced after the first."""
    spec = Spec((1,), CHOICE, 9, (3,), sides=("a", "a", "b"))
    state = ppo.init(KEY, spec, ppo.Config(gamma=0.5, gae_lambda=1.0, returns=returns), 1)
    reward = jnp.array([[[1.0, 10, 7]], [[2, 20, 7]]])
    all_false, obs = jnp.zeros(reward.shape, bool), jax.random.normal(KEY, (2, 1, 3, 1))
    batch = rollout.Batch(
        obs, all_false.astype(int), reward, reward, all_false.at[1].set(True), all_false, obs,
        ~all_false, departed=all_false.at[0, 0, 1].set(True), carry=ppo.initial_carry(state, 1),
    )  # fmt: skip
    prediction = on_policy.evaluate_actions(state, state.params, batch)
    advantage, target = on_policy.compute_advantages(state, state.params, batch, prediction)
    np.testing.assert_allclose(target[:, 0], expected, rtol=1e-5)
    np.testing.assert_allclose(advantage, target - prediction.value, atol=1e-5)


@pytest.mark.parametrize("returns", ["individual", "team"])
def test_an_undiscounted_return_sums_to_the_time_limit(returns):
    """Under team returns, that holds even for a short trace if no step follows with a car in it."""
    spec, trace = Spec((1,), CHOICE, 9, (1,)), float(returns == "individual")
    state = a2c.init(KEY, spec, a2c.Config(gamma=1.0, gae_lambda=trace, returns=returns), 1)
    reward = jnp.array([1.0, 2, 4]).reshape(3, 1, 1)
    all_false, obs = jnp.zeros(reward.shape, bool), jax.random.normal(KEY, (3, 1, 1, 1))
    alive = ~all_false if returns == "individual" else all_false.at[0].set(True)
    batch = rollout.Batch(
        obs, all_false.astype(int), reward, reward, all_false, all_false.at[2].set(True), obs,
        alive, Masks(alive=alive), Masks(alive=jnp.roll(alive, -1, 0)),
        carry=a2c.initial_carry(state, 1),
    )  # fmt: skip
    assert jax.jit(a2c.loss)(state.params, state, batch)[1].target[0] == pytest.approx(7)


def test_backprop_steps_truncates_the_gradient():
    env, config = wrap(Cue(delay=9)), a2c.Config(backprop_steps=3, network=LSTM)
    state = a2c.init(KEY, env.spec, config, 1)
    batch = collect(env, state, KEY, 1, 6)[1]

    def values(obs):
        return on_policy.evaluate_actions(state, state.params, batch._replace(obs=obs)).value[:, 0]

    has_gradient = jax.jit(jax.jacrev(values))(batch.obs).reshape(6, 6) != 0
    np.testing.assert_array_equal(has_gradient, np.kron(np.eye(2), np.tri(3)))


@pytest.mark.parametrize(
    ("config", "channel"),
    [
        (ppo.Config(lr=1e-2, network=SMALL, **COMMON), SARNetConfig(size=4)),
        (a2c.Config(lr=1e-2, network=LSTM, **COMMON), IC3NetConfig(size=4)),
        (a3c.Config(lr=3e-3, num_workers=2, network=SMALL, **COMMON), IC3NetConfig(size=4)),
        (acktr.Config(max_kl=0.02, network=SMALL, **COMMON), TarMACConfig(size=4, rounds=2)),
    ],
    ids=lambda x: x.name,
)
@pytest.mark.slow
def test_a_listener_learns_what_only_the_speaker_sees(config, channel):
    env = wrap(Secret())
    state, _ = train(env, config, 200, channel=comm.make(channel))
    assert compute_accuracy(env, state) > 0.97
    assert compute_accuracy(Muted(env), state) == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(("stake", "openness"), [(-1.0, 0), (1.0, 1)])
def test_ic3nets_gate_closes_where_speaking_costs_reward(stake, openness):
    env, config = wrap(Secret(stake)), ppo.Config(lr=1e-2, network=SMALL, **COMMON)
    state, _ = train(env, config, 100, channel=comm.IC3Net())
    policy, obs = state.policy, jnp.array([[[1.0, sign], [-1, 0]] for sign in (-1, 1)])
    *_, records = policy.observed_step(obs, policy.initial_carry((2,)), masks=Masks())
    np.testing.assert_allclose(records["gate_probability"][:, 0], openness, atol=0.05)
    assert compute_accuracy(env, state) == pytest.approx(0.5 + openness / 2, abs=0.08)
