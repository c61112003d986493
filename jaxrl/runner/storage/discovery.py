"""Finds the runs under a path, and creates the directory of a new run."""

import itertools
import os
import re
import shlex
import time
from pathlib import Path

from jaxrl.runner.storage import outputs
from jaxrl.runner.storage.run_directory import CONFIG, MEMBERS, METRICS, RunDirectory, format_yaml
from jaxrl.settings.errors import UserError
from jaxrl.settings.paths import parse_local_path
from jaxrl.settings.run import RunConfig

_GRID_FILE = "grid.txt"


def find_single_run(path: str | os.PathLike[str]) -> RunDirectory:
    """Returns the directory of a single run or of one member, or raises `UserError`."""
    directory = _parse_absolute_path(path)
    if os.path.isdir(directory / MEMBERS) or os.path.isfile(directory / _GRID_FILE):
        runs = find_runs(path)
        example = shlex.quote(os.path.join(path, runs[0].path.relative_to(directory)))
        raise UserError(f"{path} holds {len(runs)} runs. Name one, such as {example}")
    if not os.path.isfile(directory / CONFIG):
        raise UserError(f"{path} is not a run directory: it has no {CONFIG}.")
    return RunDirectory(directory)


def find_runs(path: str | os.PathLike[str]) -> list[RunDirectory]:
    """Returns the single runs and the members under `path`, at any depth."""
    runs = []
    for directory, children, names in os.walk(_parse_absolute_path(path)):
        children.sort(key=_get_natural_sort_key)
        if {CONFIG, METRICS} <= {*names}:
            children[:] = [name for name in children if name == MEMBERS]
            if not children:
                runs.append(RunDirectory(Path(directory)))
    if not runs:
        raise UserError(f"{path} is not a run directory, and has none in it.")
    return runs


def find_resumable_runs(path: str) -> tuple[Path, list[str]]:
    """Returns the directory and the names of a grid's runs, or [""] for a single run."""
    directory = _parse_absolute_path(path)
    if RunDirectory(directory.resolve()).is_member:
        raise UserError(f"{path} is a member. Resume its whole run, or a copy of it elsewhere.")
    if os.path.isfile(directory / CONFIG):
        return directory, [""]
    if not os.path.isfile(directory / _GRID_FILE):
        raise UserError(f"{path} is not a run directory: it has no {CONFIG}.")
    return directory, sorted(
        (run.parent.name for run in directory.glob(f"*/{CONFIG}")), key=_get_natural_sort_key
    )


def create_run_directory(path: str | None, config: RunConfig | None) -> RunDirectory:
    """Creates `path`, which must be empty, or else a new directory under runs/.

    With `config=None`, it is the parent directory of a grid's runs.
    """
    stem = f"{config.algo.name}-{config.env.name.replace('/', '-')}" if config else "grid"
    text = format_yaml(config) if config else "Each directory here is one run of a grid.\n"
    try:
        directory = _create_empty_directory(path) if path else _create_timestamped_directory(stem)
    except OSError as error:
        raise UserError(f"Cannot create the run directory: {error}") from None
    # Exclusive creation: if two processes found the directory empty, only one succeeds.
    outputs.write(directory / (CONFIG if config else _GRID_FILE), text.encode())
    return RunDirectory(directory)


def _parse_absolute_path(path: str | os.PathLike[str]) -> Path:
    return parse_local_path(path).absolute()


def _get_natural_sort_key(name: str) -> list[str]:
    """Sorts 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _create_empty_directory(name: str) -> Path:
    path = _parse_absolute_path(name)
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise UserError(
            f"{name} is not empty. Choose another run_dir, or continue with resume={name}."
        )
    return path


def _create_timestamped_directory(stem: str) -> Path:
    stem += time.strftime("-%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}").absolute()
        try:
            path.mkdir()
        except FileExistsError:
            continue
        break
    return path
