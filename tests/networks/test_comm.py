"""Each channel against reference values, and the invariants of all inside a team's network."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.envs import Discrete, Masks, Spec
from jaxrl.networks import ActorCritic, comm
from jaxrl.networks.comm import Chance, CommNet, IC3Net, SARNet, TarMAC
from jaxrl.settings.comm import (
    CommNetConfig,
    CustomChannelConfig,
    IC3NetConfig,
    SARNetConfig,
    TarMACConfig,
)
from jaxrl.settings.network import NetworkConfig

pytestmark = pytest.mark.usefixtures("strict", "quick_compilation")
KEY = jax.random.key(0)
LN3 = math.log(3)
CONFIGS = [
    CommNetConfig(size=3),
    IC3NetConfig(size=3),
    TarMACConfig(size=3, rounds=2),
    SARNetConfig(size=3),
]
each_channel = pytest.mark.parametrize("config", CONFIGS, ids=lambda config: config.name)


def apply_with_weights(channel, thought, carry=(), chance=None, hears=None, **weights):
    """One step of agents with one feature each. Kernels are as given, or 1; biases are 0."""
    thought = jnp.array(thought, jnp.float32)[:, None]
    hears = jnp.ones((len(thought),) * 2, bool) if hears is None else jnp.array(hears, bool)

    def fill(path, like):
        given = jnp.array(weights.get(path[1].key, 1), jnp.float32)
        given = given.reshape(-1, *[1] * (like.ndim - 1))
        return (
            jnp.zeros_like(like) if path[-1].key == "bias" else jnp.broadcast_to(given, like.shape)
        )

    params = jax.tree.map_with_path(fill, channel.init(KEY, carry, thought, hears, Chance()))
    return channel.apply(params, carry, thought, hears, chance or Chance())


def test_commnet_matches_reference_values():
    channel = CommNet(CommNetConfig(size=1))
    assert apply_with_weights(channel, [1, 2, 6], value=2).message[:, 0].tolist() == [8, 7, 3]
    hears = [[1, 0, 1], [0, 1, 0], [1, 1, 1]]
    assert apply_with_weights(channel, [1, 2, 6], hears=hears).message[:, 0].tolist() == [6, 0, 1.5]
    assert apply_with_weights(channel, [5]).message.tolist() == [[0]]


def test_ic3net_matches_reference_values():
    channel, chance = IC3Net(IC3NetConfig(size=1, first_openness=0.5)), Chance()
    output = apply_with_weights(channel, [1, -1, 2], chance=chance, gate=LN3)
    assert output.records["gate"].tolist() == [True, False, True]
    np.testing.assert_allclose(output.message[:, 0], [1, 1.5, 0.5])
    np.testing.assert_allclose(np.exp(chance.log_prob), [0.75, 0.75, 0.9], rtol=1e-6)
    chance = Chance(draws={"gate": jnp.array([False, True, False])})
    output = apply_with_weights(channel, [1, -1, 2], chance=chance, gate=LN3)
    np.testing.assert_allclose(output.message[:, 0], [-0.5, 0, -0.5])
    np.testing.assert_allclose(np.exp(chance.log_prob), [0.25, 0.25, 0.1], rtol=1e-5)


def test_tarmac_matches_reference_values():
    """Scores are ln 3 times the product of two thoughts."""
    output = apply_with_weights(TarMAC(TarMACConfig(size=1)), [0, 1], query_0=LN3, value_0=4)
    np.testing.assert_allclose(output.records["attention"][:, 0], [[0.5, 0.5], [0.25, 0.75]])
    np.testing.assert_allclose(output.message[:, 0], [2, 3], rtol=1e-6)
    wide_output = apply_with_weights(
        TarMAC(TarMACConfig(size=4)), [0, 1], query_0=LN3 / 2
    )  # Four terms over √4.
    np.testing.assert_allclose(wide_output.records["attention"][1, 0], [0.25, 0.75], rtol=1e-6)

    weights = {"query_0": LN3, "value_0": 4, "rethink_1": [1, -0.5], "query_1": 0}
    two_rounds = apply_with_weights(TarMAC(TarMACConfig(size=1, rounds=2)), [0, 1], **weights)
    second = (math.tanh(0 - 1) + math.tanh(1 - 1.5)) / 2
    np.testing.assert_allclose(two_rounds.message[:, 0], [2 + second, 3 + second], rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "weights", "memory"),
    [
        # The agents attend to values of 2 and 3, and their old memories are 1 and -2.
        ({}, {}, [0.5 * 3 * (1 + 1) * 2, 0.5 * 3 * (-2 + 1) * 3]),
        ({"memory_limit": 5}, {}, [5, -4.5]),
        ({"scores": "dot"}, {"query": LN3}, [6, -4.5]),
        ({"recall": "residual"}, {}, [0.5 * (3 * 1 * 2 + 2), 0.5 * (3 * -2 * 3 + 3)]),
        ({"recall": "none"}, {}, [3, 4.5]),
        ({"rewrite_from_memory": True}, {"write": [0.5, 10]}, [6 + 10, -4.5 - 20]),
        ({"keys_from_memory": True}, {"key": [0, 1 / 3]}, [6, 0.5 * 3 * -1 * 1]),
        ({"rectify": True}, {"key": -1}, [6, 0.5 * 3 * -1 * 2]),
    ],
)
def test_sarnet_matches_reference_values(changes, weights, memory):
    channel = SARNet(SARNetConfig(**{"size": 1, "memory_limit": 99} | changes))
    weights = {"emphasis": LN3, "value": 4, "read": 3, "write": 0.5} | weights
    output = apply_with_weights(channel, [0, 1], jnp.array([[1.0], [-2.0]]), **weights)
    np.testing.assert_allclose(output.message[:, 0], memory, rtol=1e-5)
    np.testing.assert_array_equal(output.carry, output.message)


def test_sarnet_applies_dropout_in_training_only():
    channel, old = SARNet(SARNetConfig(size=1, dropout=0.5)), jnp.ones((3, 1))
    draws = {"recall": jnp.array([[1], [0], [1]]), "read": jnp.array([[1], [1], [0]])}
    output = apply_with_weights(channel, [1, 1, 1], old, Chance(draws=draws, training=True))
    np.testing.assert_allclose(output.message[:, 0], [2 * (2 + 1), 2 * (0 + 1), 0], rtol=1e-6)
    np.testing.assert_allclose(
        apply_with_weights(channel, [1, 1, 1], old, Chance(KEY)).message, 2, rtol=1e-6
    )


def test_samples_have_their_probabilities_and_are_independent():
    chance, ones = Chance(KEY, training=True), jnp.ones(40_000)
    first, second = (np.array(chance.dropout(name, ones, 0.15)) for name in "ab")
    assert [(first == 0).mean(), first.mean()] == pytest.approx([0.15, 1], abs=0.007)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.15**2, abs=0.003)
    assert np.mean(np.array(chance.decide("c", LN3 * ones))) == pytest.approx(0.75, abs=0.007)


@dataclasses.dataclass
class Team:
    """Four recurrent agents in two environments, a few steps at a time."""

    config: object
    sides: tuple = ()
    network: NetworkConfig = NetworkConfig((6, 6), memory="lstm", memory_size=5)

    def __post_init__(self):
        spec, channel = Spec((2,), Discrete(3), 9, (4,), sides=self.sides), self.config
        self.networks = ActorCritic(spec, self.network, channel and comm.make(channel))
        self.params = jax.jit(self.networks.init)(KEY)
        self.obs = jax.random.normal(KEY, (3, 2, 4, 2))

    def compute_outputs(self, obs, masks=Masks()):
        """Logits and values, as [time, envs, agents, ...]."""

        def step(carry, obs):
            carry, distribution, value = self.networks.apply(self.params, carry, obs, masks)
            return carry, (distribution.logits, value)

        return jax.lax.scan(step, self.networks.initial_carry(obs.shape[1:3]), obs)[1]

    def compute_influence(self, masks=Masks(), on=0):
        """[time, listener, speaker]: whether an output has a gradient for a first observation."""

        def first_environment(obs):
            output = self.compute_outputs(self.obs.at[0, 0].set(obs), masks)[on]
            return output[:, 0].reshape(3, 4, -1)[..., 0]

        return np.array(jax.jit(jax.jacrev(first_environment))(self.obs[0, 0]) != 0).any(-1)


@each_channel
def test_permuting_agents_permutes_outputs(config):
    team, order = Team(config), np.array([2, 0, 3, 1])
    alive = np.array([[1, 1, 0, 1], [1, 1, 1, 1]], bool)
    hears = np.random.default_rng(0).random((2, 4, 4)) < 0.7
    outputs = jax.jit(team.compute_outputs)
    logits, values = outputs(team.obs, Masks(None, alive, hears))
    masks = Masks(None, alive[:, order], hears[:, order][:, :, order])
    permuted = outputs(team.obs[:, :, order], masks)
    np.testing.assert_allclose(permuted[0], logits[:, :, order], atol=1e-7)
    np.testing.assert_allclose(permuted[1], values[:, :, order], atol=1e-5)


@each_channel
def test_gradients_reach_exactly_the_active_adjacent_allies(config):
    team = Team(config, sides=("a", "a", "a", "b"))
    alive, hears = np.array([[1, 1, 0, 1]] * 2, bool), np.ones((4, 4), bool)
    hears[0, 1] = False
    expected = [[1, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 1]]
    np.testing.assert_array_equal(team.compute_influence(Masks(None, alive, hears)), [expected] * 3)


@each_channel
def test_an_inactive_agent_is_equivalent_to_a_smaller_team(config):
    team = Team(config)
    obs, alive = team.obs.at[:, :, 3].set(jnp.nan), jnp.array([[True, True, True, False]] * 2)
    with_dead = jax.jit(team.compute_outputs)(obs, Masks(alive=alive))[0]
    team.networks = dataclasses.replace(
        team.networks, spec=dataclasses.replace(team.networks.spec, team_shape=(3,))
    )
    np.testing.assert_allclose(
        with_dead[:, :, :3], team.compute_outputs(obs[:, :, :3])[0], atol=1e-7
    )


@each_channel
def test_a_delayed_message_arrives_in_the_next_step(config):
    influence = Team(dataclasses.replace(config, delay=1)).compute_influence()
    np.testing.assert_array_equal(influence[0], np.eye(4))
    assert influence[1].all()


def test_only_a_central_critic_sees_the_others():
    for central in (False, True):
        team = Team(None, network=NetworkConfig((6, 6), central_critic=central))
        np.testing.assert_array_equal(team.compute_influence(on=0)[0], np.eye(4))
        np.testing.assert_array_equal(
            team.compute_influence(on=1)[0], np.eye(4, dtype=bool) | central
        )


def test_every_channel_has_the_same_layers_around_it():
    for config in (None, *CONFIGS):
        layers = dict(Team(config).params["actor"]["params"]["torso"])
        layers.pop("channel", None)
        assert sorted(layers) == ["action", "thought"]
        assert sorted(layers["thought"]) == ["hidden_0", "memory"]


@each_channel
def test_separate_weights_are_per_agent(config):
    shared = Team(config)
    separate = Team(config, network=dataclasses.replace(shared.network, separate_weights=True))
    first = jax.tree.leaves(separate.params["actor"]["params"]["torso"]["channel"])[-1]
    assert not np.allclose(first[0], first[1])
    separate.params = jax.tree.map(lambda x: jnp.stack([x] * 4), shared.params)
    logits = jax.jit(separate.compute_outputs)(separate.obs)[0]
    np.testing.assert_allclose(logits, jax.jit(shared.compute_outputs)(shared.obs)[0], atol=1e-7)


def test_a_channel_is_rejected_for_a_single_agent():
    with pytest.raises(UserError, match="comm=none"):
        ActorCritic(Spec((2,), Discrete(3), 9), NetworkConfig(), CommNet()).init(jax.random.key(0))


def test_a_built_in_channel_can_be_subclassed_and_named_by_its_path():
    channel = comm.make(CustomChannelConfig(name="jaxrl.networks.comm:TarMAC", size=5))
    assert channel == TarMAC(TarMACConfig(size=5))
