"""SARNet (Rangwala and Williams, "Learning Multi-Agent Communication through Structured Attentive
Reasoning", NeurIPS 2020). The team's torso holds its action unit and most of its thought unit.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.comm.channel import Channel, Heard, attention
from jaxrl.networks.torso import Carry
from jaxrl.ops import products
from jaxrl.settings.comm import SARNetConfig


class SARNet(Channel):
    """Each agent combines the values that it attends to with its memory, and receives the new
    memory: m_i = W₂((m_i + 1) ⊙ Σ_j α_ij v_j)."""

    config: SARNetConfig = SARNetConfig()

    @nn.compact
    def __call__(self, carry: Carry, thought: jax.Array, hears: jax.Array, chance: Chance) -> Heard:
        query, key, value = self._project_qkv(carry, thought)
        weights = self._compute_attention(query, key, hears)
        memory = self._update_memory(carry, products.batched_matmul(weights, value), chance)
        return Heard(memory, memory, {"attention": weights[..., None, :], "memory": memory})

    @nn.nowrap
    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        return jnp.zeros((*leading_shape, self.config.size), jnp.float32)

    @nn.nowrap
    def _project_qkv(self, memory: jax.Array, thought: jax.Array) -> list[jax.Array]:
        key_input = (
            jnp.concatenate([thought, memory], -1) if self.config.keys_from_memory else thought
        )
        sources = {"query": thought, "key": key_input, "value": thought}
        projections = [self.linear(name, x) for name, x in sources.items()]
        return [nn.relu(x) for x in projections] if self.config.rectify else projections

    @nn.nowrap
    def _compute_attention(self, query: jax.Array, key: jax.Array, hears: jax.Array) -> jax.Array:
        """s[i, j] = w · (q[i] * k[j]). The paper's scalar bias would cancel in the softmax."""
        if self.config.scores == "learned":
            shape = query.shape[-2 if self.separate_weights else -1 :]
            score_weights = self.param("emphasis", nn.initializers.ones, shape, jnp.float32)
            query *= jnp.broadcast_to(score_weights, query.shape)
        return attention(query, key, hears)

    @nn.nowrap
    def _update_memory(self, memory: jax.Array, value: jax.Array, chance: Chance) -> jax.Array:
        """The read is affine in each value and the weights sum to 1, so it is applied after the
        sum."""
        config = self.config
        if config.recall == "none":
            read = self.linear("read", value)
        else:
            recalled = chance.dropout("recall", memory, config.dropout) * value
            is_inside = config.recall == "inside"
            read = self.linear("read", recalled + value if is_inside else recalled)
            read = read if is_inside else read + value
        read = chance.dropout("read", read, config.dropout)
        if config.rewrite_from_memory:
            read = jnp.concatenate([read, memory], -1)
        return jnp.clip(self.linear("write", read), -config.memory_limit, config.memory_limit)
