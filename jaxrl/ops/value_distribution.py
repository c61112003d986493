"""Categorical distributions of returns (Bellemare, Dabney and Munos 2017, arXiv:1707.06887)."""

import jax
import jax.numpy as jnp

from jaxrl.ops.products import sum_products


def compute_mean(logits: jax.Array, atoms: jax.Array) -> jax.Array:
    """The mean [...] of the distribution `logits` [..., atoms] over the values `atoms`."""
    return jax.nn.softmax(logits) @ atoms


def project(values: jax.Array, probabilities: jax.Array, atoms: jax.Array) -> jax.Array:
    """Projects the masses `probabilities` at `values` [..., n] onto the evenly spaced `atoms`.

    Each mass is split linearly between its two neighbours, which preserves the mean. Values outside
    the support are clipped to it. Returns [..., atoms].
    """
    positions = (jnp.clip(values, atoms[0], atoms[-1]) - atoms[0]) / (atoms[1] - atoms[0])
    indices = jnp.broadcast_to(
        jnp.arange(len(atoms), dtype=jnp.float32), (*values.shape, len(atoms))
    )
    weights = jnp.maximum(1 - jnp.abs(positions[..., None] - indices), 0)
    return sum_products(probabilities[..., None], weights, -2)
