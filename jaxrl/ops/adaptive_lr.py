"""A learning rate that follows a target KL divergence (Rudin et al. 2022, arXiv:2109.11978)."""

import jax
import jax.numpy as jnp

MIN_LR, MAX_LR = 1e-5, 1e-2
_FACTOR = 1.5
_NEGLIGIBLE_KL = 1e-6  # Before an update's first step, the estimate is only rounding error.


def adapt_learning_rate(lr: jax.Array, kl: jax.Array, desired_kl: jax.Array) -> jax.Array:
    """lr / 1.5 if kl > 2 desired_kl, and 1.5 lr if 0 < kl < desired_kl / 2. All are scalars.

    A change stops at `MIN_LR` or `MAX_LR`.
    """
    lower = jnp.minimum(lr, jnp.maximum(lr / _FACTOR, MIN_LR))
    higher = jnp.maximum(lr, jnp.minimum(lr * _FACTOR, MAX_LR))
    is_too_small = (kl > _NEGLIGIBLE_KL) & (kl < desired_kl / 2)
    return jnp.where(kl > 2 * desired_kl, lower, jnp.where(is_too_small, higher, lr))
