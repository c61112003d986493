"""The JAX primitive that runs a kernel over the leading axis of its arguments."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive

from jaxrl import jax_internals
from jaxrl.lanes import gpu_checks
from jaxrl.lanes.backend import cpu, cuda
from jaxrl.lanes.backend.codegen import Target
from jaxrl.lanes.frontend import tracing
from jaxrl.lanes.kernel import Kernel, report_fallback

lanes_p = Primitive("lanes")
lanes_p.multiple_results = True


def call(kernel: Kernel, *arguments: jax.Array) -> list[jax.Array]:
    """`kernel.function(*arguments)`, as a batch of one row that `vmap` can then extend."""
    return [x[0] for x in lanes_p.bind(*(x[None] for x in arguments), kernel=kernel)]


@lanes_p.def_impl
def _run_eagerly(*arguments: jax.Array, kernel: Kernel) -> list[jax.Array]:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(lanes_p.bind, kernel=kernel))(*arguments)


@lanes_p.def_abstract_eval
def _infer_result_types(
    *arguments: jax.core.ShapedArray, kernel: Kernel
) -> list[jax.core.ShapedArray]:
    row_count = arguments[0].shape[0]
    return [
        jax.core.ShapedArray((row_count, *x.shape), x.dtype, x.weak_type) for x in kernel.results
    ]


def _merge_batch_axis(arguments: Sequence[jax.Array], *, kernel: Kernel) -> list[jax.Array]:
    """Flattens the batch axis into the row axis, so that nested vmaps still make one call."""
    size, row_count = arguments[0].shape[:2]
    flattened = (x.reshape(size * row_count, *x.shape[2:]) for x in arguments)
    results = lanes_p.bind(*flattened, kernel=kernel)
    return [x.reshape(size, row_count, *x.shape[1:]) for x in results]


def _differentiate(
    arguments: list[jax.Array], tangents: list[jax.Array], *, kernel: Kernel
) -> tuple[list[jax.Array], list[jax.Array]]:
    """The JVP rule, which differentiates the original function under `vmap`."""
    return jax.jvp(jax.vmap(kernel.function), arguments, tangents)


def _launch(target: Target, arguments: Sequence[jax.Array], kernel: Kernel) -> Sequence[jax.Array]:
    row_count = len(arguments[0])
    code = kernel.get_code(target) if row_count else None
    if code is None:
        return _run_fallback(arguments, kernel)
    return target.launch(
        code, [jnp.int32(row_count), *arguments], kernel.get_result_types(row_count)
    )


def _run_fallback(arguments: Sequence[jax.Array], kernel: Kernel) -> Sequence[jax.Array]:
    if len(arguments[0]) == 1:  # Without vmap, branches stay branches.
        return [x[None] for x in kernel.function(*(x[0] for x in arguments))]
    return jax.vmap(kernel.function)(*arguments)


def _lower_for_cpu(*arguments: jax.Array, kernel: Kernel) -> Sequence[jax.Array]:
    return _launch(cpu.get_host(), arguments, kernel)


def _lower_for_cuda(*arguments: jax.Array, kernel: Kernel) -> Sequence[jax.Array]:
    gpu_checks.check_kernel(kernel, target := cuda.get_target())
    return _launch(target, arguments, kernel)


def _lower_fallback(*arguments: jax.Array, kernel: Kernel) -> Sequence[jax.Array]:
    if not tracing.is_inside_kernel.get():
        report_fallback(kernel.name, "lanes compiles for CPUs and NVIDIA GPUs only")
    return _run_fallback(arguments, kernel)


jax_internals.register_jvp(lanes_p, _differentiate)
jax_internals.register_batching(lanes_p, _merge_batch_axis)
jax_internals.register_lowering(lanes_p, _lower_for_cpu, "cpu")
jax_internals.register_lowering(lanes_p, _lower_for_cuda, "cuda")
jax_internals.register_lowering(lanes_p, _lower_fallback)
