"""One function at one set of shapes, and its machine code for each target."""

import functools
import gc
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import jax
import llvmlite
from jax.extend.mlir import ir

from jaxrl.lanes import cache
from jaxrl.lanes.backend.codegen import Target
from jaxrl.lanes.frontend import stablehlo, tracing
from jaxrl.lanes.frontend.scalarization import scalarize
from jaxrl.lanes.ir.printing import format_program
from jaxrl.lanes.ir.program import Program, UnsupportedError, count_operations
from jaxrl.lanes.passes.dead_code import eliminate_dead_code
from jaxrl.lanes.passes.schedule import schedule

_log = logging.getLogger(__name__)
_MIN_REPORTED_TEXT_LENGTH = 100_000  # Shorter StableHLO builds in a fraction of a second.
fallbacks: set[str] = set()


@dataclass(eq=False, repr=False)
class Kernel:
    """`function` maps arrays to a list of arrays. `key`, if given, is the cache key."""

    name: str
    function: Callable[..., list[jax.Array]]
    arguments: Sequence[jax.ShapeDtypeStruct]
    results: Sequence[jax.ShapeDtypeStruct]
    key: str | None = None
    # Options of `gpu_checks`: see `sample_arguments` and `limit_gpu_size` of `vectorize`.
    sample_rows: Callable[[Callable[..., list]], list] | None = None
    is_size_limited: bool = False
    _code: dict[Target, bytes | None] = field(default_factory=dict)
    _prepared_program: Program | None = None

    def __repr__(self) -> str:
        return self.name

    def get_code(self, target: Target, program: Program | None = None) -> bytes | None:
        """Returns the machine code. If the function is unsupported, logs why and returns None."""
        if target not in self._code:
            with self._catch_unsupported(target):
                program, self._prepared_program = program or self._prepared_program, None
                self._code[target] = self._load_or_build(target, program)
        return self._code[target]

    def reject(self, target: Target, reason: str) -> None:
        report_fallback(self.name, reason)
        self._code[target] = None

    def is_cached(self, target: Target) -> bool:
        return target in self._code or cache.contains("kernels", self.get_cache_key(target))

    def prepare(self, target: Target) -> bool:
        """Returns False if the function is known to be unsupported, after the stages before LLVM.

        With a `key`, those stages are left to `get_code` too, since the cache key needs no trace.
        """
        with self._catch_unsupported(target):
            if not (self.key or self._prepared_program or self.is_cached(target)):
                self._prepared_program = self.build_program()
        return not self.is_unsupported(target)

    def is_unsupported(self, target: Target) -> bool:
        """Whether an earlier attempt found no way to compile the function."""
        return target in self._code and self._code[target] is None

    def get_cache_key(self, target: Target) -> str:
        shapes = [(x.shape, x.dtype) for x in (*self.arguments, *self.results)]
        return f"{_get_compiler_version()} {target!r} {shapes} {self.key or self._text}"

    def get_result_types(self, row_count: int) -> list[jax.ShapeDtypeStruct]:
        return [jax.ShapeDtypeStruct((row_count, *x.shape), x.dtype) for x in self.results]

    def build_program(self) -> Program:
        """Traces, scalarizes and optimizes the function. May raise `UnsupportedError`."""
        main = stablehlo.read_module(self._module)
        expected_types = [(x.shape, x.dtype) for x in self.results]
        if main.result_types != expected_types:  # The kernel would write outside its buffers.
            raise ValueError(
                f"{self.name} returns {main.result_types}; results_like declared {expected_types}."
            )
        self._report_stage("expanding to scalar operations")
        program = schedule(eliminate_dead_code(scalarize(main)))
        if directory := os.environ.get("JAXRL_DUMP_IR"):
            Path(directory).mkdir(parents=True, exist_ok=True)
            Path(directory, f"{self.name}.txt").write_text(format_program(program), "utf-8")
        return program

    @contextmanager
    def _catch_unsupported(self, target: Target) -> Iterator[None]:
        try:
            with _disable_garbage_collection():
                yield
        except UnsupportedError as reason:
            self.reject(target, str(reason))

    def _load_or_build(self, target: Target, program: Program | None) -> bytes:
        key = self.get_cache_key(target)
        if (code := cache.load("kernels", key)) is None:
            program = program or self.build_program()
            self._report_stage(f"compiling {count_operations(program.body):,} operations with LLVM")
            cache.store("kernels", key, code := target.compile(program))
        return code

    def _report_stage(self, stage: str) -> None:
        if self.key or len(self._text) >= _MIN_REPORTED_TEXT_LENGTH:
            _log.info("  Kernel %s: %s.", self.name, stage)

    @functools.cached_property
    def _text(self) -> str:
        """The traced program, constants included, before `stablehlo.read_module` rewrites it."""
        return str(self._module)

    @functools.cached_property
    def _module(self) -> ir.Module:
        if self.key:  # Without a key, tracing does not indicate a cold start.
            self._report_stage("tracing")
        return tracing.lower(self.function, self.arguments)


def report_fallback(name: str, reason: str) -> None:
    fallbacks.add(name)
    _log.warning("%s runs under plain vmap, not as a kernel: %s.", name, reason)


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Sweeping a large program's millions of live objects would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def _get_compiler_version() -> str:
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{hashlib.sha256(source).hexdigest()} {llvmlite.__version__} {jax.__version__}"
