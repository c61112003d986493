"""A CPU convolution and its two gradients, as indirect matrix products without im2col.

The im2col matrix of an image takes many times its memory, and copying it takes longer than
multiplying it. Tables of offsets replace that matrix (Dukhan 2019, arXiv:1907.02129).
"""

import functools
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.lanes.backend import cpu

Shapes = tuple[tuple[int, ...], ...]
_INPUT, _WEIGHTS, _OUTPUT = range(3)
_MAX_TILE_ROWS = 8  # Each takes a register for its address.

# The buffers are A, B, the rows and the columns of A, the rows of C, and C.
_IMAGE = """
  %a = getelementptr [{a} x float], ptr %buffer0, i64 %first
  %b = getelementptr [{b} x float], ptr %buffer1, i64 %first
  %c = getelementptr [{c} x float], ptr %buffer5, i64 %first
  %is.first = icmp eq i64 %first, 0
  %cleared = select i1 %is.first, i64 {first_bytes}, i64 {later_bytes}
  call void @llvm.memset.p0.i64(ptr %c, i8 0, i64 %cleared, i1 false)"""
# Adds a tile of A @ B to C, summing in registers. A line with a # is repeated for each row, and
# $ becomes a prefix that is unique to the tile.
_TILE = """
  br label %$begin
$begin:
  br label %$rows
$rows:
  %$top = phi i64 [{top}, %$begin], [%$bottom, %$store]
  %$row# = add i64 %$top, #
  %$a.entry# = getelementptr i32, ptr %buffer2, i64 %$row#
  %$a.offset# = load i32, ptr %$a.entry#
  %$a.row# = getelementptr float, ptr %a, i32 %$a.offset#
  br label %$sum
$sum:
  %$k = phi i64 [0, %$rows], [%$next, %$sum]
  %$sum# = phi {vector} [zeroinitializer, %$rows], [%$updated#, %$sum]
  %$entry = getelementptr i32, ptr %buffer3, i64 %$k
  %$offset = load i32, ptr %$entry
  %$b.address = getelementptr [{columns} x float], ptr %b, i64 %$k, i64 {b_column}
  %$b = load {vector}, ptr %$b.address, align 4
  %$a.address# = getelementptr float, ptr %$a.row#, i32 %$offset
  %$a# = load <1 x float>, ptr %$a.address#
  %$factor# = shufflevector <1 x float> %$a#, <1 x float> poison, <{width} x i32> zeroinitializer
  %$term# = fmul contract {vector} %$factor#, %$b
  %$updated# = fadd contract {vector} %$sum#, %$term#
  %$next = add i64 %$k, 1
  %$more.terms = icmp ult i64 %$next, {depth}
  br i1 %$more.terms, label %$sum, label %$store
$store:
  %$c.entry# = getelementptr i32, ptr %buffer4, i64 %$row#
  %$c.offset# = load i32, ptr %$c.entry#
  %$c.row# = getelementptr float, ptr %c, i32 %$c.offset#
  %$c.address# = getelementptr float, ptr %$c.row#, i64 {c_column}
  %$old# = load {vector}, ptr %$c.address#, align 4
  %$new# = fadd {vector} %$old#, %$updated#
  store {vector} %$new#, ptr %$c.address#, align 4
  %$bottom = add i64 %$top, {height}
  %$more.rows = icmp ult i64 %$bottom, {bottom}
  br i1 %$more.rows, label %$rows, label %$end
$end:"""


class _Matrix(NamedTuple):
    """Image n has its entry [i, j] at n * step + rows[i] + columns[j] of an array."""

    rows: np.ndarray
    columns: np.ndarray
    step: int

    @classmethod
    def dense(cls, rows: int, columns: int, is_shared: bool = False) -> "_Matrix":
        return cls(
            np.arange(rows) * columns, np.arange(columns), 0 if is_shared else rows * columns
        )


def is_supported(x: jax.Array, weights: jax.Array) -> bool:
    has_static_batch = (
        isinstance(x.shape[0], int) and x.shape[0] > 0
    )  # An export's batch is a symbol.
    return has_static_batch and x.dtype == weights.dtype == jnp.float32


def convolve(x: jax.Array, weights: jax.Array, stride: int) -> jax.Array:
    """`ops.convolution.convolve`, for arrays that pass `is_supported`."""
    output_sizes = ((size - len(weights)) // stride + 1 for size in x.shape[1:3])
    shapes = x.shape, weights.shape, (len(x), *output_sizes, weights.shape[3])
    return _convolve_or_gradient(_OUTPUT, shapes, stride, x, weights)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _convolve_or_gradient(
    operand: int, shapes: Shapes, stride: int, first: jax.Array, second: jax.Array
) -> jax.Array:
    """The gradient of the trilinear `sum(convolve(x, weights) * y)` with respect to `operand`.

    `first` and `second` are the other two of (x, weights, y). The gradient for y is the
    convolution.
    """
    if operand == _INPUT:
        first, second = second, first.reshape(-1, first.shape[3]).T
    symbol, tables = _build_kernel(operand, shapes[_INPUT][1:], shapes[_WEIGHTS], stride)
    result = jax.ShapeDtypeStruct(shapes[operand], jnp.float32)
    call = jax.ffi.ffi_call(symbol, result, vmap_method="sequential")
    return call(jnp.int32(shapes[_INPUT][0]), first, second, *tables)


def _compute_vjp(
    operand: int,
    shapes: Shapes,
    stride: int,
    residuals: tuple[jax.Array, ...],
    cotangent: jax.Array,
) -> tuple[jax.Array, ...]:
    operands = (*residuals[:operand], cotangent, *residuals[operand:])
    others = (n for n in range(3) if n != operand)
    return tuple(
        _convolve_or_gradient(n, shapes, stride, *operands[:n], *operands[n + 1 :]) for n in others
    )


_convolve_or_gradient.defvjp(
    lambda *arguments: (_convolve_or_gradient(*arguments), arguments[3:]), _compute_vjp
)


@functools.cache
def _build_kernel(
    operand: int, image: tuple[int, ...], weights: tuple[int, ...], stride: int
) -> tuple[str, list[np.ndarray]]:
    offsets, kernel = np.arange(math.prod(image)).reshape(image), weights[0]
    corners = offsets[: image[0] - kernel + 1 : stride, : image[1] - kernel + 1 : stride, 0].ravel()
    window, output_channels = offsets[:kernel, :kernel].ravel(), weights[3]
    x, x_transposed = _Matrix(corners, window, offsets.size), _Matrix(window, corners, offsets.size)
    y, w = (
        _Matrix.dense(len(corners), output_channels),
        _Matrix.dense(len(window), output_channels, is_shared=True),
    )
    a, b, c = {_OUTPUT: (x, w, y), _WEIGHTS: (x_transposed, y, w), _INPUT: (y, w, x)}[operand]
    first_bytes = 4 * (c.step or math.prod(weights))
    body = _IMAGE.format(
        a=a.step, b=b.step, c=c.step, first_bytes=first_bytes, later_bytes=4 * c.step
    )
    body += "".join(tile.replace("$", f"tile{n}.") for n, tile in enumerate(_generate_tiles(a, c)))
    code = cpu.get_host().assemble(
        f"{body}\n  br label %advance", input_count=5, output_count=1, rows_per_iteration=1
    )
    return cpu.get_host().register(code), [x.astype(np.int32) for x in (a.rows, a.columns, c.rows)]


def _generate_tiles(a: _Matrix, c: _Matrix) -> Iterator[str]:
    """Yields the IR of each tile: a loop over the rows of a range of columns of C."""
    lanes, rows = cpu.vector_width(), len(c.rows)
    accumulator_count, max_width = (
        (24, 4 * lanes) if lanes == 16 else (12, 2 * lanes)
    )  # Of 32 or 16 registers.
    for column, width in _find_contiguous_runs(c.columns, max_width):
        tile_height = min(_MAX_TILE_ROWS, accumulator_count // math.ceil(width / lanes))
        remainder_start = rows - rows % tile_height
        for top, bottom, height in (
            (0, remainder_start, tile_height),
            (remainder_start, rows, rows - remainder_start),
        ):
            if top < bottom:
                tile = _TILE.format(
                    top=top, bottom=bottom, height=height, width=width, vector=f"<{width} x float>",
                    depth=len(a.columns), columns=len(c.columns),
                    b_column=column, c_column=c.columns[column],
                )  # fmt: skip
                yield _repeat_for_rows(tile, height)


def _find_contiguous_runs(offsets: np.ndarray, max_width: int) -> Iterator[tuple[int, int]]:
    """Yields (start, length) of runs of consecutive offsets. Only power-of-two lengths are fast."""
    start = 0
    while start < len(offsets):
        width = max_width
        while start + width > len(offsets) or (np.diff(offsets[start : start + width]) != 1).any():
            width //= 2
        yield start, width
        start += width


def _repeat_for_rows(text: str, height: int) -> str:
    """Repeats each group of lines with a # as a unit, since the rows of C may overlap."""
    return re.sub(
        r"(.*#.*\n)+", lambda run: "".join(run[0].replace("#", str(n)) for n in range(height)), text
    )
