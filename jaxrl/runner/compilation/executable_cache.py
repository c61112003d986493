"""Lets a repeated command load its compiled programs without tracing them.

XLA's cache is looked up by the traced program, and tracing is half of a warm start. So an index
(in `shortcuts/`) maps the settings to the executable. An entry is valid while the loaded source
files and the environment variables are unchanged.
"""

import contextlib
import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax

from jaxrl import jax_internals
from jaxrl.envs import wrappers
from jaxrl.lanes import cache, kernel
from jaxrl.lanes.backend import cpu
from jaxrl.runner import cli
from jaxrl.runner.compilation import xla_cache
from jaxrl.settings import suites
from jaxrl.settings.fields import select_values, walk
from jaxrl.settings.run import RunConfig

if TYPE_CHECKING:
    from jaxrl.envs import Env, HostEnv

_FORMAT = 2  # Of an entry's content. It is part of the entry's key.
_SHELL_VARIABLES = "_", "OLDPWD", "PWD"
_TIMESTAMP_TOLERANCE_NS = 2 * 10**9  # Some file systems round their times.


class Executable(NamedTuple):
    """The cache key and signature of a compiled program, which may or may not be on disk."""

    key: str
    in_tree: jax.tree_util.PyTreeDef
    results: Any  # A pytree of `jax.ShapeDtypeStruct`.

    @classmethod
    def from_lowered(
        cls,
        lowered: jax.stages.Lowered,
        results: object,
        options: jax.stages.CompilerOptions | None,
    ) -> "Executable | None":
        """Returns None if the program cannot be serialized."""
        text = lowered.as_text()
        if jax_internals.has_python_callback(text):  # Such as `jax.debug.print`: not serializable.
            return None
        description = (
            text,
            jax_internals.list_used_arguments(lowered),  # `text` omits their names.
            jax.tree.leaves(lowered.args_info),
            options,
            _describe_machine(),
            _FORMAT,
        )
        return cls(_compute_digest(description), lowered.in_tree, results)

    def read(self) -> bytes | None:
        return cache.load("executables", self.key)

    def load(self, stored: bytes, devices: Sequence[jax.Device]) -> jax.stages.Compiled:
        serialized, kernels = pickle.loads(zlib.decompress(stored))
        for symbol, code in kernels.items():
            cpu.get_host().register(code, symbol)
        trees = self.in_tree, jax.tree.structure(self.results)
        return jax_internals.load_cpu_executable(serialized, *trees, devices)

    def store(self, compiled: jax.stages.Compiled) -> None:
        try:
            serialized = jax_internals.serialize_executable(compiled)
        except NotImplementedError:  # With JAX's flag that passes constants as arguments.
            return
        kernels = {k: x for k, x in cpu.registered.copy().items() if k.encode() in serialized}
        cache.store("executables", self.key, zlib.compress(pickle.dumps((serialized, kernels)), 1))


def compute_run_key(config: RunConfig, env: "Env | HostEnv") -> str | None:
    """Hashes all that a run's programs depend on, except source files. None if unknown.

    A caller of `fit`, or a module of the user's, may have patched anything.
    """
    if (
        not (cli.is_train_command() and xla_cache.is_default_cache())
        or config.custom_code
        or not suites.get_suite(config.env.name).has_tracked_sources
        or (jax.default_backend(), jax.process_count()) != ("cpu", 1)
    ):
        return None
    environment = env.spec, getattr(wrappers.unwrap_env(env), "fingerprint", None)
    return _compute_digest(
        (describe_settings(config), environment, _describe_machine(), __file__, sys.prefix)
    )


def describe_settings(config: RunConfig) -> dict[str, object]:
    """Every setting that `affects_program`, without the values of traced ones."""
    algo = jax.tree.map(lambda _: 0.0, config.members[0].algo)  # Its leaves are arguments.
    values = select_values(config, "affects_program")
    return values | {f"algo.{key}": x for key, _, x in walk(algo)}


def lookup_executable(name: str) -> Executable | None:
    """Returns the executable that the index holds under `name`, unless the entry is stale."""
    if (stored := cache.load("shortcuts", name)) is None:
        return None
    files, environment_hash, executable = pickle.loads(stored)
    files |= {module: path for module, path in _list_loaded_files().items() if module in files}
    is_valid = _hash_environment(files) == environment_hash and _are_sources_unchanged(files)
    return pickle.loads(executable) if is_valid else None  # A stale one may not unpickle.


def store_index_entry(name: str, executable: Executable) -> None:
    files = _list_loaded_files()
    environment_hash = _hash_environment(files)
    # A run with a fallback must trace again, to log the reason.
    if _are_sources_unchanged(files) and not kernel.fallbacks:
        with contextlib.suppress(pickle.PicklingError, AttributeError):  # A class may be local.
            index_entry = files, environment_hash, pickle.dumps(executable)
            cache.store("shortcuts", name, pickle.dumps(index_entry))


def _are_sources_unchanged(files: dict[str, str]) -> bool:
    return max(map(_get_change_time, files.values())) < cli.START_TIME_NS - _TIMESTAMP_TOLERANCE_NS


def _describe_machine() -> tuple[object, ...]:
    versions = jax.__version__, jax_internals.get_jaxlib_version(), sys.version
    return versions, cpu.get_host(), os.environ.get("XLA_FLAGS"), jax.config.values


def _hash_environment(files: dict[str, str]) -> str:
    variables = sorted(x for x in os.environ.items() if x[0] not in _SHELL_VARIABLES)
    return _compute_digest(([(path, _get_change_time(path)) for path in files.values()], variables))


def _list_loaded_files() -> dict[str, str]:
    modules = {name: getattr(x, "__dict__", {}) for name, x in sys.modules.copy().items()}
    return {name: x["__file__"] for name, x in modules.items() if x.get("__file__")}


def _get_change_time(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns  # Unlike mtime, no tool can reset it.
    except OSError:
        return -1


def _compute_digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode()).hexdigest()
