"""Learning rate multipliers, as functions of the training progress in [0, 1]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

SCHEDULES: dict[str, Callable[[jax.Array], jax.Array]] = {
    "constant": jnp.ones_like,
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + jnp.cos(jnp.pi * progress)) / 2,
    "cosine_to_half": lambda progress: (3 + jnp.cos(jnp.pi * progress)) / 4,
}
