"""Work behind a mask is skipped, and skipping it changes no lane's result."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl import lanes
from jaxrl.lanes.backend import cpu
from jaxrl.lanes.ir.program import Branch, Loop, Scalar
from jaxrl.lanes.kernel import Kernel
from tests.lanes.compare import assert_kernel_matches_vmap, assert_same

CONTACTS, SIZE = 5, 6
RNG = np.random.default_rng(0)
GAPS = RNG.uniform(-0.2, 1, (50, CONTACTS)).astype(np.float32)
POSES = RNG.standard_normal((50, SIZE), np.float32)


def solver(gaps, pose):
    """A minimal contact solver: masked constraint rows, an iteration over them, and their sums."""

    def frame(carry, _):
        pose, _ = carry
        rows = jnp.sin(jnp.outer(gaps, pose)) * (gaps + 0.01 * pose[0] < 0)[:, None]

        def iterate(state):
            count, x, residual = state
            hessian = (rows.T * (residual < 0)) @ rows
            step = 0.1 * (rows.T @ residual + hessian @ x)
            return count + 1, x - step, residual - rows @ step

        iteration_count = 2 + (pose[1] > 0)
        _, x, residual = lax.while_loop(
            lambda s: s[0] < iteration_count, iterate, (0, pose, rows @ pose)
        )
        return (x, (rows * residual[:, None]).reshape(-1, 3).sum(0)), None

    return list(lax.scan(frame, (pose, jnp.zeros(3)), length=3)[0])


def make_kernel(function, *rows):
    shapes = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in rows]
    return Kernel("test", function, shapes, jax.eval_shape(function, *shapes))


def count_instructions(block, into_branches):
    nested = Loop | Branch if into_branches else Loop
    inner = (getattr(x, "test", []) + x.body for x in block if isinstance(x, nested))
    return sum(isinstance(x, Scalar) for x in block) + sum(
        count_instructions(x, into_branches) for x in inner
    )


def test_most_of_a_contact_solver_is_behind_branches():
    body = make_kernel(solver, GAPS, POSES).build_program().body
    assert count_instructions(body, into_branches=False) < 0.1 * count_instructions(
        body, into_branches=True
    )


@pytest.mark.parametrize("width", [1, 4, 16])  # One lane skips whatever it can.
def test_skipping_changes_no_result(width):
    kernel, target = (
        make_kernel(solver, GAPS, POSES),
        dataclasses.replace(cpu.get_host(), width=width),
    )
    results = [jax.ShapeDtypeStruct((len(GAPS), *x.shape), x.dtype) for x in kernel.results]
    launch = jax.jit(
        lambda *x: target.launch(kernel.get_code(target), [jnp.int32(50), *x], results)
    )
    actual = launch(*jax.device_put((GAPS, POSES), jax.devices("cpu")[0]))
    assert_same(actual, jax.vmap(solver)(GAPS, POSES), rtol=1e-4, atol=1e-5)


def test_a_lane_does_not_depend_on_its_neighbours():
    vectorized = lanes.vectorize(solver)
    unbatched = lax.map(lambda row: vectorized(*row), (GAPS, POSES))
    assert_same(jax.vmap(vectorized)(GAPS, POSES), unbatched, rtol=0, atol=0)


def test_only_a_symmetric_product_is_mirrored():
    def symmetric(a, weights):
        return [(a.T * weights) @ a]

    def asymmetric(a, weights):
        return [(a.T * weights[:4, None]) @ a, (a.T * weights) @ a[:, ::-1], (a.T * a.T) @ a]

    rows = RNG.standard_normal((3, 9, 4), np.float32), RNG.standard_normal((3, 9), np.float32)
    assert count_instructions(
        make_kernel(symmetric, *rows).build_program().body, True
    ) == 36 + 10 * (9 + 8)
    assert_kernel_matches_vmap(lambda *x: symmetric(*x) + asymmetric(*x), *rows, atol=1e-5)
