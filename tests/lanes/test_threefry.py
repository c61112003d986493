import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.lanes.backend import cpu
from jaxrl.lanes.frontend import jaxprs
from jaxrl.lanes.kernels import threefry


def run_rewritten(function, *arguments):
    """Returns the results, and the StableHLO."""
    traced = jaxprs.map_equations(threefry.rewrite_equation, jax.make_jaxpr(function)(*arguments))
    rewritten = jax.jit(jax.extend.core.jaxpr_as_fun(traced))
    with jax.default_device(jax.devices("cpu")[0]):
        return rewritten(*arguments), rewritten.lower(*arguments).as_text()


def assert_identical(actual, expected):
    for x, y in zip(actual, jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(x, y, strict=True)


def sample_everything(seed):
    key, data = jax.random.key(seed), jnp.arange(5) - 2
    keys = jax.random.split(key, 5)
    derived = [
        jax.random.fold_in(key, np.uint32(2**32 - 1)),
        jax.vmap(jax.random.fold_in)(keys, data),
        jax.vmap(jax.random.fold_in, (0, None))(keys, 7),
        jax.vmap(lambda x: jax.vmap(jax.random.fold_in, (None, 0))(x, data[:3]))(keys),
        jax.vmap(lambda x: jax.random.split(x, (2, 3)), out_axes=1)(keys),
    ]
    nested = jax.lax.map(
        lambda x: jax.lax.cond(seed > 0, jax.random.bits, lambda _: jnp.uint32(0), x), keys
    )
    bits = jax.vmap(lambda x: jax.random.bits(x, (3, 11), jnp.uint32))(keys)
    return [*map(jax.random.key_data, derived), nested, bits, jax.random.uniform(key)]


@pytest.fixture(params=[4, 8, 16])
def vector_width(request, monkeypatch):
    host = dataclasses.replace(cpu.get_host(), width=request.param)
    monkeypatch.setattr(cpu, "get_host", lambda: host)
    monkeypatch.setattr(threefry, "_build_kernel", threefry._build_kernel.__wrapped__)


@pytest.fixture(scope="module")
def expected_samples():
    return jax.jit(sample_everything)(np.int32(3))


def test_the_kernel_gives_the_bits_of_jax(vector_width, expected_samples):
    actual, text = run_rewritten(sample_everything, np.int32(3))
    assert_identical(actual, expected_samples)
    assert "jaxrl_lanes" in text
    assert "threefry" not in text


@pytest.mark.parametrize(
    ("implementation", "is_partitionable", "shape", "dtype"),
    [
        ("rbg", True, (3,), np.uint32),
        ("threefry2x32", False, (3,), np.uint32),
        ("threefry2x32", True, (0,), np.uint32),
        ("threefry2x32", True, (3,), np.uint8),
    ],
)
def test_other_cases_are_left_to_jax(implementation, is_partitionable, shape, dtype):
    with jax.threefry_partitionable(is_partitionable):
        traced = jax.make_jaxpr(
            lambda: jax.random.bits(jax.random.key(0, impl=implementation), shape, dtype)
        )()
        assert jaxprs.map_equations(threefry.rewrite_equation, traced) is traced
