"""Which positions of a loop's state are carried, and how often its body is expanded."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxrl.lanes.ir.builder import Builder
from tests.lanes.compare import assert_kernel_matches_vmap
from tests.lanes.test_guards import make_kernel

ROWS = np.random.default_rng(0).standard_normal((9, 3), np.float32)


def test_nested_accumulators_are_expanded_once(monkeypatch):
    def accumulate(x):
        def add_twice(_, total):
            return total + lax.fori_loop(0, 2, lambda _, y: y + x, jnp.zeros(3))

        return [lax.fori_loop(0, 3, add_twice, jnp.zeros(3))]

    scopes, open_scope = [], Builder._open_scope
    monkeypatch.setattr(
        Builder, "_open_scope", lambda *args: scopes.append(args) or open_scope(*args)
    )
    make_kernel(accumulate, ROWS).build_program()
    assert len(scopes) == 4  # A test and a body for each loop.


def test_entries_that_a_loop_does_not_change_stay_constants():
    def accumulate(x):
        def update(_, total):
            return jnp.stack([total[0] + x[0], total[1] + 0 * x[1], 5.0, 6.0])

        return [lax.fori_loop(0, jnp.int32(x[2] > 0), update, jnp.array([0.0, 4, 5, 0]))]

    (outputs,) = make_kernel(accumulate, ROWS).build_program().outputs
    assert [scalar.value for scalar in outputs] == [None, 4, 5, None]
    assert_kernel_matches_vmap(accumulate, ROWS)
