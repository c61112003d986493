"""The output files of commands. An existing file is never overwritten."""

import itertools
import os
from collections.abc import Collection
from pathlib import Path

from jaxrl.settings.errors import UserError
from jaxrl.settings.paths import parse_local_path


def choose_output_path(requested: str | None, default: Path, suffixes: Collection[str]) -> Path:
    """Returns the validated `requested` path, or else `default`, numbered if it exists."""
    if requested is None:
        numbered = (default.with_stem(f"{default.stem}-{number}") for number in itertools.count(2))
        return next(x for x in itertools.chain([default], numbered) if not os.path.lexists(x))
    return check(requested, suffixes)


def check(requested: str, suffixes: Collection[str]) -> Path:
    """Returns `requested` as a path if it has one of `suffixes` and can be created."""
    path = parse_local_path(requested)
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{requested} must end in {' or '.join(suffixes)}.")
    if os.path.lexists(path):
        raise UserError(f"{requested} exists. Choose another name.")
    if not os.path.isdir(path.parent):
        raise UserError(f"The directory of {requested} does not exist.")
    return path


def write(path: Path, content: bytes) -> None:
    try:
        file = open(parse_local_path(path), "xb")  # noqa: SIM115
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file:
            file.write(content)
    except OSError as error:
        os.remove(file.name)  # A truncated file could be mistaken for a complete one.
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
