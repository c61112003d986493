"""Runs a function as a kernel and under plain vmap, and compares the two."""

import re

import jax
import numpy as np

from jaxrl import lanes


def use_cpu():
    """The reference for GPU kernels too, where XLA rounds products and crashes on one case."""
    return jax.default_device(jax.devices("cpu")[0])


def count_kernels(function, *args):
    text = jax.jit(function).lower(*args).as_text()
    return len(re.findall(r'custom_call @"?(jaxrl_lanes_|__gpu\$xla.gpu.ptx)', text))


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        if jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key):
            x, y = jax.random.key_data(x), jax.random.key_data(y)
        if np.issubdtype(x.dtype, np.floating):
            np.testing.assert_allclose(x, y, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(x, y)


def assert_kernel_matches_vmap(function, *args, **tolerances):
    batched = jax.vmap(lanes.vectorize(function))
    assert count_kernels(batched, *args) == 1, "it fell back to plain vmap"
    with use_cpu():
        expected = jax.jit(jax.vmap(function))(*args)
    assert_same(batched(*args), expected, **tolerances)
