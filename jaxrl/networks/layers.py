"""Layers with fast initialisation and CPU gradients. They have reverse-mode derivatives only."""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.lanes.kernels import sparse
from jaxrl.ops import convolution, products


def dense(
    features: int,
    gain: float,
    name: str,
    agent_axis: int | None = None,
    on_bytes: bool = False,
    dtype: str = "float32",
    use_bias: bool = True,
) -> nn.Dense:
    """`nn.Dense` with orthogonal weights of scale `gain`. With `on_bytes`, inputs are sparse uint8.

    Only the product is computed in `dtype`. Weights, bias and output are float32.
    """
    layer, dot = vmap_over_agents(nn.Dense, agent_axis), functools.partial(_dot, on_bytes, dtype)
    return layer(
        features, use_bias, kernel_init=_make_initializer(gain), dot_general=dot, name=name
    )


def vmap_over_agents[Module: nn.Module](module: type[Module], axis: int | None) -> type[Module]:
    """`module` with separate weights along that axis of its inputs, if there is one."""
    if axis is None:
        return module
    return nn.vmap(module, {"params": 0}, {"params": True}, in_axes=axis, out_axes=axis)


def conv(
    channels: int, kernel: int, stride: int, gain: float, name: str, dtype: str = "float32"
) -> nn.Conv:
    """`nn.Conv` with a square kernel and no padding. `gain` and `dtype` are as for `dense`."""

    def convolve(x: jax.Array, weights: jax.Array, *_: object, **__: object) -> jax.Array:
        return convolution.convolve(x.astype(dtype), weights.astype(dtype), stride).astype(x.dtype)

    return nn.Conv(
        channels,
        (kernel, kernel),
        stride,
        padding="VALID",
        kernel_init=_make_initializer(gain),
        conv_general_dilated=convolve,
        name=name,
    )


class LSTM(nn.Module):
    """Hochreiter and Schmidhuber (1997), as one product. The carry is [cell; output]."""

    size: int

    @nn.compact
    def __call__(self, carry: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        cell, output = jnp.split(carry, 2, -1)
        gates = dense(4 * self.size, 1.0, "gates")(jnp.concatenate([x, output], -1))
        forget_gate, input_gate, candidate, output_gate = jnp.split(gates, 4, -1)
        # The forget gate has a bias of 1 (Jozefowicz, Zaremba and Sutskever 2015).
        cell = nn.sigmoid(forget_gate + 1) * cell + nn.sigmoid(input_gate) * nn.tanh(candidate)
        output = nn.sigmoid(output_gate) * nn.tanh(cell)
        return jnp.concatenate([cell, output], -1), output


def _make_initializer(gain: float) -> Callable[..., jax.Array]:
    def initialize(
        key: jax.Array, shape: tuple[int, ...], dtype: jax.typing.DTypeLike = jnp.float32
    ) -> jax.Array:
        matrix = orthogonal(key, (math.prod(shape[:-1]), shape[-1]))
        return gain * matrix.reshape(shape).astype(dtype)

    return initialize


@functools.partial(jax.jit, static_argnames="shape")
def orthogonal(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """A random matrix with orthonormal rows or columns (Saxe et al. 2014, arXiv:1312.6120).

    By Gram-Schmidt, since merely loading a library's QR takes a tenth of a short run.
    """
    noise = jax.random.normal(key, sorted(shape), jnp.float32)

    def add_row(index: jax.Array, basis: jax.Array) -> jax.Array:
        row = noise[index]
        for _ in range(2):  # The second pass removes the first one's rounding.
            row -= (basis @ row) @ basis
        return basis.at[index].set(row / jnp.linalg.norm(row))

    with jax.default_matmul_precision("highest"):
        basis = jax.lax.fori_loop(0, len(noise), add_row, jnp.zeros_like(noise))
    return basis if basis.shape == shape else basis.T


def _dot(
    on_bytes: bool, dtype: str, x: jax.Array, weights: jax.Array, *_: object, **__: object
) -> jax.Array:
    rows, weights = x.reshape(-1, x.shape[-1]).astype(dtype), weights.astype(dtype)
    if on_bytes and sparse.is_supported(rows, weights):
        y = jax.lax.platform_dependent(rows, weights, cpu=_sparse_matmul, default=products.matmul)
    else:
        y = products.matmul(rows, weights)
    return y.reshape(*x.shape[:-1], weights.shape[1]).astype(x.dtype)


def _sparse_matmul(x: jax.Array, weights: jax.Array) -> jax.Array:
    return sparse.matmul(x.astype(jnp.uint8), weights)  # Flax has cast the bytes to float32.
