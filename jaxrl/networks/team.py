"""A team's torso: a per-agent encoder, the communication channel, and one more hidden layer."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import layers, torso
from jaxrl.networks.comm import Chance, Channel, Heard
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.torso import Carry, Torso
from jaxrl.ops import trees
from jaxrl.settings.network import TorsoConfig


class TeamCarry(NamedTuple):
    """Arrays are [..., agents, ...]. A field is empty if the network has no such state."""

    thought: Carry  # The encoder's recurrent state.
    channel: Carry
    message: Carry  # The previous step's message if `comm.delay=1`, and otherwise ().


class TeamTorso(nn.Module):
    """The last hidden layer follows the RNN and the channel, so all channels have equal depth.

    A `central` torso has no channel: that layer also gets the embeddings of all active agents.
    """

    spec: Spec
    config: TorsoConfig
    channel: Channel | None = None
    central: bool = False
    custom: CustomTorso | None = None

    @nn.compact
    def __call__(
        self, carry: TeamCarry, obs: Observation, masks: Masks, chance: Chance
    ) -> tuple[TeamCarry, jax.Array, Mapping[str, jax.Array]]:
        """Returns the next carry, features [..., agents, size], and the channel's records."""
        config, is_delayed = self.config, self.channel and self.channel.config.delay
        axis = agent_axis(self.spec, config, obs)
        encoder_config = dataclasses.replace(config, hidden_sizes=config.hidden_sizes[:-1])
        # An RNN's gates bound a delayed message. Without them, tanh bounds the feedback loop.
        bound = jnp.tanh if config.memory == "none" else jnp.asarray
        hidden_state, x = layers.vmap_over_agents(Torso, axis)(
            self.spec, encoder_config, self.custom, name="thought"
        )(carry.thought, obs, *([bound(carry.message)] if is_delayed else []))
        if masks.alive is not None:
            x = trees.zero_where(~masks.alive, x)

        channel_output = Heard(x[..., :0])
        if self.channel:
            channel_output = self._apply_channel(self.channel, carry.channel, x, masks, chance)
        elif self.central:
            channel_output = Heard(self._encode_joint_state(x))
        x = x if is_delayed else jnp.concatenate([x, channel_output.message], -1)
        for size in config.hidden_sizes[-1:]:
            x = torso.apply_hidden_layer(config, size, "action", x, axis)

        carry = TeamCarry(
            hidden_state, channel_output.carry, channel_output.message if is_delayed else ()
        )
        if masks.alive is not None:
            carry = trees.zero_where(~masks.alive, carry)
        return carry, x, channel_output.records

    @nn.nowrap
    def _apply_channel(
        self, channel: Channel, carry: Carry, embedding: jax.Array, masks: Masks, chance: Chance
    ) -> Heard:
        adjacency = build_adjacency(self.spec, masks, embedding.shape[:-1])
        separate = self.config.separate_weights
        module = channel.copy(separate_weights=separate, name="channel", parent=self)
        channel_output = module(carry, embedding, adjacency, chance)
        chex.assert_shape(channel_output.message, (*embedding.shape[:-1], channel.config.size))
        return channel_output

    @nn.nowrap
    def _encode_joint_state(self, embedding: jax.Array) -> jax.Array:
        all_embeddings = jax.lax.collapse(embedding, embedding.ndim - 2)
        width = (self.config.memory_size, *self.config.hidden_sizes)[-1]
        joint_state = torso.apply_hidden_layer(self.config, width, "survey", all_embeddings)
        return jnp.broadcast_to(joint_state[..., None, :], (*embedding.shape[:-1], width))


def initial_carry(
    config: TorsoConfig,
    channel: Channel | None,
    leading_shape: tuple[int, ...],
    custom: CustomTorso | None = None,
) -> TeamCarry:
    carry = TeamCarry(torso.initial_carry(config, leading_shape, custom), (), ())
    if channel is None:
        return carry
    zero_message = jnp.zeros((*leading_shape, channel.config.size), jnp.float32)
    return carry._replace(
        channel=channel.initial_carry(leading_shape),
        message=zero_message if channel.config.delay else (),
    )


def build_adjacency(spec: Spec, masks: Masks, shape: tuple[int, ...]) -> jax.Array:
    """Returns [..., listener, speaker]: the diagonal, and active allies that
    `masks.hears` allows."""
    agent_count = shape[-1]
    adjacency = jnp.broadcast_to(spec.allies, (*shape, agent_count))
    if masks.hears is not None:
        adjacency &= jnp.broadcast_to(masks.hears, adjacency.shape)
    if masks.alive is not None:
        adjacency &= masks.alive[..., :, None] & masks.alive[..., None, :]
    return adjacency | jnp.broadcast_to(np.eye(agent_count, dtype=bool), adjacency.shape)


def agent_axis(spec: Spec, config: TorsoConfig, obs: Observation) -> int | None:
    """Returns the agent axis of `obs` if each agent has its own weights, and otherwise None."""
    return spec.get_agent_axis(obs) if config.separate_weights and spec.team_shape else None
