"""`vectorize`: from a function of pytrees to a kernel over flat arrays, and back."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp

from jaxrl import jax_internals
from jaxrl.lanes import keys, primitive
from jaxrl.lanes.kernel import Kernel, report_fallback

if TYPE_CHECKING:
    import numpy as np


def vectorize[Function: Callable[..., object]](
    function: Function,
    *,
    key: str | None = None,
    results_like: Callable[..., object] | None = None,
    sample_arguments: Callable[..., tuple[object, ...]] | None = None,
    limit_gpu_size: bool = False,
) -> Function:
    """The same function, compiled so that under `jax.vmap` it runs as one kernel.

    Arguments and results are pytrees of arrays. As with `jax.jit`, the function is traced once
    for each set of shapes. It equals the plain function, up to rounding, wherever that computes
    only finite values. If it cannot be compiled, plain `vmap` runs and a log line says why.

    Args:
        function: A pure function of one instance, such as one environment's step.
        key: Lets a cached kernel load without tracing. It must change whenever anything that
            the function computes does, or a stale kernel will run. Needs `results_like`.
        results_like: Maps the arguments, cheaply, to a pytree shaped like the results.
        sample_arguments: Returns a batch of typical positional arguments, on which a new GPU
            kernel must agree with the CPU. It is called with a batched `function` on the CPU,
            followed by the shape and dtype of each argument of one instance.
        limit_gpu_size: Whether plain `vmap` replaces a kernel that a GPU is slow to assemble.
    """
    if (key is None) != (results_like is None):
        raise ValueError("vectorize takes key and results_like together, or neither")
    name = getattr(function, "__name__", "The function")

    @functools.wraps(function)
    def vectorized(*args: object, **kwargs: object) -> object:
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, (args, kwargs)))

        def apply(callee: Callable[..., object], *arrays: jax.Array) -> object:
            args, kwargs = jax.tree.unflatten(structure, arrays)
            return callee(*args, **kwargs)

        trace = jax.make_jaxpr(
            functools.partial(apply, results_like or function), return_shape=True
        )
        traced, results = trace(*leaves)
        # Values that the function closed over are constants, unless they are being traced.
        captured = [x for x in traced.consts if jax_internals.is_tracer(x)]

        def call_flat(*arrays: jax.Array) -> list[jax.Array]:
            if key is not None:
                return jax.tree.leaves(apply(function, *arrays))
            remaining = iter(arrays)
            consts = [next(remaining) if jax_internals.is_tracer(x) else x for x in traced.consts]
            values = jax_internals.evaluate_jaxpr(traced.jaxpr, consts, *remaining)
            return list(map(jnp.asarray, values))  # A constant result may be a Python number.

        if traced.effects:
            report_fallback(name, "it has side effects, or uses a named axis")
        if traced.effects or not leaves or not jax.tree.leaves(results):
            outputs = call_flat(*captured, *leaves)
        else:
            cache_key = key and f"{key} {structure}"
            sample_rows = None
            if sample_arguments:
                captured_types, types = jax.eval_shape(lambda: (captured, args))
                sample_rows = functools.partial(
                    _sample_rows, sample_arguments, captured_types, types, results
                )
            options = {
                "key": cache_key,
                "sample_rows": sample_rows,
                "is_size_limited": limit_gpu_size,
            }
            outputs = _call_as_kernel(
                name, call_flat, [*captured, *leaves], jax.tree.leaves(results), **options
            )
        return jax.tree.unflatten(jax.tree.structure(results), outputs)

    return cast(Function, jax.jit(vectorized))


def _sample_rows(
    sample_arguments: Callable[..., tuple[object, ...]],
    captured: Sequence[jax.ShapeDtypeStruct],
    arguments: tuple[object, ...],
    results: object,
    run_kernel: Callable[[list[jax.Array]], list["np.ndarray"]],
) -> list[jax.Array]:
    """Adapts `sample_arguments` to the kernel's flat arrays. Captured tracers are set to 1."""

    def flatten(batch: tuple[object, ...]) -> list[jax.Array]:
        rows = jax.tree.leaves(keys.unwrap(batch))
        types = jax.eval_shape(keys.unwrap, captured)
        return [*(jnp.ones((len(rows[0]), *x.shape), x.dtype) for x in types), *rows]

    def run(*batch: object) -> object:
        types, structure = jax.tree.flatten(results)
        outputs = keys.wrap(run_kernel(flatten(batch)), [x.dtype for x in types])
        return jax.tree.unflatten(structure, outputs)

    return flatten(sample_arguments(run, *arguments))


def _call_as_kernel(
    name: str,
    function: Callable[..., list[jax.Array]],
    arguments: Sequence[jax.Array],
    results: Sequence[jax.ShapeDtypeStruct],
    **options: Any,
) -> list[jax.Array]:
    """Calls `function` as a kernel, with PRNG keys passed as their integer key data."""
    argument_dtypes, result_dtypes = [x.dtype for x in arguments], [x.dtype for x in results]

    def call_with_key_data(*arrays: jax.Array) -> list[jax.Array]:
        return keys.unwrap(function(*keys.wrap(arrays, argument_dtypes)))

    def get_types(arrays: Sequence[jax.Array | jax.ShapeDtypeStruct]) -> list[jax.ShapeDtypeStruct]:
        return [
            jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type)
            for x in jax.eval_shape(keys.unwrap, arrays)
        ]

    kernel = Kernel(name, call_with_key_data, get_types(arguments), get_types(results), **options)
    return keys.wrap(primitive.call(kernel, *keys.unwrap(arguments)), result_dtypes)
