"""A random permutation that needs no sort, which is slow on every device."""

import jax
import jax.numpy as jnp

from jaxrl.ops.loops import elementwise_scan

_ROUNDS = 24


def permutation(key: jax.Array, size: int) -> jax.Array:
    """The swap-or-not shuffle (Hoang, Morris and Rogaway 2012, arXiv:1208.1176) of 0..size-1.

    Returns [size] int32. Each round pairs x with (pivot - x) mod size, and a hash of the pair
    decides whether the two swap. Positions move independently, so the work vectorises.
    """
    pivots, salts = jax.random.bits(key, (2, _ROUNDS), jnp.uint32)

    def swap_or_not(
        x: jax.Array, round_keys: tuple[jax.Array, jax.Array]
    ) -> tuple[jax.Array, None]:
        pivot, salt = round_keys
        partner = jnp.where(x <= pivot, pivot - x, pivot + size - x)
        mixed = (jnp.maximum(x, partner) ^ salt) * jnp.uint32(0x9E3779B1)
        mixed = (mixed ^ (mixed >> 15)) * jnp.uint32(0x85EBCA6B)
        return jnp.where(mixed >> 31 == 1, partner, x), None

    positions = jnp.arange(size, dtype=jnp.uint32)
    return elementwise_scan(swap_or_not, positions, (pivots % size, salts))[0].astype(jnp.int32)
