"""Parses the user's paths, and locates the compilation cache."""

import os
import re
from pathlib import Path

from jaxrl.settings.errors import UserError


def parse_local_path(path: str | os.PathLike[str]) -> Path:
    """`path` with `~` expanded. Raises `UserError` for a URL."""
    # One slash suffices, since `Path("gs://bucket")` has already dropped the other.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", os.fspath(path)):
        raise UserError(
            f"{path} is a URL, and only local paths are supported. "
            "Mount the storage, or use a local path and copy the files."
        )
    return Path(os.path.expanduser(path))


def get_cache_directory() -> Path:
    """`$JAXRL_CACHE_DIR`, or `jaxrl` in the user's cache directory."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return parse_local_path(os.environ.get("JAXRL_CACHE_DIR") or user_cache / "jaxrl")
