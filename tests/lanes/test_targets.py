"""Other vector widths and processors: run where this machine can, and otherwise cross-compiled."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.lanes.backend import cpu
from jaxrl.lanes.kernel import Kernel
from tests.lanes.compare import assert_same

ROWS = np.random.default_rng(0).standard_normal((21, 3), np.float32)


def run_mixed_operations(x):
    """Loops, branches, maths, integers and booleans."""
    x = lax.while_loop(lambda x: x.sum() < 4, lambda x: jnp.exp(x / 2) + jnp.cos(x) ** 2, x)
    x = lax.cond(x[0] > x[1], jnp.log, lambda x: jnp.round(x) % 2.5, x)
    return [x[jnp.argmax(x)], x > 1, x.astype(np.int8) // 2]


@pytest.fixture(scope="module")
def kernel():
    return Kernel(
        "run_mixed_operations",
        run_mixed_operations,
        [jax.ShapeDtypeStruct((3,), np.float32)],
        jax.eval_shape(run_mixed_operations, ROWS[0]),
    )


def run_on_cpu(target, kernel):
    results = [jax.ShapeDtypeStruct((len(ROWS), *x.shape), x.dtype) for x in kernel.results]
    launch = jax.jit(
        lambda x: target.launch(kernel.get_code(target), [jnp.int32(len(x)), x], results)
    )
    return launch(jax.device_put(ROWS, jax.devices("cpu")[0]))


@pytest.mark.parametrize("width", [1, 4, 8, 16])  # One lane is the program that a GPU thread runs.
def test_every_width_gives_the_same_numbers(kernel, width):
    assert_same(
        run_on_cpu(dataclasses.replace(cpu.get_host(), width=width), kernel),
        jax.vmap(run_mixed_operations)(ROWS),
    )


@pytest.mark.parametrize(
    ("processor", "feature", "width"), [("x86-64", "sse2", 4), ("x86-64-v3", "avx2", 8)]
)
def test_older_x86_processors(kernel, processor, feature, width):
    if f"+{feature}" not in cpu.get_host().features.split(","):
        pytest.skip(f"needs {feature}")
    target = cpu.Cpu(cpu.get_host().triple, processor, "", width)
    assert_same(run_on_cpu(target, kernel), jax.vmap(run_mixed_operations)(ROWS))


def test_arm_cross_compiles(kernel):
    code = kernel.get_code(cpu.Cpu("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon", 4))
    assert code[:4] == b"\x7fELF"
    assert int.from_bytes(code[18:20], "little") == 183  # EM_AARCH64
