"""Unpadded convolution of [batch, height, width, channels] by [kernel, kernel, channels, out].

Inside a loop, XLA's CPU back end runs a convolution's gradient some 20 times slower than outside.
So a CPU runs the kernel in `lanes.kernels.indirect_conv`.
"""

import functools

import jax
import jax.numpy as jnp

from jaxrl.lanes.kernels import indirect_conv


def convolve(x: jax.Array, weights: jax.Array, stride: int) -> jax.Array:
    """Cross-correlates `x` with `weights`, without padding.

    Args:
        x: [batch, height, width, channels].
        weights: [kernel, kernel, channels, out].
        stride: The same along both axes.

    Returns:
        [batch, (height - kernel) // stride + 1, (width - kernel) // stride + 1, out].
    """
    xla_convolve = functools.partial(
        jax.lax.conv_general_dilated,
        window_strides=(stride, stride),
        padding="VALID",
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    if not indirect_conv.is_supported(x, weights):
        return xla_convolve(x, weights)
    kernel_convolve = functools.partial(indirect_conv.convolve, stride=stride)
    return jax.lax.platform_dependent(x, weights, cpu=kernel_convolve, default=xla_convolve)


def extract_patches(x: jax.Array, kernel: int, stride: int) -> jax.Array:
    """im2col: [batch, height, width, channels] to [batch, rows, columns, kernel² * channels].

    The last axis has the order of the flattened weights, so a convolution is a matrix product.
    """
    for axis in (2, 1):
        position_count = x.shape[axis] - kernel + 1
        shifts = [
            jax.lax.slice_in_dim(x, i, i + position_count, stride, axis) for i in range(kernel)
        ]
        x = jnp.concatenate(shifts, -1)
    return x
