"""TarMAC (Das et al. 2019, arXiv:1810.11187)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.comm.channel import Channel, Heard, attention
from jaxrl.networks.torso import Carry
from jaxrl.ops import products
from jaxrl.settings.comm import TarMACConfig


class TarMAC(Channel):
    """Agent i receives Σ_j softmax_j(q_i · k_j / √size) v_j, summed over the rounds.

    Between rounds, its embedding is recomputed from the last message.
    """

    config: TarMACConfig = TarMACConfig()

    @nn.compact
    def __call__(self, carry: Carry, thought: jax.Array, hears: jax.Array, chance: Chance) -> Heard:
        messages: list[jax.Array] = []
        weights = []
        for round_index in range(self.config.rounds):
            if messages:
                inputs = jnp.concatenate([thought, messages[-1]], -1)
                thought = nn.tanh(self.linear(f"rethink_{round_index}", inputs, thought.shape[-1]))
            query, key, value = (
                self.linear(f"{x}_{round_index}", thought) for x in ("query", "key", "value")
            )
            weights.append(attention(query, key, hears))
            messages.append(products.batched_matmul(weights[-1], value))
        return Heard(sum(messages[1:], messages[0]), records={"attention": jnp.stack(weights, -2)})
