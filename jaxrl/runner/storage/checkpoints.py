"""Saves and reads checkpoints with Orbax. docs/runs.md describes the format.

Arrays are stored under their paths in the state, with no device axis and no Python objects, so a
checkpoint opens on any hardware.
"""

import errno
import hashlib
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np

from jaxrl.envs import Spec
from jaxrl.runner.storage import migrations
from jaxrl.runner.storage.run_directory import RunDirectory, sync
from jaxrl.settings.errors import RunError, UserError

_log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_CHECKSUMS = "checksums.json"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    arrays: dict[str, np.ndarray]
    metadata: dict[str, Any]  # Plain JSON.

    @classmethod
    def from_trees(cls, step: int, trees: dict[str, Any], metadata: dict[str, Any]) -> "Checkpoint":
        leaves = jax.tree.leaves_with_path(trees)
        # Orbax rejects empty arrays. `fill` recreates them from their shapes.
        return cls(
            step, {_format_path(path): np.asarray(x) for path, x in leaves if np.size(x)}, metadata
        )

    @property
    def spec(self) -> Spec:
        return Spec.from_json(self.metadata["spec"])

    def has_tree(self, name: str) -> bool:
        return any(key.partition(".")[0] == name for key in self.arrays)

    def fill(self, name: str, template: Any) -> Any:
        """Returns the tree saved as `name`, with the structure and shapes of `template`."""

        def get_array(path: jax.tree_util.KeyPath, like: jax.ShapeDtypeStruct) -> np.ndarray:
            key = _format_path(path)
            if not like.size:
                return np.zeros(like.shape, like.dtype)
            array = migrations.find_array(self.arrays, key, like)
            if array is None or array.shape != like.shape:
                raise UserError(
                    f"The checkpoint does not match config.yaml or your code, at {key}. "
                    "If the environment or the optimiser changed, start a new run with "
                    "init_from=DIR."
                )
            return array

        return jax.tree.map_with_path(get_array, {name: template})[name]


def check_spec_matches(trained: Spec, current: Spec) -> None:
    """A custom environment's code is not stored with the run, and may have changed since."""
    for name in ("obs_shape", "action_space", "team_shape"):
        if (old := getattr(trained, name)) != (new := getattr(current, name)):
            raise UserError(f"The run was trained with the {name} {old}, but the task has {new}.")


def save(run: RunDirectory, checkpoint: Checkpoint) -> None:
    """Writes `checkpoint` atomically: its directory is renamed to its step once it is synced."""
    metadata = {"format_version": FORMAT_VERSION, **checkpoint.metadata}
    temporary_directory = run.checkpoints / ".scratch"
    try:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        # On a full disk, Orbax would print a traceback for each array.
        required_bytes = sum(x.nbytes + 4096 for x in checkpoint.arrays.values())
        if shutil.disk_usage(temporary_directory).free < required_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with _create_symlink(temporary_directory) as directory:
            _make_checkpointer().save(
                directory / "new", checkpoint.arrays, custom_metadata=metadata
            )
        _write_checksums(temporary_directory / "new")
        run.sync_metrics()
        (temporary_directory / "new").rename(run.checkpoints / str(checkpoint.step))
        sync(run.checkpoints)
    except (OSError, ValueError) as error:  # TensorStore reports a failed write as a ValueError.
        shutil.rmtree(temporary_directory, ignore_errors=True)  # The disk may be full.
        raise RunError(
            f"Could not save step {checkpoint.step}; earlier checkpoints are intact. {error}"
        ) from error


def write_commit_marker(run: RunDirectory, step: int) -> None:
    """Records that every member of `run` has saved `step`."""
    run.sync_metrics()
    (run.checkpoints / str(step)).mkdir(parents=True)
    (run.checkpoints / str(step) / "README.txt").write_text("Each member holds its own part.\n")


def prune(run: RunDirectory, keep: int | Literal["all"]) -> None:
    """Deletes all but the newest `keep` checkpoints."""
    temporary_directory = run.checkpoints / ".scratch"
    temporary_directory.mkdir(exist_ok=True)
    for step in run.list_saved_steps()[: 0 if keep == "all" else -keep]:
        (run.checkpoints / str(step)).rename(temporary_directory / str(step))
    shutil.rmtree(temporary_directory)


def read(run: RunDirectory, step: int | None = None, skip: tuple[str, ...] = ()) -> Checkpoint:
    """Reads the checkpoint of `step`, or the latest valid one. Keys with a prefix in `skip` are
    None."""
    import orbax.checkpoint as ocp

    steps = run.list_saved_steps()
    if not steps:
        raise UserError(f"{run.path} has no checkpoint yet.")
    if step not in (None, *steps):
        saved = ", ".join(map(str, steps))
        raise UserError(f"There is no checkpoint of step {step}. Saved steps: {saved}.")
    step = find_latest_intact([run], steps if step is None else [step])
    path = run.checkpoints / str(step)
    with _create_symlink(path) as directory:
        stored = _make_checkpointer().metadata(directory)
        metadata, names = stored.custom_metadata, stored.item_metadata.tree
        if metadata["format_version"] != FORMAT_VERSION:
            raise UserError(
                f"{path} has format {metadata['format_version']}. Upgrade jaxrl to read it."
            )
        requested = {
            name: ocp.RestoreArgs(np.ndarray) for name in names if not name.startswith(skip)
        }
        restore_args = ocp.args.PyTreeRestore(
            dict.fromkeys(requested, 0), requested, partial_restore=True
        )
        arrays = dict.fromkeys(names) | _make_checkpointer().restore(directory, restore_args)
    return Checkpoint(step, arrays, migrations.migrate_metadata(metadata))


def find_latest_intact(runs: Collection[RunDirectory], steps: Collection[int]) -> int:
    """Returns the latest of `steps` at which every run's checkpoint matches its checksums."""
    for step in sorted(steps, reverse=True):
        paths = (run.checkpoints / str(step) for run in runs)
        if not (corrupt_path := next((path for path in paths if not _is_intact(path)), None)):
            return step
        if step > min(steps):
            _log.warning("The checkpoint %s is damaged. Using the one before.", corrupt_path)
    raise UserError(f"The checkpoint {corrupt_path} is damaged.")


def _is_intact(directory: Path) -> bool:
    """Verifies the checksums, since Orbax reports a corrupt file with pages of tracebacks."""
    try:
        recorded = json.loads((directory / _CHECKSUMS).read_bytes())
        actual = _compute_checksums(directory)
    except (OSError, ValueError):
        return False
    return isinstance(recorded, dict) and bool(recorded) and recorded.items() <= actual.items()


def _write_checksums(directory: Path) -> None:
    (directory / "commit_success.txt").write_bytes(b"")  # Orbax's marker names a temporary path.
    checksums = json.dumps(_compute_checksums(directory), indent=2)
    (directory / _CHECKSUMS).write_text(checksums, encoding="utf-8")
    for path in (*directory.rglob("*"), directory):
        sync(path)  # Older checkpoints are pruned next.


def _compute_checksums(directory: Path) -> dict[str, str]:
    files = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {str(path.relative_to(directory)): _compute_checksum(path) for path in files}


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _create_symlink(directory: Path) -> Iterator[Path]:
    """Yields a symlink to `directory`: Orbax cannot read what it saves under a path with
    brackets."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        link = Path(temporary_directory) / "checkpoints"
        link.symlink_to(directory)
        yield link


def _make_checkpointer() -> Any:
    """Returns a single-process checkpointer. By default Orbax waits for all other hosts."""
    import orbax.checkpoint as ocp  # Imported lazily, so that it does not delay the start.

    rank = jax.process_index() if jax.distributed.is_initialized() else 0
    options = ocp.options.MultiprocessingOptions(rank, {rank}, f"host_{rank}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _format_path(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")
