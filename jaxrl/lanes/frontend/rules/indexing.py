"""Reads and writes at computed positions.

A lane has no addressable memory. A constant index is resolved at compile time; any other
index becomes a chain of selects over the positions that it could take.
"""

import itertools
from collections.abc import Iterator, Sequence
from types import EllipsisType

import numpy as np

from jaxrl.lanes.frontend.rules.base import (
    Array,
    Context,
    Rule,
    list_other_axes,
    run_elementwise,
    select,
)
from jaxrl.lanes.frontend.stablehlo import Operation
from jaxrl.lanes.ir import elementary_functions
from jaxrl.lanes.ir.program import BOOL, INT32, Scalar

Start = Scalar | int


def _enumerate_windows(
    context: Context, starts: Sequence[Start], sizes: Sequence[int], array: Array, clamp: bool
) -> Iterator[tuple[Scalar, tuple[slice | EllipsisType, ...]]]:
    """Yields (condition, index) for each position that the window can have in `array`.

    An out-of-bounds window is moved inside if `clamp` is set, and is otherwise dropped.
    """
    always = context.builder.constant(True, BOOL)
    choices = []
    for start, size, length in zip(starts, sizes, array.shape, strict=True):
        last = length - size
        if isinstance(start, Scalar) and start.value is None:
            start = start.convert(INT32) if start.dtype.itemsize < 4 else start
            start = elementary_functions.clamp(0, start, last) if clamp else start
            positions = [(start.equals(position), position) for position in range(last + 1)]
        else:
            position = int(start.value) if isinstance(start, Scalar) else start
            position = min(max(position, 0), last) if clamp else position
            positions = [(always, position)] if 0 <= position <= last else []
        choices.append(
            [(is_selected, slice(position, position + size)) for is_selected, position in positions]
        )
    for choice in itertools.product(*choices):
        condition = always
        for is_selected, _ in choice:
            condition = condition if is_selected is always else condition & is_selected
        yield condition, (*(span for _, span in choice), ...)


def _read_window(
    context: Context, x: Array, starts: Sequence[Start], sizes: Sequence[int]
) -> Array:
    (_, first), *others = _enumerate_windows(context, starts, sizes, x, clamp=True)
    result = x[first]
    for is_selected, window in others:
        result = select(is_selected, x[window], result)
    return result


def _lower_dynamic_slice(context: Context, op: Operation, x: Array, *starts: Array) -> Array:
    return _read_window(context, x, [start.item() for start in starts], op["slice_sizes"])


def _lower_dynamic_update_slice(
    context: Context, op: Operation, x: Array, update: Array, *starts: Array
) -> Array:
    result = x.copy()
    indices = [start.item() for start in starts]
    for is_selected, window in _enumerate_windows(context, indices, update.shape, x, clamp=True):
        result[window] = select(is_selected, update, result[window])
    return result


def _enumerate_starts(
    indices: Array, vector_axis: int, rank: int, indexed: list[int], batched: dict[int, int]
) -> Iterator[tuple[tuple[int | EllipsisType, ...], list[Start]]]:
    """Yields the position of each index vector of a gather or scatter, and its window's start.

    The vector's entries index the operand axes `indexed`. `batched` maps each batching axis of the
    operand to the matching axis of `indices`.
    """
    vectors = (
        indices[..., None] if vector_axis == indices.ndim else np.moveaxis(indices, vector_axis, -1)
    )
    for position in np.ndindex(vectors.shape[:-1]):
        starts: dict[int, Start] = dict(zip(indexed, vectors[position], strict=True))
        starts |= {
            axis: position[indices_axis - (indices_axis > vector_axis)]
            for axis, indices_axis in batched.items()
        }
        yield (*position, ...), [starts.get(axis, 0) for axis in range(rank)]


def _move_window_axes_last(x: Array, window_axes: list[int]) -> Array:
    """A view with the axes that count windows first and the axes within a window last."""
    return x.transpose([*list_other_axes(x, *window_axes), *window_axes])


def _lower_gather(context: Context, op: Operation, x: Array, indices: Array) -> Array:
    axes = op["dimension_numbers"]
    batched = dict(zip(axes.operand_batching_dims, axes.start_indices_batching_dims, strict=True))
    result = np.empty(op.shape, object)
    windows = _move_window_axes_last(result, axes.offset_dims)
    for position, starts in _enumerate_starts(
        indices, axes.index_vector_dim, x.ndim, axes.start_index_map, batched
    ):
        window = windows[position]
        window[...] = _read_window(context, x, starts, op["slice_sizes"]).reshape(window.shape)
    return result


def _lower_scatter(context: Context, op: Operation, *operands: Array) -> list[Array]:
    count = len(op.results)
    results = [x.copy() for x in operands[:count]]
    indices, target = operands[count], results[0]
    axes = op["scatter_dimension_numbers"]
    batched = dict(zip(axes.input_batching_dims, axes.scatter_indices_batching_dims, strict=True))
    updates = [_move_window_axes_last(x, axes.update_window_dims) for x in operands[count + 1 :]]
    window_axes = list_other_axes(target, *axes.inserted_window_dims, *batched)
    lengths = [operands[-1].shape[axis] for axis in axes.update_window_dims]
    sizes = [
        dict(zip(window_axes, lengths, strict=True)).get(axis, 1) for axis in range(target.ndim)
    ]
    indexed = axes.scattered_dims_to_operand_dims
    for position, starts in _enumerate_starts(
        indices, axes.index_vector_dim, target.ndim, indexed, batched
    ):
        new = [x[position].reshape(sizes) for x in updates]
        for is_selected, window in _enumerate_windows(context, starts, sizes, target, clamp=False):
            combined = run_elementwise(context, op.regions[0], [x[window] for x in results] + new)
            for x, value in zip(results, combined, strict=True):
                x[window] = select(is_selected, value, x[window])
    return results


RULES: dict[str, Rule] = {
    "dynamic_slice": _lower_dynamic_slice,
    "dynamic_update_slice": _lower_dynamic_update_slice,
    "gather": _lower_gather,
    "scatter": _lower_scatter,
}
