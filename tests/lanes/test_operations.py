"""Compares every lowering rule with XLA."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import cho_factor, cho_solve

from jaxrl import lanes
from jaxrl.lanes.frontend import stablehlo, tracing
from jaxrl.lanes.frontend.rules import RULES
from tests.lanes.compare import assert_kernel_matches_vmap, assert_same, use_cpu

ROWS = 37  # No multiple of any vector width.
rng = np.random.default_rng(0)


def random_floats(*shape):
    return 3 * rng.standard_normal((ROWS, *shape), np.float32)


def random_ints(*shape, low=-7, high=8, dtype=np.int32):
    return rng.integers(low, high, (ROWS, *shape)).astype(dtype)


def random_bools(*shape):
    return rng.random((ROWS, *shape)) < 0.5


def make_all_pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T


def make_integer_edge_cases(dtype):
    info = np.iinfo(dtype)
    values = {info.min, info.min + 1, -3, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max}
    return make_all_pairs(sorted(value for value in values if value >= info.min), dtype)


def apply_each(*functions):
    return lambda *args: [function(*args) for function in functions]


def positive_definite(x):
    return x @ x.mT + 9 * jnp.eye(x.shape[-1])


def triangular_solves(a, b):
    flags = ("left_side", "lower", "transpose_a", "unit_diagonal")
    a = a / 9 + 2 * jnp.eye(3)
    return [
        lax.linalg.triangular_solve(a, b if v[0] else b.mT, **dict(zip(flags, v, strict=True)))
        for v in itertools.product([False, True], repeat=4)
    ]


def sample_distributions(seed):
    first, second = jax.random.split(jax.random.fold_in(jax.random.key(seed), 5))
    return (
        jax.random.uniform(first, (3,)),
        jax.random.normal(second, (3,)),
        jax.random.randint(first, (2,), 0, 10),
        jax.random.categorical(second, jnp.arange(4.0)),
        jax.random.permutation(first, 5),
        second,
    )


COMPARISONS = apply_each(lax.eq, lax.ne, lax.lt, lax.le, lax.gt, lax.ge)
INTEGER_BINARY = apply_each(
    *(lax.add, lax.sub, lax.mul, lax.div, lax.rem, lax.max, lax.min, COMPARISONS),
    *(lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor, jnp.floor_divide, jnp.mod),
    *(lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic),
)
INTEGER_TYPES = (np.int8, np.uint8, np.int16, np.int32, np.uint32)
HALVES = np.float32([-2.5, -1.5, -0.5, -0.49999997, 0, 0.49999997, 0.5, 1.5, 2.5, 3.2, 2**23 + 1])
SPECIALS = make_all_pairs([-np.inf, -1.5, 0, 2, np.inf, np.nan], np.float32)

CASES = {
    "arithmetic": (
        apply_each(lax.add, lax.sub, lax.mul, lax.div, lax.rem),
        random_floats(3),
        random_floats(3),
    ),
    "signs": (apply_each(lax.neg, lax.abs, lax.sign, jnp.signbit, jnp.square), random_floats(3)),
    "roots": (lambda x: apply_each(lax.sqrt, lax.rsqrt, lax.cbrt)(abs(x)), random_floats(3)),
    "rounding": (apply_each(lax.floor, lax.ceil, lax.round, jnp.rint, jnp.trunc), HALVES),
    "extremes and NaN": (apply_each(lax.max, lax.min, COMPARISONS), *SPECIALS),
    "finiteness": (apply_each(jnp.isfinite, jnp.isnan, jnp.isinf, lax.sign), SPECIALS[0]),
    "clamp": (lambda x, y: lax.clamp(-abs(y), x, abs(y)), random_floats(3), random_floats()),
    "select": (
        lambda c, x, y: (jnp.where(c, x, y), lax.select(c[0], x, y)),
        random_bools(3),
        random_floats(3),
        random_floats(3),
    ),
    "exponentials": (
        apply_each(lax.exp, lax.expm1, lax.tanh, lax.logistic, jnp.sinh),
        random_floats(3),
    ),
    "logarithms": (lambda x: apply_each(lax.log, lax.log1p, jnp.log2)(abs(x)), random_floats(3)),
    "trigonometry": (apply_each(lax.sin, lax.cos, lax.tan, lax.atan), random_floats(3)),
    "inverses": (
        lambda x: apply_each(lax.asin, lax.acos, lax.erf, lax.erf_inv)(x / 20),
        random_floats(3),
    ),
    "atan2": (lax.atan2, random_floats(3), random_floats(3)),
    "powers": (
        lambda x, y: (abs(x) ** y, x**3, x**-2, x**2.0, x ** jnp.round(y)),
        random_floats(3),
        random_floats(3),
    ),
    **{f"{t.__name__} pairs": (INTEGER_BINARY, *make_integer_edge_cases(t)) for t in INTEGER_TYPES},
    "integer signs": (apply_each(lax.neg, lax.abs, lax.sign, lax.bitwise_not), random_ints(3)),
    "unsigned signs": (
        apply_each(lax.neg, lax.sign, lax.bitwise_not),
        random_ints(3, dtype=np.uint8),
    ),
    "booleans": (
        apply_each(
            jnp.logical_and, jnp.logical_or, jnp.logical_xor, jnp.maximum, jnp.dot, COMPARISONS
        ),
        random_bools(3),
        random_bools(3),
    ),
    "conversions": (
        lambda *xs: [x.astype(t) for x in xs for t in (bool, np.float32, *INTEGER_TYPES)],
        *(
            random_floats() * 1e9,
            random_floats() * 40,
            random_ints(high=70000),
            random_ints(dtype=np.uint32),
            random_bools(),
        ),
    ),
    "bit casts": (lambda x: lax.bitcast_convert_type(x, np.uint32), random_floats(2)),
    "shape operations": (
        lambda x: (
            x.reshape(4, 6),
            x.transpose(2, 0, 1),
            x[1:, ::2, 1:3],
            x[:, ::-1],
            jnp.concatenate([x, 2 * x], axis=1),
            jnp.broadcast_to(x[:, :1], (5, 2, 3, 4)),
            jnp.tile(x[0], (2, 1)),
            jnp.roll(x, 1, 2) + lax.broadcasted_iota(np.float32, x.shape, 1),
            lax.optimization_barrier(x),
            lax.empty((0, 3), np.float32),
        ),
        random_floats(2, 3, 4),
    ),
    "pad": (
        lambda x, y: lax.pad(x, y, [(1, 2, 1), (-1, -2, 2)]),
        random_floats(2, 3),
        random_floats(),
    ),
    "constants": (
        lambda x: (x * np.float32([0, 1, -1]), np.array([True, False, True]) & (x > 0), 7.0),
        random_floats(3),
    ),
    "dynamic slice": (
        lambda x, i: lax.dynamic_slice(x, i, (2, 2)),
        random_floats(4, 3),
        random_ints(2),
    ),
    "dynamic update": (
        lax.dynamic_update_slice,
        random_floats(4, 3),
        random_floats(2, 2),
        random_ints(2),
    ),
    "gather": (
        lambda x, i: (
            x[np.array([2, 0, 2])],
            x[i],
            x[:, i],
            x[i, i[::-1]],
            x.at[i].get(mode="fill", fill_value=9),
            x[abs(i).astype(np.uint8)],
            jnp.take_along_axis(x, i.reshape(4, 1) % 3, axis=1),
            jax.vmap(lambda row, k: row[k], (1, 0), 1)(x, i[None, :].repeat(3, 0)),
        ),
        random_floats(4, 3),
        random_ints(4),
    ),
    "scatter": (
        lambda x, i, y: (
            x.at[np.array([3, 1])].set(y),
            x.at[i[0]].set(y[0]),
            x.at[i].add(y),
            x.at[i].multiply(y),
            x.at[i, 1:].max(y[:, 1:]),
            x.at[i, i].min(y[0, 0], mode="clip"),
            x.at[np.array([9, 0])].add(y),
            jax.vmap(lambda row, k: row.at[k].add(1.0))(x[:2], i),
        ),
        random_floats(4, 3),
        random_ints(2),
        random_floats(2, 3),
    ),
    "reductions": (
        lambda x: (
            *(x.sum(), x.prod(1), x.max((0, 2)), x.min(-1), x[:0].sum(0)),
            *(x.argmax(1), x.argmin(), (x > 0).all(0), (x > 0).any(2), jax.nn.logsumexp(x)),
        ),
        random_floats(2, 3, 2),
    ),
    "a reduction that branches": (
        lambda x: lax.reduce(x, -np.inf, lambda a, b: lax.cond(a > b, lambda: a, lambda: b), [0]),
        random_floats(3, 2),
    ),
    "windows": (
        lambda x: (
            *(jnp.cumsum(x, 1), lax.cummax(x, 0, reverse=True)),
            lax.reduce_window(x, -np.inf, lax.max, (2, 2), (1, 2), "SAME"),
            lax.reduce_window(x, 0.0, lax.add, (1, 2), (1, 1), "VALID", (2, 1), (1, 2)),
        ),
        random_floats(3, 5),
    ),
    "sort": (
        lambda x, i: (
            jnp.sort(x, 0),
            jnp.argsort(i),
            lax.top_k(x, 2),
            lax.sort((i, x[0]), num_keys=2),
        ),
        random_floats(3, 6),
        random_ints(6, low=0, high=3),
    ),
    "products": (
        lambda x, y, i: (x[0] @ y[1], jnp.einsum("bij,bjk->kbi", x, y), jnp.outer(i, i), i @ i),
        random_floats(2, 2, 3),
        random_floats(2, 3, 4),
        random_ints(3),
    ),
    "cholesky": (
        lambda x, y: (
            jnp.linalg.cholesky(positive_definite(x)),
            cho_solve(cho_factor(positive_definite(x[0])), y),
        ),
        random_floats(2, 4, 4),
        random_floats(4),
    ),
    "triangular solves": (triangular_solves, random_floats(2, 3, 3), random_floats(2, 3, 2)),
    "cond": (lambda x: lax.cond(x[0] > 0, jnp.sin, lambda x: x[::-1], x), random_floats(3)),
    "cond of constants": (
        lambda x: lax.cond(x > 0, lambda: (1.0, x), lambda: (2.0, x)),
        random_floats(),
    ),
    "switch": (
        lambda i, x: lax.switch(i, [jnp.exp, lambda x: x, jnp.cos], x),
        random_ints(low=-1, high=5),
        random_floats(2),
    ),
    "while": (
        lambda n, x: lax.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] / 2 + x), (0, x)),
        random_ints(),
        random_floats(2),
    ),
    "while with growing carried set": (
        lambda n, x: lax.fori_loop(0, n, lambda _, y: jnp.roll(y, 1), jnp.zeros(5).at[0].set(x)),
        random_ints(),
        random_floats(),
    ),
    "scan": (
        lambda x: lax.scan(lambda c, y: (c / 2 + y, c.sum()), x[0], x, reverse=True, unroll=2),
        random_floats(5, 2),
    ),
    "random numbers": (sample_distributions, random_ints(low=0, high=1000)),
}


@pytest.mark.parametrize("name", CASES)
def test_kernel_matches_vmap(name):
    function, *args = CASES[name]
    assert_kernel_matches_vmap(function, *args, rtol=2e-5, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_constant_folding_matches_xla(name):
    function, *args = CASES[name]
    rows = np.linspace(0, len(args[0]) - 1, 4).astype(int)

    def apply_to_constants(_):
        # The barrier keeps JAX from folding them first.
        return [function(*lax.optimization_barrier([x[row] for x in args])) for row in rows]

    with use_cpu():
        expected = [jax.jit(function)(*(x[row] for x in args)) for row in rows]
    assert_same(lanes.vectorize(apply_to_constants)(0), expected, rtol=2e-5, atol=1e-5)


def test_the_cases_reach_every_rule():
    def list_operation_names(region):
        for op in region.operations:
            yield op.name
            for inner in op.regions:
                yield from list_operation_names(inner)

    reached = set()
    for function, *args in CASES.values():
        shapes = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in args]
        reached.update(list_operation_names(stablehlo.read_module(tracing.lower(function, shapes))))
    assert set(RULES) <= reached


def test_64_bit_types():
    def function(x, i):
        return x * x[::-1] / 3 + jnp.sqrt(abs(x)), i * 2**40 // 7, x.astype(np.float32), i + x

    with jax.enable_x64():
        x, i = rng.standard_normal((ROWS, 2)), random_ints(2, dtype=np.int64)
        assert_kernel_matches_vmap(function, x, i, rtol=1e-13, atol=1e-14)
