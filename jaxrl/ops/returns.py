"""The advantage estimator, and the return of a diverged step."""

import chex
import jax
import jax.numpy as jnp

from jaxrl.ops import trees
from jaxrl.ops.loops import elementwise_scan


def gae(
    reward: jax.Array,
    value: jax.Array,
    next_value: jax.Array,
    terminated: jax.Array,
    truncated: jax.Array,
    gamma: chex.Numeric,
    gae_lambda: chex.Numeric,
    valid: jax.Array | None = None,
) -> jax.Array:
    """Generalised advantage estimation (Schulman et al. 2016, arXiv:1506.02438).

        δ[t] = reward[t] + γ next_value[t] (not terminated[t]) - value[t]
        A[t] = δ[t] + γ λ A[t + 1] (not terminated[t] and not truncated[t])

    All arrays are [time, ...]. `next_value[t]` is the value of the observation that step t led
    to, before any reset, so a time limit bootstraps exactly. A step that is not `valid` has zero
    advantage and cuts the trace. `gae_lambda` is a scalar or [time, ...].
    """
    chex.assert_equal_shape([reward, value, next_value, terminated, truncated])
    td_errors = reward + gamma * jnp.where(terminated, 0, next_value) - value
    is_cut = terminated | truncated
    if valid is not None:
        td_errors, is_cut = jnp.where(valid, td_errors, 0), is_cut | ~valid

    def accumulate(
        next_advantage: jax.Array, inputs: tuple[jax.Array, ...]
    ) -> tuple[jax.Array, jax.Array]:
        td_error, decay = inputs
        advantage = td_error + decay * next_advantage
        return advantage, advantage

    decays = jnp.where(is_cut, 0, gamma * gae_lambda)
    return elementwise_scan(
        accumulate, jnp.zeros_like(td_errors[0]), (td_errors, decays), reverse=True
    )[1]


def compute_divergence_return(
    reward: jax.Array,
    valid: jax.Array,
    value: jax.Array,
    gamma: chex.Numeric,
    gae_lambda: chex.Numeric = 0.0,
) -> jax.Array:
    """The target of a step that diverges from a state of that `value`. It never exceeds `value`.

    The state counts as absorbing, with a reward below every other in the batch:

        penalty   = 2 min(0, valid rewards)
        δ[t]      = min(0, penalty + γ value[t] - value[t])
        return[t] = value[t] + δ[t] Σ (γ λ)^k, for k < time - t

    So a state that always diverges tends to penalty / (1 - γ), the lowest value of all, while a
    rare divergence that no action causes adds little variance. The sum ends where GAE's does, so
    diverging sooner is worse even before the critic has converged. Arrays are [time, ...].
    """
    penalty = 2 * jnp.where(valid, reward, 0).min(initial=0)
    decays = jnp.full(len(reward), gamma * gae_lambda, jnp.float32).at[0].set(1).cumprod()
    trace_lengths = trees.broadcast_mask(decays.cumsum()[::-1], value)
    return value + trace_lengths * jnp.minimum(penalty - (1 - gamma) * value, 0)
