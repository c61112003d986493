"""Operating system helpers that several layers share."""

import os
import uuid
from pathlib import Path


def count_cores() -> int:
    """The number of CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def write_atomically(path: Path, content: bytes, *, fsync: bool = False) -> None:
    """Replaces `path`, so that readers see the old or the new content, and never a part.

    Concurrent writers are safe. With `fsync`, the content reaches the disk before the rename.
    """
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary_path.open("xb") as file:
            file.write(content)
            if fsync:
                file.flush()
                os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
