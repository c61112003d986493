"""MADDPG's losses and updates, on batches with known results."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxrl import envs
from jaxrl.algos import actor_critics, maddpg, replay_buffer, rollout
from jaxrl.envs import Box, Masks, Spec, wrap
from jaxrl.networks.comm import Chance, CommNet, SARNet
from jaxrl.ops.replay import Indices
from jaxrl.settings.comm import SARNetConfig
from jaxrl.settings.network import CriticConfig, DeterministicConfig
from jaxrl.settings.off_policy import OpponentsConfig
from tests.tasks import TORQUE, Corridor, collect

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
KEY = jax.random.key(0)
SMALL = maddpg.Config(
    rollout_steps=4, gamma=0.5, network=DeterministicConfig((8, 8)), critic=CriticConfig((8,))
)


def make_config(actor=None, critic=None, **changes):
    return dataclasses.replace(
        SMALL,
        network=dataclasses.replace(SMALL.network, **actor or {}),
        critic=dataclasses.replace(SMALL.critic, **critic or {}),
        **changes,
    )


def init_and_collect(env, config, channel=None, num_envs=4):
    """A learner whose outputs are far from zero, and a rollout of it."""

    @jax.jit
    def start():
        state = maddpg.init(KEY, env.spec, config, 10, channel)
        flat, unravel = ravel_pytree(state.params)
        params = unravel(flat + 0.3 * jax.random.normal(KEY, flat.shape))
        state = state.replace(params=params, targets=params)
        return state, collect(env, state, KEY, num_envs, config.rollout_steps)[1]

    return start()


def make_constant_critic(critic, value):
    head = {"kernel": 0 * critic["params"]["agent"]["head"]["kernel"], "bias": jnp.array([value])}
    return {"params": {"agent": critic["params"]["agent"] | {"head": head}}}


def test_the_critic_loss_and_priorities_match_reference_values():
    env = wrap(Corridor(10, actions=TORQUE))
    state, batch = init_and_collect(
        env, make_config(twin_critics=True, max_priority=5.0), num_envs=1
    )
    critic = state.params["critics"][0]
    state = state.replace(
        targets=state.targets | {"critics": [make_constant_critic(critic, x) for x in (6.0, 4.0)]}
    )
    flags = np.eye(4, dtype=bool)[..., None]
    batch = batch._replace(terminated=flags[1], truncated=flags[2], valid=~flags[3])
    critics = [make_constant_critic(critic, x) for x in (2.0, -1.0)]
    loss, metrics = jax.jit(maddpg.critic_loss)(critics, state, batch, KEY, jnp.array([0.5]))
    # The targets are 3, 1 and 3, as truncation bootstraps. The fourth step does not count.
    assert loss == pytest.approx(0.5 * ((1 + 1 + 1) + (16 + 4 + 16)) / 4)
    assert metrics["priority"] == pytest.approx(1)  # An error's sign is ignored.


def test_a_departed_agent_does_not_bootstrap():
    state, batch = init_and_collect(wrap(Corridor(10, actions=TORQUE)), SMALL, num_envs=1)
    critics = [make_constant_critic(state.params["critics"][0], 4.0)]
    state = state.replace(targets=state.targets | {"critics": critics})
    flags = np.eye(4, dtype=bool)[..., None]
    batch = batch._replace(departed=flags[0], valid=~flags[3])
    _, metrics = jax.jit(maddpg.critic_loss)(critics, state, batch, KEY)
    assert (metrics["critic_loss"], metrics["value"]) == pytest.approx(((9 + 1 + 1) / 3, 4))


def test_exploration_reaches_both_bounds_and_never_passes_them():
    spec = Spec((1,), Box((-3.0, -0.4, 0.0), (3.0, 0.4, 5.0)), 10)
    policy = maddpg.init(KEY, spec, make_config({"noise": 2.0}), 1).policy
    actions, _ = policy.step(jnp.zeros((200, 1)), (), KEY)
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [[-3, -0.4, 0], [3, 0.4, 5]])


@pytest.mark.parametrize(
    "name", ["traffic_junction", "mpe/simple_world_comm", "minatar/breakout", "predator_prey"]
)
def test_learn_preserves_shapes_for_each_kind_of_environment(name):
    with jax.numpy_rank_promotion("allow"):  # Third-party environments need it.
        env = envs.make(name, engine="vmap")
    opponents = OpponentsConfig("none" if env.spec.sides else "same")
    config = make_config({"hidden_sizes": ()}, opponents=opponents, prioritized=True)

    def learn_once(key):
        state = maddpg.init(key, env.spec, config, 1, CommNet() if env.spec.team_shape else None)
        envs_state, batch, _ = collect(env, state, key, 2, config.rollout_steps)
        before = state, maddpg.init_replay(state, envs_state)
        return before, maddpg.learn(*before, batch, key)[:2]

    with jax.numpy_rank_promotion("allow"):
        before, after = jax.eval_shape(learn_once, jax.random.PRNGKey(0))
    assert jax.tree.leaves(before) == jax.tree.leaves(after)


def test_the_actor_is_delayed_and_each_target_follows_its_network():
    state, batch = init_and_collect(
        wrap(Corridor(10, actions=TORQUE)), make_config(actor_delay=2, tau=0.25)
    )
    update = jax.jit(maddpg.update)
    first = update(state, batch, KEY)[0]
    second = update(first, batch, KEY)[0]

    def flat(learner, network):
        return [ravel_pytree(x[network])[0] for x in (learner.params, learner.targets)]

    np.testing.assert_array_equal(flat(first, "actor"), flat(state, "actor"))
    for network, before, after in (("critics", state, first), ("actor", first, second)):
        (old, old_target), (new, new_target) = flat(before, network), flat(after, network)
        assert np.abs(new - old).max() == pytest.approx(SMALL.lr, rel=0.01)  # Adam's first step.
        np.testing.assert_allclose(new_target, 0.75 * old_target + 0.25 * new, atol=1e-6)


def test_one_and_four_devices_agree_on_a_gradient(monkeypatch):
    """The gradients are caught before Adam, which would hide an error of scale."""

    def store_gradient(state, network, gradient, lr):
        return state.replace(targets=state.targets | {network: gradient})

    class Arms:
        spec = Spec((2,), Box((-1.0,), (1.0,)), 3, team_shape=(3,))

        def reset(self, key):
            return (), envs.TimeStep.first(jax.random.normal(key, (3, 2)), (3,))

        def step(self, key, state, action):
            return (), self.reset(key)[1].replace(reward=action[:, 0])

    config = make_config({"memory": "gru", "memory_size": 4}, twin_critics=True)
    state, batch = init_and_collect(wrap(Arms()), config, CommNet(), num_envs=8)
    single_device, _ = jax.jit(jax.grad(maddpg.loss, has_aux=True))(state.params, state, batch, KEY)
    monkeypatch.setattr(actor_critics, "step_optimizer", store_gradient)
    monkeypatch.setattr(actor_critics, "update_target", lambda state, network: state)
    sharded = jax.pmap(lambda x: maddpg.update(state, x, KEY, "d")[0].targets, "d")(batch.split(4))
    for network in ("actor", "critics"):
        assert np.abs(ravel_pytree(single_device[network])[0]).max() > 0.01
    jax.tree.map(
        lambda x, y: np.testing.assert_allclose(y, np.stack([x] * 4), atol=1e-5),
        single_device,
        sharded,
    )


def test_unrolling_a_stored_segment_reproduces_the_hidden_states():
    memory = {"memory": "lstm", "memory_size": 4}
    env = wrap(Corridor(6, actions=TORQUE))
    state, _ = init_and_collect(env, make_config(memory, memory, buffer_steps=24, warmup_steps=0))

    @jax.jit
    def collect_three_segments():
        envs_state = rollout.init(env, KEY, 2, maddpg.initial_carry(state, 2))

        def collect_segment(carry, key):
            envs_state, batch, _ = rollout.collect(
                env, functools.partial(maddpg.act, state), carry[0], key, 4
            )
            return (envs_state, carry[1].add(replay_buffer.convert_to_items(batch))), None

        first = envs_state, maddpg.init_replay(state, envs_state)
        replay = jax.lax.scan(collect_segment, first, jax.random.split(KEY, 3))[0][1]
        batch = replay_buffer.read(replay, Indices(jnp.array([1, 1, 1]), jnp.arange(3)))
        actor = actor_critics.unroll_actor(state, state.params["actor"], batch, KEY).carry
        critic_params = state.params["critics"][0]
        *_, critic = actor_critics.unroll_critic(state, critic_params, batch.carry[1][0], batch)
        return batch, (actor, critic)

    batch, hidden_states = collect_three_segments()
    assert batch.obs[..., 0].T.tolist() == [[0, 1, 2, 3], [4, 5, 0, 1], [2, 3, 4, 5]]
    assert batch.final_obs[:, 1, 0].tolist() == [5, 6, 1, 2]
    for replayed, stored in zip(hidden_states, (batch.carry[0], batch.carry[1][0]), strict=True):
        assert np.abs(stored[1:]).min() > 0
        np.testing.assert_allclose(replayed[-1, :2], stored[1:], atol=1e-5)
    np.testing.assert_allclose(
        hidden_states[0][2:, 1], hidden_states[0][:2, 0], atol=1e-6
    )  # A new episode.


def test_each_side_has_a_separate_channel_and_critic():
    env = envs.make("predator_prey", num_agents=3, num_opponents=2)
    config = make_config(opponents=OpponentsConfig("commnet", "attention"))
    state, batch = init_and_collect(env, config, SARNet(SARNetConfig(size=4)))
    actors, critics = state.params["actor"], state.params["critics"][0]["params"]
    assert "write" in actors["predators"]["params"]["torso"]["channel"]
    assert set(actors["prey"]["params"]["torso"]["channel"]) == {"value"}
    assert ("query" in critics["predators"], "query" in critics["prey"]) == (False, True)

    def logits(obs):
        carry = state.policy.initial_carry()
        return state.networks.actor.apply(actors, carry, obs, Masks(), Chance()).distribution.logits

    influence = np.abs(jax.jit(jax.jacrev(logits))(batch.obs[0, 0])).sum((1, 3)) > 0
    np.testing.assert_array_equal(influence, env.spec.allies)


@pytest.mark.parametrize("view", ["own", "central", "attention"])
def test_the_critic_view_determines_its_inputs(view):
    spec = Spec((2,), TORQUE, 10, team_shape=(3,))
    state = maddpg.init(KEY, spec, make_config(critic={"view": view, "activation": "tanh"}), 1)

    def values(*inputs):
        alive = jnp.array([True, True, False])
        return state.networks.critic.apply(state.params["critics"][0], (), *inputs, alive)[1]

    inputs = jnp.split(jax.random.normal(KEY, (3, 4)), [2, 3], 1)
    jacobians = jax.jit(jax.jacrev(values, (0, 1, 2)))(*inputs)
    obs, stored, fresh = (np.abs(x[:2]).sum(-1) > 0 for x in jacobians)
    ego, other = np.eye(2, 3, dtype=bool), np.eye(2, 3, dtype=bool)[::-1] & (view != "own")
    np.testing.assert_array_equal([obs, stored, fresh], [ego | other, other, ego])
