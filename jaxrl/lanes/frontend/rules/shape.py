"""Operations that create or rearrange entries. They cost nothing at run time."""

from collections.abc import Sequence

import numpy as np

from jaxrl import jax_internals
from jaxrl.lanes.frontend.rules.base import Array, Context, Rule, make_constants
from jaxrl.lanes.frontend.stablehlo import Operation


def _lower_iota(context: Context, op: Operation) -> Array:
    return make_constants(context, np.indices(op.shape)[op["iota_dimension"]], op.dtype)


def _lower_broadcast_in_dim(context: Context, op: Operation, x: Array) -> Array:
    axes = op["broadcast_dimensions"]
    sizes = dict(zip(axes, x.shape, strict=True))
    aligned_shape = [sizes.get(axis, 1) for axis in range(len(op.shape))]
    in_order = x.transpose(sorted(range(x.ndim), key=axes.__getitem__))
    return np.broadcast_to(in_order.reshape(aligned_shape), op.shape)


def _lower_slice(context: Context, op: Operation, x: Array) -> Array:
    return x[tuple(map(slice, op["start_indices"], op["limit_indices"], op["strides"]))]


def pad(
    x: Array, fill: Array, before: Sequence[int], after: Sequence[int], between: Sequence[int]
) -> Array:
    """Puts `fill` around and between the entries along each axis. A negative margin crops."""
    for axis, (low, high, gap) in enumerate(zip(before, after, between, strict=True)):
        x = np.moveaxis(x, axis, 0)
        padded = np.full((low + len(x) + gap * max(len(x) - 1, 0) + high, *x.shape[1:]), fill)
        positions = low + np.arange(len(x)) * (gap + 1)
        kept = (positions >= 0) & (positions < len(padded))
        padded[positions[kept]] = x[kept]
        x = np.moveaxis(padded, 0, axis)
    return x


def _lower_pad(context: Context, op: Operation, x: Array, fill: Array) -> Array:
    return pad(x, fill, op["edge_padding_low"], op["edge_padding_high"], op["interior_padding"])


RULES: dict[str, Rule] = {
    jax_internals.ALLOCATE_BUFFER_OP: lambda context, op: make_constants(
        context, np.zeros(op.shape), op.dtype
    ),
    "broadcast_in_dim": _lower_broadcast_in_dim,
    "concatenate": lambda context, op, *arrays: np.concatenate(arrays, op["dimension"]),
    "constant": lambda context, op: make_constants(context, op["value"], op.dtype),
    "iota": _lower_iota,
    "optimization_barrier": lambda context, op, *arrays: list(arrays),
    "pad": _lower_pad,
    "reshape": lambda context, op, x: x.reshape(op.shape),
    "reverse": lambda context, op, x: np.flip(x, op["dimensions"]),
    jax_internals.SHARDING_CONSTRAINT_OP: lambda context, op, x: x,
    "slice": _lower_slice,
    "transpose": lambda context, op, x: x.transpose(op["permutation"]),
}
