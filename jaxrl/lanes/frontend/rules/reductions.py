"""Reductions and sorting, whose combiner or comparator is a region."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxrl.lanes.frontend.rules.base import (
    Array,
    Context,
    Rule,
    list_other_axes,
    run_elementwise,
    select,
)
from jaxrl.lanes.frontend.rules.shape import pad
from jaxrl.lanes.frontend.stablehlo import Operation


def _accumulate(
    context: Context, op: Operation, initial: Sequence[Array], slices: Iterable[Sequence[Array]]
) -> list[Array]:
    totals = [np.broadcast_to(x, op.shape) for x in initial]
    for operand_slice in slices:
        totals = run_elementwise(context, op.regions[0], [*totals, *operand_slice])
    return totals


def _lower_reduce(context: Context, op: Operation, *operands: Array) -> list[Array]:
    arrays, initial = operands[: len(op.results)], operands[len(op.results) :]
    axes = op["dimensions"]
    reduced_size = math.prod(arrays[0].shape[axis] for axis in axes)
    stacks = [
        x.transpose([*axes, *list_other_axes(x, *axes)]).reshape(reduced_size, *op.shape)
        for x in arrays
    ]
    return _accumulate(
        context, op, initial, ([x[k, ...] for x in stacks] for k in range(reduced_size))
    )


def _lower_reduce_window(context: Context, op: Operation, *operands: Array) -> list[Array]:
    arrays, initial = operands[: len(op.results)], operands[len(op.results) :]
    ones = (1,) * len(op.shape)
    strides = op.attributes.get("window_strides", ones)
    spacing = op.attributes.get("window_dilations", ones)
    gaps = [dilation - 1 for dilation in op.attributes.get("base_dilations", ones)]
    before, after = op.attributes.get("padding", np.zeros((len(ones), 2), int)).T
    padded = [pad(x, fill, before, after, gaps) for x, fill in zip(arrays, initial, strict=True)]

    def slice_windows(offsets: tuple[int, ...]) -> list[Array]:
        """The entry at these offsets of every window."""
        axes = zip(offsets, spacing, strides, op.shape, strict=True)
        positions = np.ix_(
            *(offset * step + stride * np.arange(n) for offset, step, stride, n in axes)
        )
        return [x[(*positions, ...)] for x in padded]

    return _accumulate(
        context, op, initial, map(slice_windows, np.ndindex(op["window_dimensions"]))
    )


def _lower_sort(context: Context, op: Operation, *arrays: Array) -> list[Array]:
    """Odd-even transposition sort: it only swaps neighbours, so it is stable."""
    rows = [np.moveaxis(x, op["dimension"], 0).copy() for x in arrays]
    length = len(rows[0])
    for sweep in range(length):
        left, right = slice(sweep % 2, length - 1, 2), slice(sweep % 2 + 1, length, 2)
        (swap,) = run_elementwise(
            context, op.regions[0], [x[side] for x in rows for side in (right, left)]
        )
        for x in rows:
            x[left], x[right] = select(swap, x[right], x[left]), select(swap, x[left], x[right])
    return [np.moveaxis(x, 0, op["dimension"]) for x in rows]


RULES: dict[str, Rule] = {
    "reduce": _lower_reduce,
    "reduce_window": _lower_reduce_window,
    "sort": _lower_sort,
}
