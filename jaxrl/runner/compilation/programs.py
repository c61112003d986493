"""Compiles or loads a program in a background thread, while Python traces the next one.

On a CPU, XLA also runs while Python builds the kernels that the program calls.
"""

import contextlib
import logging
import os
import sys
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl import jax_internals
from jaxrl.lanes.frontend import jaxprs
from jaxrl.lanes.kernels import threefry
from jaxrl.lanes.linking import Linker
from jaxrl.ops import trees
from jaxrl.runner import cli
from jaxrl.runner.compilation import executable_cache
from jaxrl.runner.compilation.executable_cache import Executable

_log = logging.getLogger(__name__)
_COMPILER_NICENESS = 5
_MAX_LOAD_SECONDS = 1.0  # A longer wait for a program is reported as its compilation.


class Program:
    """Starts to compile `transform(function)`, where `transform` is `jit` or `pmap`.

    Args:
        cache_key: If given, the program is stored in `executable_cache`.
        title: Names the program in the log of a cold start.
    """

    def __init__(
        self,
        function: Callable[..., object],
        transform: Callable[..., jax.stages.Wrapped],
        examples: Any,
        devices: Sequence[jax.Device],
        cache_key: str | None,
        title: str,
    ) -> None:
        self._function, self._transform, self._examples = function, transform, examples
        self._devices, self._title = devices, title
        types = [(np.shape(x), np.result_type(x)) for x in jax.tree.leaves(examples)]
        self._cache_key = cache_key and f"{cache_key} {devices} {types}"
        self._finish: Callable[[], None] | None = None
        cached = executable_cache.lookup_executable(self._cache_key) if self._cache_key else None
        if cached and (stored := cached.read()):
            self._examples = None  # They may hold a replay buffer.
            self._results, self._compiled = cached.results, _submit(cached.load, stored, devices)
        else:
            self._start_compilation()

    def __call__(self, *arguments: object) -> Any:
        self.wait()
        return self._compiled.result()(*arguments)

    def wait(self) -> None:
        """Blocks until compilation ends. The first call builds the kernels in this thread."""
        while self._finish:
            self._finish()
        self._compiled.result()

    def make_zero_results(self) -> Any:
        """Zeros in the shape of the results."""
        return trees.zeros(self._results)

    def _start_compilation(self) -> None:
        devices, key, linker = self._devices, self._cache_key, Linker()
        lowered = self._transform(_rewrite_program(self._function, devices, linker)).lower(
            *self._examples
        )
        options = _get_compiler_options(devices)
        self._results = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), lowered.out_info
        )
        executable = Executable.from_lowered(lowered, self._results, options) if key else None
        stored = executable.read() if executable else None
        if executable and stored:
            self._compiled = _submit(executable.load, stored, devices)
        else:
            self._compiled = _submit(_compile, lowered, options)
        # Without an executable, only the time that it takes shows whether XLA's cache holds it.
        is_known_cold = not stored and bool(executable or linker.unbuilt_kernels)
        if is_known_cold:
            self._report_stage()

        def finish() -> None:
            if not linker.link():
                self._compiled.exception()  # Waits, so that no thread outlives the run.
                return self._start_compilation()
            is_unknown = not (stored or is_known_cold)
            if is_unknown and not futures.wait([self._compiled], _MAX_LOAD_SECONDS).done:
                self._report_stage()
            if key and executable:
                executable_cache.store_index_entry(key, executable)
                if not stored:
                    executable.store(self._compiled.result())
            self._finish = self._examples = None
            return None

        self._finish = finish

    def _report_stage(self) -> None:
        _log.info("  XLA: compiling %s.", self._title)


def _submit(
    function: Callable[..., jax.stages.Compiled], *arguments: object
) -> futures.Future[jax.stages.Compiled]:
    pool = futures.ThreadPoolExecutor(1, "compiler")
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


def _compile(
    lowered: jax.stages.Lowered, options: jax.stages.CompilerOptions | None
) -> jax.stages.Compiled:
    """Yields the CPU to Python's thread, whose serial work decides when training begins.

    On Linux, niceness belongs to one thread, and XLA's compiler threads inherit it permanently. So
    this is done only when jaxrl's command owns the process.
    """
    if sys.platform == "linux" and cli.is_train_command():
        with contextlib.suppress(OSError):
            os.nice(_COMPILER_NICENESS)
    return lowered.compile(options)


def _rewrite_program(
    function: Callable[..., object], devices: Sequence[jax.Device], linker: Linker
) -> Callable[..., object]:
    """`function`, with kernels called through `linker` and Threefry as a kernel, on a CPU.

    Zero-size arguments and constants are created in its body. Both would be operands of the
    manual computation that `pmap` lowers to, and with a zero-size operand, Shardy's
    ManualComputationUnusedInputsPattern segfaults in jaxlib 0.11.2.
    """

    def inline(x: jax.Array) -> jax.Array:
        return jnp.zeros(x.shape, x.dtype) if np.size(x) == 0 else x

    def rewritten(*arguments: object) -> object:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        if devices[0].platform == "cpu":
            traced = jaxprs.map_equations(
                lambda x: linker.rewrite_equation(threefry.rewrite_equation(x)), traced
            )
        constants, leaves = list(map(inline, traced.consts)), jax.tree.leaves(arguments)
        results = jax_internals.evaluate_jaxpr(traced.jaxpr, constants, *map(inline, leaves))
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    return rewritten


def _get_compiler_options(devices: Sequence[jax.Device]) -> jax.stages.CompilerOptions | None:
    if devices[0].platform != "cpu":
        return None
    return jax_internals.get_cpu_compiler_options(len(devices))
