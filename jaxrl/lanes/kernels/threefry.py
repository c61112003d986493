"""JAX's default random number generator as one CPU kernel, with identical bits.

On a CPU, JAX lowers each `split`, `fold_in` and sample to a loop of its own, and XLA compiles
about ten functions for each loop. That would be half of a training run's time in XLA's compiler.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.extend.core import primitives

from jaxrl.lanes.backend import cpu
from jaxrl.lanes.frontend import jaxprs

_IMPLEMENTATION = "threefry2x32"
_MAX_HASH_COUNT = 2**30  # The kernel's indices are int32.
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)

# Entry i of buffer3 is the hash of a counter under key k = i / hashes_per_key of buffer0. The
# counter is buffer1[k * stride] + i % hashes_per_key. buffer2 holds hashes_per_key and stride.
_BODY = """
  %layout = load <2 x i32>, ptr %buffer2, align 4
  %per.key = shufflevector <2 x i32> %layout, <2 x i32> poison, {words} zeroinitializer
  %stride = shufflevector <2 x i32> %layout, <2 x i32> poison, {words} splat (i32 1)
  %first.narrow = trunc i64 %first to i32
  %last = sub i32 %rows.narrow, 1
  %bounds.half = insertelement <2 x i32> poison, i32 %first.narrow, i32 0
  %bounds = insertelement <2 x i32> %bounds.half, i32 %last, i32 1
  %firsts = shufflevector <2 x i32> %bounds, <2 x i32> poison, {words} zeroinitializer
  %lasts = shufflevector <2 x i32> %bounds, <2 x i32> poison, {words} splat (i32 1)
  %unclamped = add {words} %firsts, <{lane_indices}>
  %index = call {words} @llvm.umin({words} %unclamped, {words} %lasts)
  %key.index = udiv {words} %index, %per.key
  %remainder = urem {words} %index, %per.key
  %offset.index = mul {words} %key.index, %stride
  %k0.address = getelementptr [2 x i32], ptr %buffer0, {words} %key.index, i32 0
  %k1.address = getelementptr [2 x i32], ptr %buffer0, {words} %key.index, i32 1
  %offset.address = getelementptr i32, ptr %buffer1, {words} %offset.index
  %k0 = call {words} @llvm.masked.gather({pointers} %k0.address, {mask}, {words} poison)
  %k1 = call {words} @llvm.masked.gather({pointers} %k1.address, {mask}, {words} poison)
  %offset = call {words} @llvm.masked.gather({pointers} %offset.address, {mask}, {words} poison)
  %parity = xor {words} %k0, %k1
  %k2 = xor {words} %parity, splat (i32 u0x1BD11BDA)
  %counter = add {words} %offset, %remainder
  %x0 = add {words} zeroinitializer, %k0
  %y0 = add {words} %counter, %k1
{rounds}
  %x.address = getelementptr [2 x i32], ptr %buffer3, {words} %index, i32 0
  %y.address = getelementptr [2 x i32], ptr %buffer3, {words} %index, i32 1
  call void @llvm.masked.scatter({words} %x25, {pointers} %x.address, {mask})
  call void @llvm.masked.scatter({words} %y25, {pointers} %y.address, {mask})
  br label %advance
"""
# Each step takes the state from (%x{i}, %y{i}) to (%x{j}, %y{j}).
_ROUND = """
  %x{j} = add {words} %x{i}, %y{i}
  %rotated{j} = call {words} @llvm.fshl({words} %y{i}, {words} %y{i}, {words} splat (i32 {bits}))
  %y{j} = xor {words} %x{j}, %rotated{j}"""
_KEY_INJECTION = """
  %x{j} = add {words} %x{i}, %k{x_key}
  %keyed{j} = add {words} %y{i}, %k{y_key}
  %y{j} = add {words} %keyed{j}, splat (i32 {count})"""


def rewrite_equation(equation: core.JaxprEqn) -> core.JaxprEqn:
    """Substitutes the kernel for a `split`, `fold_in` or 32-bit sample with Threefry keys."""
    if (function := _FUNCTIONS.get(equation.primitive)) is None:
        return equation
    keys: Any = equation.invars[0].aval
    result: Any = equation.outvars[0].aval
    is_supported = (
        keys.dtype == jax.random.key_dtype(_IMPLEMENTATION)
        and jax.config.values["jax_threefry_partitionable"]
        and equation.params.get("bit_width", 32) == 32
        and 0 < result.size <= _MAX_HASH_COUNT
    )
    if not is_supported:
        return equation
    return jaxprs.substitute(equation, functools.partial(function, **equation.params))


def _fold_in(keys: jax.Array, data: jax.Array) -> list[jax.Array]:
    shape = jnp.broadcast_shapes(keys.shape, data.shape)
    words = jnp.broadcast_to(jax.random.key_data(keys), (*shape, 2))
    hashes = _hash_counters(words, (), jnp.broadcast_to(data.astype(jnp.uint32), shape))
    return [jax.random.wrap_key_data(hashes, impl=_IMPLEMENTATION)]


def _split(keys: jax.Array, shape: tuple[int, ...]) -> list[jax.Array]:
    hashes = _hash_counters(jax.random.key_data(keys), shape)
    return [jax.random.wrap_key_data(hashes, impl=_IMPLEMENTATION)]


def _sample_bits(keys: jax.Array, shape: tuple[int, ...], bit_width: int) -> list[jax.Array]:
    hashes = _hash_counters(jax.random.key_data(keys), shape)
    return [hashes[..., 0] ^ hashes[..., 1]]


_FUNCTIONS: dict[core.Primitive, Callable[..., list[jax.Array]]] = {
    primitives.random_bits_p: _sample_bits,
    primitives.random_fold_in_p: _fold_in,
    primitives.random_split_p: _split,
}


def _hash_counters(
    words: jax.Array, shape: tuple[int, ...], offsets: jax.Array | None = None
) -> jax.Array:
    """Keys [..., 2] to hashes [..., *shape, 2]. Each key counts up from its offset, or from 0."""
    result = jax.ShapeDtypeStruct((*words.shape[:-1], *shape, 2), jnp.uint32)
    layout = np.array([math.prod(shape), offsets is not None], np.int32)
    call = jax.ffi.ffi_call(_build_kernel(), result)
    hash_count = np.int32(result.size // 2)
    return call(hash_count, words, np.uint32(0) if offsets is None else offsets, layout)


@functools.cache
def _build_kernel() -> str:
    """Compiles and registers the kernel, and returns its symbol."""
    host = cpu.get_host()
    words = f"<{host.width} x i32>"
    rounds: list[str] = []

    def add_step(template: str, **fields: int) -> None:
        rounds.append(template.format(words=words, i=len(rounds), j=len(rounds) + 1, **fields))

    for count in range(1, 6):
        for bits in _ROTATIONS[(count - 1) % 2]:
            add_step(_ROUND, bits=bits)
        add_step(_KEY_INJECTION, x_key=count % 3, y_key=(count + 1) % 3, count=count)
    body = _BODY.format(
        words=words,
        pointers=f"<{host.width} x ptr> align 4",
        mask=f"<{host.width} x i1> splat (i1 1)",
        lane_indices=", ".join(f"i32 {lane}" for lane in range(host.width)),
        rounds="".join(rounds),
    )
    return host.register(
        host.assemble(body, input_count=3, output_count=1, rows_per_iteration=host.width)
    )
