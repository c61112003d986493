"""The product of a matrix of bytes that are mostly zero, such as MinAtar's grids, with weights.

XLA multiplies every zero. This kernel finds nonzero cells 64 at a time, and sums their weight rows.
"""

import functools

import jax
import jax.numpy as jnp

from jaxrl.lanes.backend import cpu

_BLOCK_SIZE = 64
_MAX_WIDTH = 2048  # A row of weights is one LLVM vector.

# For each cell of row %first that is not zero: buffer2[target] += cell * buffer1[source].
_ROW = """
{clear}
  %cells = getelementptr [{columns} x i8], ptr %buffer0, i64 %first
  br label %block
block:
  %start = phi i64 [0, %vector], [%end, %block.done]
  %at = call i64 @llvm.umin.i64(i64 %start, i64 {last_block})  ; It overlaps the one before.
  %bytes.address = getelementptr i8, ptr %cells, i64 %at
  %bytes = load <{block} x i8>, ptr %bytes.address, align 1
  %flags = icmp ne <{block} x i8> %bytes, zeroinitializer
  %bits = bitcast <{block} x i1> %flags to i64
  %overlap = sub i64 %start, %at
  %found = lshr i64 %bits, %overlap
  br label %search
search:
  %left = phi i64 [%found, %block], [%rest, %cell]
  %any = icmp ne i64 %left, 0
  br i1 %any, label %cell, label %block.done
cell:
  %offset = call i64 @llvm.cttz.i64(i64 %left, i1 true)
  %column = add i64 %start, %offset
  %byte.address = getelementptr i8, ptr %cells, i64 %column
  %byte = load i8, ptr %byte.address
  %factor = uitofp i8 %byte to float
  %factor.vector = insertelement {row} poison, float %factor, i32 0
  %factors = shufflevector {row} %factor.vector, {row} poison, <{width} x i32> zeroinitializer
  %from = getelementptr [{width} x float], ptr %buffer1, i64 {source}
  %to = getelementptr [{width} x float], ptr %buffer2, i64 {target}
  %term = load {row}, ptr %from, align 4
  %sum = load {row}, ptr %to, align 4
  %scaled = fmul contract {row} %factors, %term
  %updated = fadd contract {row} %sum, %scaled
  store {row} %updated, ptr %to, align 4
  %lower = sub i64 %left, 1
  %rest = and i64 %left, %lower
  br label %search
block.done:
  %end = add i64 %start, {block}
  %more.blocks = icmp ult i64 %end, {columns}
  br i1 %more.blocks, label %block, label %advance
"""
_CLEAR_ROW = """
  %output.row = getelementptr [{width} x float], ptr %buffer2, i64 %first
  store <{width} x float> zeroinitializer, ptr %output.row, align 4"""
_CLEAR_ALL_AT_FIRST = """
  %is.first = icmp eq i64 %first, 0
  %cleared = select i1 %is.first, i64 {bytes}, i64 0
  call void @llvm.memset.p0.i64(ptr %buffer2, i8 0, i64 %cleared, i1 false)"""


def is_supported(cells: jax.Array, weights: jax.Array) -> bool:
    (rows, columns), width = cells.shape, weights.shape[1]
    return (
        weights.dtype == jnp.float32 and rows > 0 and columns >= _BLOCK_SIZE and width <= _MAX_WIDTH
    )


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(cells: jax.Array, other: jax.Array, transposed: bool = False) -> jax.Array:
    """`cells @ other`, or `cells.T @ other` if `transposed`, on a CPU.

    `cells` is uint8 [rows, columns], `other` is float32 [columns or rows, width], and they must
    pass `is_supported`. The gradient is with respect to `other` only.
    """
    (rows, columns), width = cells.shape, other.shape[1]
    symbol = _build_kernel(columns, width, transposed)
    result = jax.ShapeDtypeStruct((columns if transposed else rows, width), jnp.float32)
    return jax.ffi.ffi_call(symbol, result, vmap_method="sequential")(jnp.int32(rows), cells, other)


matmul.defvjp(
    lambda cells, other, transposed: (matmul(cells, other, transposed), cells),
    lambda transposed, cells, cotangent: (None, matmul(cells, cotangent, not transposed)),
)


@functools.cache
def _build_kernel(columns: int, width: int, transposed: bool) -> str:
    source, target = ("%first", "%column") if transposed else ("%column", "%first")
    clear = _CLEAR_ALL_AT_FIRST if transposed else _CLEAR_ROW
    body = _ROW.format(
        columns=columns, width=width, row=f"<{width} x float>", source=source, target=target,
        block=_BLOCK_SIZE, last_block=columns - _BLOCK_SIZE,
        clear=clear.format(width=width, bytes=4 * columns * width),
    )  # fmt: skip
    return cpu.get_host().register(
        cpu.get_host().assemble(body, input_count=2, output_count=1, rows_per_iteration=1)
    )
