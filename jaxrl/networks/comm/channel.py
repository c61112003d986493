"""The base class of channels, and the two message aggregations of the built-in ones."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks import layers
from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.torso import Carry
from jaxrl.ops import products
from jaxrl.settings.comm import ChannelConfig


class Heard(NamedTuple):
    """A channel's output: the received messages, its next carry, and arrays to record."""

    message: jax.Array  # [..., agents, config.size], what each agent received
    carry: Carry = ()
    records: Mapping[str, jax.Array] = MappingProxyType({})  # Each [..., agents, ...].


class Channel(nn.Module):
    """Maps each agent's embedding (`thought`) to its received message. Override `__call__`."""

    config: Any = ChannelConfig()
    separate_weights: bool = False  # Set from the network's settings.

    def __call__(self, carry: Carry, thought: jax.Array, hears: jax.Array, chance: Chance) -> Heard:
        """Exchanges messages for one step, with any leading batch axes.

        Args:
            carry: The channel's recurrent state, as [..., agents, ...].
            thought: Each agent's embedding, as [..., agents, features].
            hears: The boolean adjacency matrix [..., listener, speaker]. The diagonal is true, and
                an inactive agent has no other edge.
            chance: The source of all random samples.
        """
        raise NotImplementedError

    @nn.nowrap
    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        """Returns the recurrent state at the start of an agent's episode, as zeros."""
        return ()

    @nn.nowrap
    def linear(
        self, name: str, x: jax.Array, size: int | None = None, gain: float = 1
    ) -> jax.Array:
        """A dense layer, `config.size` wide by default. With `separate_weights`, one per agent."""
        axis = x.ndim - 2 if self.separate_weights else None
        return layers.dense(size or self.config.size, gain, name, axis)(x)


def average_neighbors(values: jax.Array, hears: jax.Array) -> jax.Array:
    """Returns each listener's mean of `values` [..., agents, size] over its other neighbours in
    `hears`, or zero if it has none."""
    others = jnp.where(hears & ~jnp.broadcast_to(_make_identity(hears), hears.shape), 1.0, 0.0)
    return products.batched_matmul(others, values) / jnp.maximum(others.sum(-1, keepdims=True), 1)


def attention(queries: jax.Array, keys: jax.Array, hears: jax.Array) -> jax.Array:
    """Returns softmax(q kᵀ / √size) over the neighbours in `hears`, as [..., listener, speaker]."""
    scores = products.batched_matmul(queries, keys.mT) / math.sqrt(keys.shape[-1])
    return jax.nn.softmax(jnp.where(hears, scores, -jnp.inf))


def _make_identity(hears: jax.Array) -> jax.Array:
    return jnp.eye(hears.shape[-1], dtype=bool)
