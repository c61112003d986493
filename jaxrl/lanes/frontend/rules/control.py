"""Calls, loops and branches."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxrl.lanes.frontend.rules.base import Array, Context, Rule
from jaxrl.lanes.frontend.stablehlo import Operation, Region
from jaxrl.lanes.ir.program import Scalar


def _flatten(arrays: Sequence[Array]) -> list[Scalar]:
    return [scalar for x in arrays for scalar in x.flat]


def _unflatten(op: Operation, scalars: list[Scalar]) -> list[Array]:
    remaining = iter(scalars)
    return [
        np.array(list(itertools.islice(remaining, math.prod(shape))), object).reshape(shape)
        for shape, _ in op.result_types
    ]


def _lower_while(context: Context, op: Operation, *initial: Array) -> list[Array]:
    test, body = op.regions

    def run(region: Region, scalars: list[Scalar]) -> list[Scalar]:
        return _flatten(context.run(region, _unflatten(op, scalars)))

    # A wrong estimate expands the body again, for each level of nesting. A constant among computed
    # values is often a structural zero that stays one. A wholly constant array is usually an
    # accumulator or a placeholder for a result.
    likely_to_change: list[bool] = []
    for x, argument, result in zip(initial, body.arguments, body.results, strict=True):
        is_computed = [scalar.value is None for scalar in x.flat]
        if argument == result:
            likely_to_change += [False] * x.size
        else:
            likely_to_change += is_computed if any(is_computed) else [True] * x.size
    final = context.builder.loop(
        lambda scalars: run(test, scalars)[0],
        functools.partial(run, body),
        _flatten(initial),
        {index for index, likely in enumerate(likely_to_change) if likely},
    )
    return _unflatten(op, final)


def _lower_case(context: Context, op: Operation, index: Array) -> list[Array]:
    """An index that is out of range picks the last branch."""

    def run(region: Region) -> list[Scalar]:
        return _flatten(context.run(region, []))

    branch_index, last = index.item(), len(op.regions) - 1
    conditions = [branch_index.equals(k) for k in range(last)]
    conditions.append((branch_index < 0) | (branch_index >= last))
    results = None
    for condition, region in zip(conditions, op.regions, strict=True):
        if condition.value is None:
            results = context.builder.branch(condition, functools.partial(run, region), results)
        elif condition.value:
            results = run(region)
    return _unflatten(op, results or [])


RULES: dict[str, Rule] = {
    "case": _lower_case,
    "func.call": lambda context, op, *arguments: context.run(op.regions[0], arguments),
    "while": _lower_while,
}
