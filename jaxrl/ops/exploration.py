"""The outputs of a deterministic actor, with exploration noise. The last axis is the action."""

import chex
import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.ops.distributions import MASKED_LOGIT


class TanhDeterministic(struct.PyTreeNode):
    """The action tanh(`pre_tanh`), with Gaussian exploration noise of std `noise`."""

    pre_tanh: jax.Array  # [..., dimensions]
    noise: float = struct.field(pytree_node=False)

    @property
    def preactivation_penalty(self) -> jax.Array:
        """[...]: mean(pre_tanh²). It counters saturation, where tanh has no gradient."""
        return jnp.square(self.pre_tanh).mean(-1)

    def mode(self) -> jax.Array:
        return jnp.tanh(self.pre_tanh)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.sample_target_action(key, self.noise, jnp.inf)

    def rsample(self, key: jax.Array) -> jax.Array:
        """The differentiable action [..., dimensions] for the actor loss. It has no noise."""
        return self.mode()

    def sample_target_action(
        self, key: jax.Array, std: chex.Numeric, limit: chex.Numeric
    ) -> jax.Array:
        """TD3's target policy smoothing (Fujimoto, van Hoof and Meger 2018, arXiv:1802.09477).

        Returns clip(mode + clip(ε, -limit, limit), -1, 1) [..., dimensions], with ε ~ N(0, std²).
        """
        noise = jnp.clip(std * jax.random.normal(key, self.pre_tanh.shape), -limit, limit)
        return jnp.clip(self.mode() + noise, -1, 1)


class GumbelSoftmax(struct.PyTreeNode):
    """A reparameterized categorical (Jang, Gu and Poole 2017, arXiv:1611.01144).

    With `blends`, the environment accepts probabilities, and an action is the softmax itself.
    Otherwise an action is an index, and gradients use the straight-through estimator.
    """

    logits: jax.Array  # [..., choices]
    temperature: float = struct.field(pytree_node=False)
    blends: bool = struct.field(pytree_node=False)

    @property
    def preactivation_penalty(self) -> jax.Array:
        return jnp.square(jnp.where(self.logits > MASKED_LOGIT, self.logits, 0)).mean(-1)

    def mode(self) -> jax.Array:
        return self._apply_softmax(self.logits) if self.blends else self.logits.argmax(-1)

    def sample(self, key: jax.Array) -> jax.Array:
        return self.rsample(key) if self.blends else jax.random.categorical(key, self.logits)

    def rsample(self, key: jax.Array) -> jax.Array:
        """[..., choices]: softmax((logits + Gumbel noise) / temperature), or its one-hot argmax."""
        scores = self.logits + jax.random.gumbel(key, self.logits.shape)
        soft = self._apply_softmax(scores)
        if self.blends:
            return soft
        hard = jax.nn.one_hot(scores.argmax(-1), scores.shape[-1])
        return hard + (soft - jax.lax.stop_gradient(soft))

    def sample_target_action(
        self, key: jax.Array, std: chex.Numeric, limit: chex.Numeric
    ) -> jax.Array:
        """The target action. Gumbel noise already smooths it, so `std` and `limit` are unused."""
        return self.rsample(key)

    def _apply_softmax(self, scores: jax.Array) -> jax.Array:
        return jax.nn.softmax(scores / self.temperature)
