"""A running scale of discounted returns, by which a learner divides its rewards."""

from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp

from jaxrl.ops import collectives, outliers
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.loops import elementwise_scan
from jaxrl.ops.statistics import RunningStatistics, compute_moments

MAX_SCALED_RETURN = 5.0
# Returns over this many times max(1, the winsorised maximum) never enter the scale.
_MAX_OUTLIER_RATIO = 1e4


class ReturnScale(NamedTuple):
    """The statistics of G[t] = reward[t] + γ G[t - 1], which restarts with each episode."""

    statistics: RunningStatistics
    max_magnitude: jax.Array

    @classmethod
    def create(cls) -> Self:
        return cls(RunningStatistics.create(), jnp.zeros((), jnp.float32))

    @property
    def divisor(self) -> jax.Array:
        """max(std G, max |G| / 5), so that scaled returns lie within ±`MAX_SCALED_RETURN`."""
        return jnp.maximum(self.statistics.std, self.max_magnitude / MAX_SCALED_RETURN)

    def add(
        self,
        running_return: jax.Array,
        reward: jax.Array,
        done: jax.Array,
        valid: jax.Array,
        gamma: chex.Numeric,
        axis_name: AxisName = None,
    ) -> tuple[Self, jax.Array]:
        """Adds a rollout [time, ...] that continues `running_return` [...], and returns the next.

        One outlier must not set the scale for the rest of the run. So G is winsorised, and a value
        beyond that at most doubles the maximum: a rare reward is covered once it has recurred.
        """

        def accumulate(
            total: jax.Array, step: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            reward, done = step
            total = reward + gamma * total
            return jnp.where(done, 0, total), total

        reward, old = jnp.where(valid, reward, 0), self.statistics
        _, raw_totals = elementwise_scan(accumulate, running_return, (reward, done))
        totals = outliers.winsorize(raw_totals, valid, old.mean, old.variance, old.count == 0)
        bounded_max = jnp.abs(jnp.where(valid, totals, 0)).max()
        is_plausible = valid & (
            jnp.abs(raw_totals) <= _MAX_OUTLIER_RATIO * jnp.maximum(bounded_max, 1)
        )
        raw_max = jnp.abs(jnp.where(is_plausible, raw_totals, 0)).max()
        magnitude = jnp.minimum(raw_max, 2 * jnp.maximum(self.max_magnitude, bounded_max))
        magnitudes = collectives.all_gather(magnitude, axis_name)
        scale = self._replace(
            statistics=old.add(compute_moments(totals, valid, axis_name)),
            max_magnitude=jnp.maximum(self.max_magnitude, magnitudes.max()),
        )
        return scale, jnp.where(done, 0, jnp.where(is_plausible, raw_totals, totals))[-1]
