"""Rejects a GPU kernel that is too large to assemble, or whose results differ from the CPU's."""

import functools
import json
import logging
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.lanes import cache
from jaxrl.lanes.backend import cpu, cuda
from jaxrl.lanes.backend.codegen import Target
from jaxrl.lanes.ir.program import UnsupportedError, count_operations
from jaxrl.lanes.kernel import Kernel

_log = logging.getLogger(__name__)
Rows = list[np.ndarray]  # [row, *shape] for each argument or result.

# The driver assembles this many within 60 s and 3 GB. scripts/gpu/assembly.py measures both.
MAX_OPERATION_COUNT = 100_000
_RELATIVE_TOLERANCE = 1e-3
# A result may also differ by a multiple of what this relative change of the arguments does to it.
_PERTURBATION, _PERTURBATION_COUNT, _SENSITIVITY_FACTOR = 1e-6, 4, 10
_MAX_WRONG_FRACTION = 0.05  # Rounding can decide a branch, such as whether a contact is active.


def check_kernel(kernel: Kernel, target: cuda.Cuda) -> None:
    """Applies the checks that `kernel` asks for. The result is cached for each kind of device."""
    if kernel.is_unsupported(target) or not (kernel.is_size_limited or kernel.sample_rows):
        return
    device = cuda.get_oldest_device()
    hardware = device and (device.device_kind, device.client.platform_version)
    limit = MAX_OPERATION_COUNT if kernel.is_size_limited else None
    key = f"{kernel.get_cache_key(target)} {hardware} {limit} {bool(kernel.sample_rows)}"
    if stored := cache.load("checks", key):
        reason = json.loads(stored)
    else:
        try:
            reason = _find_rejection(kernel, target, device, limit)
        except _LaunchError as error:  # Not cached: the device may only have been out of memory.
            reason = str(error)
        except _SamplingError as error:
            _log.warning("The GPU kernel of %s is unchecked: %s.", kernel.name, error)
            return
        else:
            cache.store("checks", key, json.dumps(reason).encode())
    if reason:
        kernel.reject(target, reason)


class _LaunchError(Exception):
    """The GPU did not run the kernel."""


class _SamplingError(Exception):
    """There is no result from the CPU to compare with."""


def _find_rejection(
    kernel: Kernel, target: cuda.Cuda, device: jax.Device | None, limit: int | None
) -> str | None:
    try:
        program = kernel.build_program()
    except UnsupportedError as reason:
        return str(reason)
    if limit is not None and (count := count_operations(program.body)) > limit:
        return f"it has {count:,} operations, and a GPU assembles only {limit:,} within a minute"
    if not (kernel.get_code(target, program) and device and kernel.sample_rows):
        return None
    kernel.get_code(cpu.get_host(), program)
    # This runs while a program is being lowered, perhaps inside `pmap`.
    with jax.core.eval_context(), jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        arguments, expected, sensitivities = _compute_reference(kernel)
        launch = jax.jit(functools.partial(_launch, kernel, target))
        try:
            actual = jax.device_get(launch(*jax.device_put(arguments, device)))
        except jax.errors.JaxRuntimeError as error:
            raise _LaunchError(f"its launch failed with {_get_first_line(error)}") from error
    fraction = compute_wrong_fraction(actual, expected, sensitivities)
    if fraction > _MAX_WRONG_FRACTION:
        return f"on the {device.device_kind}, {fraction:.0%} of its results differ from the CPU's"
    return None


def _compute_reference(kernel: Kernel) -> tuple[Rows, Rows, Rows]:
    """Sampled arguments, the results of the CPU's kernel, and their sensitivities."""
    assert kernel.sample_rows
    launch = jax.jit(functools.partial(_launch, kernel, cpu.get_host()))

    def convert(arrays: Sequence[jax.Array | np.ndarray]) -> Rows:
        if [x.shape[1:] for x in arrays] != [x.shape for x in kernel.arguments]:
            raise ValueError("the sampled arguments have other shapes than the call's")
        return [np.asarray(x, spec.dtype) for x, spec in zip(arrays, kernel.arguments, strict=True)]

    def run(arrays: Sequence[jax.Array | np.ndarray]) -> Rows:
        return list(jax.device_get(launch(*convert(arrays))))

    try:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            arguments = convert(kernel.sample_rows(run))
            expected = run(arguments)
            return arguments, expected, _estimate_sensitivities(run, arguments, expected)
    except (RuntimeError, ValueError) as error:  # Also if JAX_PLATFORMS excludes the CPU.
        raise _SamplingError(_get_first_line(error)) from error


def _estimate_sensitivities(run: Callable[[Rows], Rows], arguments: Rows, expected: Rows) -> Rows:
    """How far each result moves when the arguments change by a few rounding errors."""
    generator = np.random.default_rng(0)

    def perturb(x: np.ndarray) -> np.ndarray:
        is_float = np.issubdtype(x.dtype, np.floating)
        return x * (1 + _PERTURBATION * generator.uniform(-1, 1, x.shape)) if is_float else x

    trials = [run(list(map(perturb, arguments))) for _ in range(_PERTURBATION_COUNT)]
    with np.errstate(invalid="ignore"):
        return [
            np.abs(np.array(results, float) - x).max(0)
            for x, *results in zip(expected, *trials, strict=True)
        ]


def _launch(kernel: Kernel, target: Target, *arguments: jax.Array) -> Sequence[jax.Array]:
    code, row_count = kernel.get_code(target), len(arguments[0])
    assert code
    return target.launch(
        code, [jnp.int32(row_count), *arguments], kernel.get_result_types(row_count)
    )


def compute_wrong_fraction(actual: Rows, expected: Rows, sensitivities: Rows) -> float:
    """The fraction of rows with an entry that is further from `expected` than rounding explains.

    Entries that are not finite on the CPU do not count, since they are unspecified in a kernel.
    """
    is_wrong = np.zeros(len(expected[0]), bool)
    for arrays in zip(actual, expected, sensitivities, strict=True):
        if not arrays[0].size:
            continue
        result, reference, sensitivity = (np.array(x, float).reshape(len(x), -1) for x in arrays)
        is_finite = np.isfinite(reference)
        tolerance = _SENSITIVITY_FACTOR * np.where(is_finite, sensitivity, 0).max(1, keepdims=True)
        if np.issubdtype(arrays[1].dtype, np.floating):
            # An entry near 0 has the rounding errors of the larger terms that cancel in it.
            sizes = np.where(is_finite, np.abs(reference), 0)
            scale = np.median(sizes.max(1)) + _RELATIVE_TOLERANCE
            tolerance = tolerance + _RELATIVE_TOLERANCE * (sizes + scale)
        with np.errstate(invalid="ignore"):
            is_close = np.abs(result - reference) <= tolerance
        is_wrong |= (is_finite & np.isfinite(tolerance) & ~is_close).any(1)
    return float(is_wrong.mean())


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")
