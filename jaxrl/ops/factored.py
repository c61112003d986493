"""The distribution of an action that has several independent parts."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp


class Factored(NamedTuple):
    """A product of a continuous distribution and any number of categorical ones.

    A sample is one float32 vector: the continuous dimensions, and then an index for each discrete
    entry. It has the methods of its factors, which come from `distributions` or `exploration`.
    """

    continuous: Any  # Over [..., dimensions], or None.
    discrete: tuple[Any, ...]  # Each has logits [..., entries, choices].

    def sample(self, key: jax.Array) -> jax.Array:
        return self._sample_factors(lambda factor, key: factor.sample(key), key)

    def mode(self) -> jax.Array:
        return jnp.concatenate([x.mode().astype(jnp.float32) for x in self.factors], -1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """[...]: the sum of the factors' log-probabilities of `action` [..., size]."""
        end, terms = action.shape[-1], []
        for factor in reversed(self.discrete):
            start = end - factor.logits.shape[-2]
            terms.append(factor.log_prob(action[..., start:end].astype(jnp.int32)).sum(-1))
            end = start
        if self.continuous is not None:
            terms.append(self.continuous.log_prob(action[..., :end]))
        return jnp.stack(terms).sum(0)

    def entropy(self) -> jax.Array:
        terms = [factor.entropy().sum(-1) for factor in self.discrete]
        if self.continuous is not None:
            terms.append(self.continuous.entropy())
        return jnp.stack(terms).sum(0)

    @property
    def preactivation_penalty(self) -> jax.Array:
        terms = [factor.preactivation_penalty.mean(-1) for factor in self.discrete]
        if self.continuous is not None:
            terms.append(self.continuous.preactivation_penalty)
        return jnp.stack(terms).mean(0)

    def rsample(self, key: jax.Array) -> jax.Array:
        """The differentiable action that a critic reads, with each discrete entry one-hot."""
        return self._sample_factors(lambda factor, key: factor.rsample(key), key)

    def sample_target_action(
        self, key: jax.Array, std: chex.Numeric, limit: chex.Numeric
    ) -> jax.Array:
        return self._sample_factors(
            lambda factor, key: factor.sample_target_action(key, std, limit), key
        )

    @property
    def factors(self) -> list[Any]:
        return [x for x in (self.continuous, *self.discrete) if x is not None]

    def concatenate(self, arrays: Sequence[jax.Array]) -> jax.Array:
        """Flattens one array [..., *event] for each factor, and joins them along one last axis."""
        batch_shape = (
            self.discrete[0].logits.shape[:-2]
            if self.discrete
            else jax.tree.leaves(self.continuous)[0].shape[:-1]
        )
        sizes = (math.prod(x.shape[len(batch_shape) :]) for x in arrays)
        flat = [x.reshape(*batch_shape, size) for x, size in zip(arrays, sizes, strict=True)]
        return jnp.concatenate(flat, -1, jnp.float32)

    def _sample_factors(self, sample_factor: Callable[..., jax.Array], key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(self.factors))
        return self.concatenate(list(map(sample_factor, self.factors, keys)))
