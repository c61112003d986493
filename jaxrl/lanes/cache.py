"""A size-limited disk cache. Each entry is a SHA-256 checksum followed by the content."""

import contextlib
import hashlib
import logging
import os
import re
import time
from pathlib import Path

from jaxrl import system
from jaxrl.settings.errors import UserError
from jaxrl.settings.paths import get_cache_directory

_log = logging.getLogger(__name__)
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_DEFAULT_MAX_GIGABYTES = 2
_SUBDIRECTORIES = "kernels", "executables", "shortcuts", "checks", "xla"
# Matches this module's entries and JAX's. Any other file may be the user's, and is never deleted.
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}|.+-[0-9a-f]{64}-cache")
_FILL_FRACTION = 0.9  # Eviction frees some headroom, so that the next write needs no scan.
# The size of each cache directory at this process's last scan, plus its writes since then.
_estimated_bytes: dict[Path, int] = {}


def load(subdirectory: str, key: str) -> bytes | None:
    """Returns the content stored under `key`, or None if it is missing or corrupt."""
    path = _get_path(subdirectory, key)
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):  # A `noatime` mount would not record the read.
        os.utime(path, ns=(time.time_ns(), path.stat().st_mtime_ns))
    checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    return content if checksum == hashlib.sha256(content).digest() else None


def contains(subdirectory: str, key: str) -> bool:
    return os.path.exists(_get_path(subdirectory, key))


def store(subdirectory: str, key: str, content: bytes) -> None:
    """Logs a warning if the entry cannot be written. May evict other entries."""
    path, entry = _get_path(subdirectory, key), hashlib.sha256(content).digest() + content
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # Write access allows running code.
        system.write_atomically(path, entry)
    except OSError as error:
        _log.warning("The code was not cached, so the next run will build it again: %s", error)
    directory, max_bytes = get_cache_directory(), get_max_bytes()
    if directory in _estimated_bytes and _estimated_bytes[directory] + len(entry) <= max_bytes:
        _estimated_bytes[directory] += len(entry)
    else:
        evict_entries(max_bytes)


def get_max_bytes() -> float:
    """The limit on the total size of all entries."""
    text = os.environ.get("JAXRL_CACHE_MAX_GB") or _DEFAULT_MAX_GIGABYTES
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise UserError(f"$JAXRL_CACHE_MAX_GB must be a number of gigabytes, such as 2; got '{text}'.")


def evict_entries(max_bytes: float) -> None:
    """If all entries, XLA's included, exceed `max_bytes`, deletes the least recently used."""
    entries = []
    for subdirectory in _SUBDIRECTORIES:
        for path in (get_cache_directory() / subdirectory).glob("*"):
            if _ENTRY_NAME.fullmatch(path.name):
                with contextlib.suppress(OSError):  # Another process may be evicting too.
                    status = path.stat()
                    entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    total_bytes = sum(size for _, size, _ in entries)
    target_bytes = _FILL_FRACTION * max_bytes if total_bytes > max_bytes else max_bytes
    for _, size, path in sorted(entries):
        if total_bytes <= target_bytes:
            break
        total_bytes -= size
        with contextlib.suppress(OSError):
            path.unlink()
    _estimated_bytes[get_cache_directory()] = total_bytes


def _get_path(subdirectory: str, key: str) -> Path:
    return get_cache_directory() / subdirectory / hashlib.sha256(key.encode()).hexdigest()
