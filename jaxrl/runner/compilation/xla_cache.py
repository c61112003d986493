"""Keeps XLA's compiled programs on disk, between processes."""

import contextlib
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

from jaxrl import jax_internals
from jaxrl.lanes import cache
from jaxrl.settings.paths import get_cache_directory

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def use_disk_cache() -> Iterator[Callable[[], contextlib.AbstractContextManager[object]]]:
    """Points JAX's disk cache at jaxrl's directory for the block, unless the user has chosen one.

    Yields a context manager factory that suspends it, for calls back into the user's code.
    """
    directory, max_bytes = get_cache_directory() / "xla", cache.get_max_bytes()
    options: dict[str, object] = {}
    if jax.config.values["jax_compilation_cache_dir"] is None:
        with contextlib.suppress(OSError):  # Without a cache, JAX only compiles again.
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            modified_ns = directory.stat().st_mtime_ns
            options["jax_compilation_cache_dir"] = str(directory)
            options["jax_persistent_cache_min_compile_time_secs"] = 0
    try:
        with _override_options(options) as previous, _evict_corrupt_entries():
            yield lambda: _override_options(previous)
    finally:
        with contextlib.suppress(OSError):
            if options and directory.stat().st_mtime_ns != modified_ns:  # It has new entries.
                cache.evict_entries(max_bytes)


def is_default_cache() -> bool:
    """Whether JAX's persistent cache is enabled, and in jaxrl's directory."""
    directory = jax.config.values["jax_compilation_cache_dir"]
    is_on = jax.config.values["jax_enable_compilation_cache"]
    return is_on and directory == str(get_cache_directory() / "xla")


def bypass_disk_cache() -> contextlib.AbstractContextManager[object]:
    return _override_options({"jax_enable_compilation_cache": False})


@contextlib.contextmanager
def _override_options(options: Mapping[str, object]) -> Iterator[dict[str, object]]:
    """Sets JAX's cache options for the block, in all threads. Yields their previous values."""

    def update_options(values: Mapping[str, object]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        if values:
            jax_internals.reset_compilation_cache()

    previous = {name: jax.config.values[name] for name in options}
    update_options(options)
    try:
        yield previous
    finally:
        update_options(previous)


@contextlib.contextmanager
def _evict_corrupt_entries() -> Iterator[None]:
    """Deletes entries that a kill or a full disk truncated. JAX would only warn, on every run."""
    show_warning = warnings.showwarning

    def intercept(message: Warning | str, *args: Any, **kwargs: Any) -> None:
        pattern = jax_internals.parse_corrupt_entry_warning(str(message))
        if pattern is None:
            return show_warning(message, *args, **kwargs)
        _log.warning("A cached program was damaged, and is compiled again.")
        for entry in (get_cache_directory() / "xla").glob(pattern):
            with contextlib.suppress(OSError):
                entry.unlink()
        return None

    warnings.showwarning = intercept
    try:
        yield
    finally:
        warnings.showwarning = show_warning
