"""Products in the forms that XLA runs fastest on a CPU. They have reverse mode only."""

import jax


@jax.custom_vjp
def matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x @ y`, whose gradient for `y` uses `transposed_matmul`."""
    return x @ y


def batched_matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x @ y` for [*batch, m, k] and [*batch, k, n]. The batch axes do not broadcast."""
    # XLA's product is slow over several batch axes, or when fused with its neighbours.
    flat = _cpu_optimization_barrier(
        matmul(*(_cpu_optimization_barrier(z.reshape(-1, *z.shape[-2:])) for z in (x, y)))
    )
    return flat.reshape(*x.shape[:-1], y.shape[-1])


def transposed_matmul(x: jax.Array, y: jax.Array) -> jax.Array:
    """`x.mT @ y`. XLA would fold the transpose into the product, and run it at half speed."""
    if x.shape[-1] > y.shape[-1]:  # Transpose the narrower operand.
        return _cpu_optimization_barrier(_cpu_optimization_barrier(y.mT) @ x).mT
    return _cpu_optimization_barrier(x.mT) @ y


def sum_products(
    x: jax.Array, y: jax.Array, axis: int | tuple[int, ...], keepdims: bool = False
) -> jax.Array:
    """`(x * y).sum(axis)`. XLA would fuse the two operations, and take ten times as long."""
    return _cpu_optimization_barrier(x * y).sum(axis, keepdims=keepdims)


@jax.custom_vjp
def broadcast_multiply(x: jax.Array, factor: jax.Array) -> jax.Array:
    """`x * factor`, for a `factor` of equal rank whose gradient uses `sum_products`."""
    return x * factor


def _broadcast_multiply_backward(
    inputs: tuple[jax.Array, jax.Array], cotangent: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, factor = inputs
    axes = tuple(axis for axis, size in enumerate(factor.shape) if size == 1)
    return cotangent * factor, sum_products(cotangent, x, axes, keepdims=True)


def _cpu_optimization_barrier(x: jax.Array) -> jax.Array:
    return jax.lax.platform_dependent(x, cpu=jax.lax.optimization_barrier, default=lambda x: x)


broadcast_multiply.defvjp(lambda x, y: (x * y, (x, y)), _broadcast_multiply_backward)
matmul.defvjp(
    lambda x, y: (x @ y, (x, y)),
    lambda inputs, cotangent: (cotangent @ inputs[1].mT, transposed_matmul(inputs[0], cotangent)),
)
