"""Q-values as a distribution over discrete actions."""

import chex
import jax
import jax.numpy as jnp
from flax import struct


class EpsilonGreedy(struct.PyTreeNode):
    """A uniformly random legal action with probability `epsilon`, and otherwise the best one."""

    values: jax.Array  # [..., choices]. They are not masked, so every entry is finite.
    allowed: jax.Array | None  # [..., choices]. None allows every action.
    epsilon: chex.Numeric

    def mode(self) -> jax.Array:
        if self.allowed is None:
            return self.values.argmax(-1)
        return jnp.where(self.allowed, self.values, -jnp.inf).argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        exploration_noise, action_noise = jax.random.uniform(key, (2, *self.values.shape[:-1]))
        allowed = jnp.ones(self.values.shape, bool) if self.allowed is None else self.allowed
        rank = (action_noise * allowed.sum(-1, action_noise.dtype)).astype(jnp.int32)
        action = rank if self.allowed is None else (allowed.cumsum(-1) > rank[..., None]).argmax(-1)
        return jnp.where(exploration_noise < self.epsilon, action, self.mode())

    def get_value(self, action: jax.Array) -> jax.Array:
        """Q(s, `action`) [...], for indices [...]."""
        is_chosen = jax.nn.one_hot(action, self.values.shape[-1], dtype=bool)
        return jnp.where(is_chosen, self.values, 0).sum(-1)

    def get_max_value(self) -> jax.Array:
        """max Q(s, a) [...] over the legal actions, or Q(s, 0) if there is none."""
        return self.values.max(-1) if self.allowed is None else self.get_value(self.mode())
