"""The gamma function and distribution, for arguments of 1 or more.

JAX's versions cover all arguments, and would take more than half of a Beta policy's run time.
"""

import math

import jax
import jax.numpy as jnp

_SHIFT = 4  # From 5 on, these few terms of Stirling's series are exact in float32.
_PROPOSAL_COUNT = 3  # For each iteration. The acceptance rate is at least 95%.


def log_gamma(x: jax.Array) -> jax.Array:
    """ln Γ(x), elementwise, by Stirling's series at x + 4 and Γ(x + 1) = x Γ(x)."""
    z = x + _SHIFT
    series = (z - 0.5) * jnp.log(z) - z + (1 / 12 - (1 / 360 - 1 / (1260 * z**2)) / z**2) / z
    return series + 0.5 * math.log(2 * math.pi) - jnp.log(x * (x + 1) * (x + 2) * (x + 3))


def digamma(x: jax.Array) -> jax.Array:
    """ψ(x) = d ln Γ(x) / dx, elementwise, by its asymptotic series at x + 4."""
    z = x + _SHIFT
    series = jnp.log(z) - 0.5 / z - (1 / 12 - (1 / 120 - 1 / (252 * z**2)) / z**2) / z**2
    return series - sum(1 / (x + n) for n in range(_SHIFT))


def sample(key: jax.Array, shape: jax.Array) -> jax.Array:
    """Samples Gamma(`shape`, 1) elementwise, by rejection (Marsaglia and Tsang 2000).

    `shape` is the array of shape parameters, and the result has its dimensions.
    """
    scale = shape - 1 / 3

    def propose(carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        iteration, samples = carry
        sizes = _PROPOSAL_COUNT, 3, *shape.shape
        noise = jax.random.normal(jax.random.fold_in(key, iteration), sizes, shape.dtype)
        for normal, *pair in noise:
            cube = (1 + normal * jax.lax.rsqrt(9 * scale)) ** 3
            log_uniform = -(pair[0] ** 2 + pair[1] ** 2) / 2  # -χ²₂ / 2 is distributed as ln U.
            bound = normal**2 / 2 + scale * (1 - cube + jnp.log(cube))
            is_rejected = (cube <= 0) | (log_uniform >= bound)  # NaN is accepted, to end the loop.
            samples = jnp.where((samples < 0) & ~is_rejected, scale * cube, samples)
        return iteration + 1, samples

    initial = jnp.uint32(0), jnp.full_like(shape, -1)
    return jax.lax.while_loop(lambda carry: (carry[1] < 0).any(), propose, initial)[1]
