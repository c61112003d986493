"""Matrix products, factorisations and solves."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from jaxrl.lanes.frontend.rules.base import Array, Context, Rule, list_other_axes, map_elements
from jaxrl.lanes.frontend.stablehlo import Operation
from jaxrl.lanes.ir.program import BOOL, Opcode, Scalar


def _add_products(total: Scalar, xs: Iterable[Scalar], ys: Iterable[Scalar]) -> Scalar:
    for x, y in zip(xs, ys, strict=True):
        if x.value != 0 and y.value != 0:  # The builder would fold these too, but more slowly.
            total = total + x * y
    return total


def _list_factors(x: Scalar, depth: int = 8) -> list[Scalar]:
    """Flattens a product into its factors. A mask is a factor, and a negation is the factor -1."""
    if x.op is Opcode.CONVERT and x.args[0].dtype == BOOL:
        return [x.args[0]]
    if depth and (x.op is Opcode.MUL or (x.op is Opcode.SELECT and x.args[2].value == 0)):
        return _list_factors(x.args[0], depth - 1) + _list_factors(x.args[1], depth - 1)
    return [x.coerce(-1), *_list_factors(x.args[0], depth)] if x.op is Opcode.NEG else [x]


def _is_symmetric(rows: list[list[Scalar]], columns: list[list[Scalar]]) -> bool:
    """Whether the product has the form Jᵀ D J, with D diagonal, as a solver's Hessian does."""
    if len(rows) != len(columns) or len(rows) < 2:
        return False
    for terms in zip(*map(zip, rows, columns), strict=True):
        weights = []
        for weighted, unweighted in terms:
            if weighted.value != 0 or unweighted.value != 0:
                weights.append(Counter(_list_factors(weighted)))
                weights[-1].subtract(_list_factors(unweighted))
                if weights[-1] != weights[0]:
                    return False
    return True


def _lower_dot_general(context: Context, op: Operation, lhs: Array, rhs: Array) -> Array:
    def to_matrices(
        x: Array, batch: Sequence[int], contracted: Sequence[int]
    ) -> list[list[list[Scalar]]]:
        groups = batch, list_other_axes(x, *batch, *contracted), contracted
        x = map_elements(
            lambda entry: entry.convert(op.dtype), x.transpose([a for g in groups for a in g])
        )
        sizes = iter(x.shape)
        return x.reshape([math.prod(next(sizes) for _ in group) for group in groups]).tolist()

    axes = op["dot_dimension_numbers"]
    left = to_matrices(lhs, axes.lhs_batching_dimensions, axes.lhs_contracting_dimensions)
    right = to_matrices(rhs, axes.rhs_batching_dimensions, axes.rhs_contracting_dimensions)
    zero = context.builder.constant(0, op.dtype)
    entries: list[Scalar] = []
    for rows, columns in zip(left, right, strict=True):
        first, is_symmetric = len(entries), _is_symmetric(rows, columns)
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
            is_mirrored = is_symmetric and j < i
            entries.append(
                entries[first + j * len(rows) + i]
                if is_mirrored
                else _add_products(zero, row, column)
            )
    return np.array(entries, object).reshape(op.shape)


def _lower_cholesky(context: Context, op: Operation, matrices: Array) -> Array:
    """Computes the lower factor, the only one that JAX requests."""
    factors = np.full(op.shape, context.builder.constant(0, op.dtype))
    for index in np.ndindex(op.shape[:-2]):
        matrix, factor = matrices[index], factors[index]
        for i, j in zip(*np.tril_indices(len(matrix)), strict=True):
            residual = _add_products(matrix[i, j], -factor[i, :j], factor[j, :j])
            factor[i, j] = residual.apply(Opcode.SQRT) if i == j else residual * (1 / factor[j, j])
    return factors


def _lower_triangular_solve(context: Context, op: Operation, a: Array, b: Array) -> Array:
    """Reduces every variant to forward substitution: lower @ x = row, for each row of `b`."""
    transposed = (op["transpose_a"] != "NO_TRANSPOSE") == op["left_side"]
    a = a.mT if transposed else a
    solution = b.copy()
    rows = solution.mT if op["left_side"] else solution
    if op["lower"] == transposed:
        a, rows = a[..., ::-1, ::-1], rows[..., ::-1]
    for index in np.ndindex(rows.shape[:-1]):
        lower, x = a[index[:-1]], rows[index]
        for i in range(len(x)):
            residual = _add_products(x[i], -lower[i, :i], x[:i])
            x[i] = residual if op["unit_diagonal"] else residual * (1 / lower[i, i])
    return solution


RULES: dict[str, Rule] = {
    "cholesky": _lower_cholesky,
    "dot_general": _lower_dot_general,
    "triangular_solve": _lower_triangular_solve,
}
