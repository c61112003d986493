"""Elementwise losses. Arguments and results have the same shape, and nothing is reduced."""

import chex
import jax
import jax.numpy as jnp


def clipped_surrogate(ratio: jax.Array, advantage: jax.Array, clip: chex.Numeric) -> jax.Array:
    """PPO's loss -min(ρ A, clip(ρ, 1 - ε, 1 + ε) A) (Schulman et al. 2017, arXiv:1707.06347)."""
    chex.assert_equal_shape([ratio, advantage])
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage)


def squared_error(prediction: jax.Array, target: jax.Array) -> jax.Array:
    """(prediction - target)², without a factor of 1/2."""
    chex.assert_equal_shape([prediction, target])
    return jnp.square(prediction - target)


def compute_huber_error(error: jax.Array, limit: chex.Numeric) -> jax.Array:
    """error² where |error| <= limit, continued linearly beyond: twice the Huber loss."""
    clipped = jnp.clip(error, -limit, limit)
    return clipped * (2 * error - clipped)
