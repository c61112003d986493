"""Bounds the effect of outliers on statistics and losses, without sorting or looping."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.ops import trees

# In scale units. Winsorised values that recur in over 1 / 10**2 of the samples widen the scale
# until they are no longer clipped, so a lasting change of distribution is followed.
WINSOR_LIMIT = 10.0
# For errors that are not standardised, whose unit may be far below an ordinary reward.
RAW_ERROR_LIMIT = 100.0
_REJECTION_LIMIT = 1e4  # In scale units. A value beyond it is replaced, however often it recurs.
_MAX_MAGNITUDE = 4e18  # The square of twice this is finite in float32.
_RELATIVE_RESOLUTION = 1e-6  # A smaller relative spread is float32's rounding error.
_SUBSAMPLE_SIZE = 32


def winsorize(
    x: jax.Array, valid: jax.Array, mean: jax.Array, variance: jax.Array, is_first: jax.Array
) -> jax.Array:
    """Clips each feature to `WINSOR_LIMIT` standard deviations about its running mean.

    Values that are extreme for the batch too are replaced by that mean.

    Args:
        x: [*samples, *features]. Invalid samples may hold any value.
        valid: [*samples] booleans.
        mean, variance: [*features], over earlier batches.
        is_first: Whether there is no earlier batch. The median and IQR of `x` are used then.
    """
    x = x.astype(jnp.float32)
    lower, median, upper = estimate_quartiles(x, valid)
    batch_scale = _compute_scale(median, upper - lower)
    center = jnp.where(is_first, median, mean)
    scale = jnp.where(is_first, batch_scale, _compute_scale(mean, jnp.sqrt(variance)))
    low, high = (
        jnp.clip(center + limit * scale, -_MAX_MAGNITUDE, _MAX_MAGNITUDE)
        for limit in (-WINSOR_LIMIT, WINSOR_LIMIT)
    )
    max_distance = _REJECTION_LIMIT * jnp.maximum(scale, batch_scale)
    median, max_distance, center, low, high = (
        jnp.broadcast_to(bound, x.shape) for bound in (median, max_distance, center, low, high)
    )
    return jnp.clip(jnp.where(jnp.abs(x - median) > max_distance, center, x), low, high)


def estimate_quartiles(x: jax.Array, valid: jax.Array) -> jax.Array:
    """[3, *features]: the quartiles of a fixed subsample of `x` [*samples, *features].

    They are 0 if it has no valid sample. Ranks come from comparing all pairs, at a cost that does
    not depend on the batch size.
    """
    indices = np.random.default_rng(0).choice(valid.size, min(valid.size, _SUBSAMPLE_SIZE), False)
    index = np.unravel_index(indices, valid.shape)
    is_valid, values = jnp.asarray(valid)[index], x[index]
    values = trees.select(is_valid, values, jnp.full_like(values, jnp.inf))
    ranks = (values[None] < values[:, None]).sum(1, dtype=jnp.int32)
    last_rank = is_valid.sum(dtype=jnp.int32) - 1
    max_ranks = jnp.stack([(last_rank + 1) // 4, last_rank // 2, last_rank - (last_rank + 1) // 4])
    is_below = ranks[None] <= jnp.expand_dims(max_ranks, range(1, 1 + ranks.ndim))
    return jnp.where(last_rank >= 0, jnp.where(is_below, values[None], -jnp.inf).max(1), 0)


def compute_error_scale(
    error: jax.Array, valid: jax.Array, unit: jax.typing.ArrayLike
) -> jax.Array:
    """The geometric mean of max(|error|, unit) over the valid entries, without a gradient.

    `error` and `valid` have the same shape, and the result is a scalar. An outlier adds only its
    logarithm, divided by the entry count, to the result's logarithm.
    """
    logs = jnp.log(jnp.maximum(jnp.abs(trees.zero_where(~valid, error)) / unit, 1))
    count = jnp.maximum(valid.sum(dtype=jnp.float32), 1)
    return jax.lax.stop_gradient(jnp.exp(logs.sum() / count) * unit)


def _compute_scale(center: jax.Array, spread: jax.Array) -> jax.Array:
    """`spread`, or max(|center|, 1) for a constant feature, so as not to clip rare indicators."""
    is_constant = spread <= _RELATIVE_RESOLUTION * jnp.abs(center)
    return jnp.where(is_constant, jnp.maximum(jnp.abs(center), 1), spread)
