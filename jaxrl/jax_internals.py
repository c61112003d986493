"""The private, experimental and undocumented names of JAX and XLA that this package depends on.

tests/test_jax_internals.py tests each one. Run it before raising the upper bound on JAX. Private
and experimental modules are imported on use, so that losing one disables only its own feature.
"""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir
from jax.tree_util import PyTreeDef

# Primitives and jaxprs.

# XLA writes the results of these primitives to memory. It may fuse any other result away.
MATERIALIZED_PRIMITIVES = "dot_general", "conv_general_dilated", "scan"
# Operations outside the StableHLO specification that JAX's lowering emits.
ALLOCATE_BUFFER_OP = "AllocateBuffer"
SHARDING_CONSTRAINT_OP = "sdy.sharding_constraint"


def register_lowering(
    primitive: core.Primitive, function: Callable[..., Any], platform: str | None = None
) -> None:
    """Lowers `primitive` by tracing `function`, on `platform` or by default."""
    mlir.register_lowering(primitive, mlir.lower_fun(function), platform)


def register_jvp(primitive: core.Primitive, rule: Callable[..., Any]) -> None:
    """`rule(primals, tangents, **params)` receives arrays in place of symbolic zeros."""

    def apply_rule(primals: Sequence[jax.Array], tangents: Sequence[Any], **params: Any) -> Any:
        return rule(list(primals), list(map(ad.instantiate_zeros, tangents)), **params)

    ad.primitive_jvps[primitive] = apply_rule


def register_batching(primitive: core.Primitive, rule: Callable[..., list[jax.Array]]) -> None:
    """`rule(arguments, **params)` takes and returns arrays that all have batch axis 0."""

    def apply_rule(
        arguments: Sequence[jax.Array], axes: Sequence[int | None], **params: Any
    ) -> tuple[list[jax.Array], list[int]]:
        pairs = list(zip(arguments, axes, strict=True))
        size = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = rule([batching.bdim_at_front(x, axis, size) for x, axis in pairs], **params)
        return results, [0] * len(results)

    batching.primitive_batchers[primitive] = apply_rule


def is_tracer(value: object) -> bool:
    return isinstance(value, jax.core.Tracer)


def evaluate_jaxpr(jaxpr: core.Jaxpr, constants: Sequence[Any], *arguments: Any) -> list[Any]:
    return jax.core.eval_jaxpr(jaxpr, constants, *arguments)


def eliminate_dead_code(
    jaxpr: core.Jaxpr, is_output_used: Sequence[bool]
) -> tuple[core.Jaxpr, list[bool]]:
    """Returns the pruned jaxpr, and whether it uses each input of `jaxpr`."""
    from jax.interpreters.partial_eval import dce_jaxpr

    return dce_jaxpr(jaxpr, is_output_used)


def remove_unrolling(equation: core.JaxprEqn) -> core.JaxprEqn:
    """Sets a scan's `unroll` to 1. Returns any other equation as it is."""
    if equation.params.get("unroll", 1) == 1:
        return equation
    return equation.replace(params=equation.params | {"unroll": 1})


def list_allocated_results(equation: core.JaxprEqn) -> list[Any]:
    """The abstract values of the results, except a scan's carry, which may be updated in place."""
    results: list[Any] = [variable.aval for variable in equation.outvars]
    if equation.primitive.name != "scan":
        return results
    # A stacked output has one more axis than the body's result. A carry has the same shape.
    pairs = zip(results, equation.params["jaxpr"].outvars, strict=True)
    return [result for result, variable in pairs if result.shape != variable.aval.shape]


# Lowering and compilation.


def lower_without_library_calls(traced: jax.stages.Traced) -> ir.Module:
    """Lowers for a TPU, where JAX emits StableHLO in place of LAPACK or cuSOLVER calls."""
    return traced.lower(lowering_platforms=("tpu",)).compiler_ir()


def list_used_arguments(lowered: jax.stages.Lowered) -> list[str]:
    """The MLIR locations, which hold the names, of the arguments that were not pruned."""
    module: Any = lowered.compiler_ir()
    main: Any = ir.SymbolTable(module.operation)["main"]
    return [str(argument.location) for argument in main.arguments]


def has_python_callback(stablehlo_text: str) -> bool:
    return "python_cpu_callback" in stablehlo_text


def get_cpu_compiler_options(device_count: int) -> dict[str, Any]:
    options: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}  # Capped by the hardware.
    if device_count > 1:  # Each core runs a device, so intra-op parallelism only adds waiting.
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def has_device_count_flag() -> bool:
    """Whether `$XLA_FLAGS` sets the number of CPU devices."""
    return "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")


def get_jaxlib_version() -> str:
    return jax.lib.__version__


def make_ptx_call(
    results: Sequence[jax.ShapeDtypeStruct], attributes: Mapping[str, str]
) -> Callable[..., Sequence[jax.Array]]:
    """A custom call that launches a PTX kernel. The values of `attributes` are MLIR literals."""
    config = ", ".join(f"{name} = {value}" for name, value in attributes.items())
    return jax.ffi.ffi_call(
        "__gpu$xla.gpu.ptx",
        results,
        custom_call_api_version=2,
        legacy_backend_config=f"{{{config}}}",
    )


# Executables and the persistent cache.


def serialize_executable(compiled: jax.stages.Compiled) -> bytes:
    """Raises `NotImplementedError` if JAX is set to pass constants as arguments."""
    from jax.experimental.serialize_executable import serialize

    return serialize(compiled)[0]


def load_cpu_executable(
    serialized: bytes, in_tree: PyTreeDef, out_tree: PyTreeDef, devices: Sequence[jax.Device]
) -> jax.stages.Compiled:
    from jax.experimental.serialize_executable import deserialize_and_load

    if b"lapack" in serialized:  # JAX links LAPACK only when it lowers a call to it.
        jax.jit(jnp.linalg.eigh).lower(jax.ShapeDtypeStruct((2, 2), jnp.float32))
    return deserialize_and_load(serialized, in_tree, out_tree, "cpu", devices)


def reset_compilation_cache() -> None:
    """Makes JAX read the persistent cache's options again."""
    from jax.experimental.compilation_cache import compilation_cache

    compilation_cache.reset_cache()


def parse_corrupt_entry_warning(message: str) -> str | None:
    """If `message` reports an unreadable cache entry, returns a glob pattern that matches it."""
    match = re.match(r"Error reading persistent compilation cache entry for '(\w+)'", message)
    return f"{match[1]}-*" if match else None  # The warning names the program, but not its hash.


# Run time.


def all_gather_across_processes(array: np.ndarray) -> np.ndarray:
    """Stacks every process's `array` as [processes, *array.shape]."""
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(array)


def is_collective_error(error: Exception) -> bool:
    """Whether `error` comes from one of XLA's libraries for collectives between processes."""
    return any(library in str(error) for library in ("Gloo", "gloo", "NCCL"))


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


def get_callback_logger() -> logging.Logger:
    """The logger to which JAX writes the traceback of an exception in a host callback."""
    return logging.getLogger("jax._src.callback")


def find_callback_error(error: Exception, error_type: type[Exception]) -> str | None:
    """The message of the `error_type` in a host callback that caused `error`, if one did.

    XLA reports that exception only as text, at the end of a traceback.
    """
    match = re.search(rf"^{error_type.__name__}: (.*)", str(error), re.MULTILINE)
    return match[1] if match else None


def clear_runtime_tokens() -> None:
    """Drops the effect tokens of failed programs, whose errors JAX would print again at exit."""
    from jax._src import dispatch

    dispatch.runtime_tokens.clear()


def make_buffer_callback(
    function: Callable[..., None], result_types: Any, vmap_method: str
) -> Callable[..., Any]:
    """A host callback `function(context, results, *arguments)` that writes to XLA's buffers."""
    from jax.experimental.buffer_callback import buffer_callback

    return buffer_callback(function, result_types, vmap_method=vmap_method)
