"""A running mean and variance (Chan, Golub and LeVeque's pairwise update)."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.ops import collectives, outliers, trees

_COUNT_RADIX = 2**30


class Moments(NamedTuple):
    """A batch's sample count, and its mean and population variance [*features]."""

    samples: jax.Array  # int32
    mean: jax.Array
    variance: jax.Array


def compute_moments(
    x: jax.Array, valid: jax.Array, axis_name: collectives.AxisName = None
) -> Moments:
    """The moments of the valid samples on all devices together.

    Args:
        x: [*samples, *features]. Invalid samples may hold any value, NaN included.
        valid: [*samples] booleans.
    """
    x, axes = x.astype(jnp.float32), tuple(range(valid.ndim))
    count = valid.sum(dtype=jnp.int32).astype(jnp.float32)
    divisor = jnp.maximum(count, 1)
    mean = trees.zero_where(~valid, x).sum(axes) / divisor
    # Divided before the sum, which could otherwise overflow.
    squared_deviations = jnp.square(x - jnp.expand_dims(mean, axes)) / divisor
    variance = trees.zero_where(~valid, squared_deviations).sum(axes)
    counts, means, variances = collectives.all_gather((count, mean, variance), axis_name)
    weights = trees.broadcast_mask(counts / jnp.maximum(counts.sum(), 1), means)
    mean = (weights * means).sum(0)
    variance = (weights * (variances + jnp.square(means - mean[None]))).sum(0)
    return Moments(counts.astype(jnp.int32).sum(dtype=jnp.int32), mean, variance)


class RunningStatistics(struct.PyTreeNode):
    """A running mean and variance [*features], which start at 0 and 1."""

    mean: jax.Array
    variance: jax.Array
    # The count is high * 2**30 + low: one int32 would overflow and a float32 would stall.
    count_high: jax.Array
    count_low: jax.Array

    @classmethod
    def create(cls, shape: tuple[int, ...] = ()) -> Self:
        zero = jnp.zeros((), jnp.int32)
        return cls(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), zero, zero)

    @property
    def count(self) -> jax.Array:
        return self.count_high.astype(jnp.float32) * _COUNT_RADIX + self.count_low.astype(
            jnp.float32
        )

    @property
    def std(self) -> jax.Array:
        return jnp.sqrt(self.variance + 1e-8)

    def add(self, batch: Moments) -> Self:
        """Merges a batch of n samples. With w = n / (count + n) and δ = batch mean - mean:

        mean' = mean + w δ
        variance' = (1 - w) (variance + w δ²) + w batch variance
        """
        batch_count, mean, variance = batch
        carry, low = jnp.divmod(self.count_low + batch_count, _COUNT_RADIX)
        updated = self.replace(count_high=self.count_high + carry, count_low=low)
        weight = batch_count.astype(jnp.float32) / jnp.maximum(updated.count, 1)
        delta = mean - self.mean
        return updated.replace(
            mean=self.mean + weight * delta,
            variance=(1 - weight) * (self.variance + weight * delta**2) + weight * variance,
        )

    def add_samples(
        self, x: jax.Array, valid: jax.Array, axis_name: collectives.AxisName = None
    ) -> Self:
        """Adds all devices' valid samples, winsorised. Shapes are as in `compute_moments`."""
        x = outliers.winsorize(x, valid, self.mean, self.variance, self.count == 0)
        return self.add(compute_moments(x, valid, axis_name))

    def normalize(self, x: jax.Array) -> jax.Array:
        """(x - mean) / std, for `x` [..., *features]."""
        mean, std = (jnp.broadcast_to(part, x.shape) for part in (self.mean, self.std))
        return (x.astype(jnp.float32) - mean) / std

    def denormalize(self, x: jax.Array) -> jax.Array:
        """x * std + mean, for `x` [..., *features]."""
        return x * jnp.broadcast_to(self.std, x.shape) + jnp.broadcast_to(self.mean, x.shape)
