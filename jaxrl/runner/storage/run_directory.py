"""The files of one run: its settings, metrics, summary and checkpoint directories."""

import dataclasses
import fcntl
import itertools
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from jaxrl import system
from jaxrl.settings import files
from jaxrl.settings.errors import RunError, UserError
from jaxrl.settings.migrations import build_stored_config
from jaxrl.settings.run import RunConfig

CONFIG, METRICS, SUMMARY, MEMBERS = "config.yaml", "metrics.jsonl", "summary.json", "members"
CURVE = "curve.png"
# The first line that `format_yaml` writes, if the next one starts another top-level key.
_SEED_LINE = re.compile(rb"seed: (0|[1-9]\d{0,8})\n(?=\w)")


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    def get_member(self, index: int) -> Self:
        return type(self)(self.path / MEMBERS / str(index))

    @property
    def is_member(self) -> bool:
        return self.path.parent.name == MEMBERS and (self.path.parents[1] / CONFIG).exists()

    @property
    def root(self) -> Self:
        """The run that it is a member of, or else itself."""
        return type(self)(self.path.parents[1]) if self.is_member else self

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def _metrics_path(self) -> Path:
        return self.path / METRICS

    @property
    def has_finished(self) -> bool:
        return (self.path / SUMMARY).exists()

    @property
    def has_diverged(self) -> bool:
        """Whether it is a member that diverged while the others continued."""
        return self.is_member and (self.path / "diverged.txt").exists()

    def mark_diverged(self, message: str) -> None:
        _write_atomically(self.path / "diverged.txt", f"{message}\n")

    @contextmanager
    def wrap_write_errors(self) -> Iterator[None]:
        """Converts an `OSError`, as from a full disk, to a `RunError`."""
        try:
            yield
        except OSError as error:
            raise RunError(
                f"Cannot write in {self.path}; its checkpoints are intact. {error}"
            ) from error

    def sync_metrics(self) -> None:
        """Flushes the metrics to disk, so that they are as durable as the next checkpoint."""
        sync(self._metrics_path)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Holds an exclusive lock on the run. The OS releases it however this process exits."""
        try:
            file = self._metrics_path.open("a")
        except OSError as error:
            raise UserError(f"Cannot write to the run directory: {error}") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another process is training in {self.path}.") from None
            yield

    def read_config(self) -> RunConfig:
        values = files.read(self.path / CONFIG)
        try:
            return build_stored_config(values)
        except UserError as error:
            raise UserError(f"Cannot read {self.path / CONFIG}. {error}") from None

    def write_config(self, config: RunConfig) -> None:
        _write_atomically(self.path / CONFIG, format_yaml(config))

    def read_summary(self) -> dict[str, Any]:
        path = self.path / SUMMARY
        try:
            summary = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot read {path}: {error}") from None
        if not (isinstance(summary, dict) and isinstance(summary.get("steps"), int)):
            raise UserError(f"Cannot read {path}: expected a JSON object with an integer 'steps'.")
        return summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        _write_atomically(self.path / SUMMARY, json.dumps(summary, indent=2) + "\n")

    def discard_results(self) -> None:
        for name in (SUMMARY, CURVE):
            (self.path / name).unlink(missing_ok=True)

    def back_up_metrics(self) -> Path:
        """Copies the metrics to the first free name of the form metrics.<n>.set-aside."""
        paths = (self.path / f"metrics.{index}.set-aside" for index in itertools.count(1))
        backup = next(path for path in paths if not path.exists())
        with suppress(FileNotFoundError):
            sync(shutil.copyfile(self._metrics_path, backup))
        return backup

    def append_metrics(self, record: dict[str, Any]) -> None:
        with self._metrics_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")

    def read_metrics(self) -> list[dict[str, Any]]:
        return [record for record, _ in self._iterate_records()]

    def read_last_record(self) -> dict[str, Any]:
        """Returns the last record of the metrics, or an empty one if there is none."""
        return next((record for record, _ in self._iterate_records(reverse=True)), {})

    def truncate_to_step(self, config: RunConfig, step: int) -> None:
        """Truncates the metrics to `step`, moves later checkpoints aside and writes `config`."""
        self.path.mkdir(parents=True, exist_ok=True)
        ends = [end for record, end in self._iterate_records() if record["step"] <= step]
        with self._metrics_path.open("a") as file:
            file.truncate(max(ends, default=0))
        for later_step in (saved for saved in self.list_saved_steps() if saved > step):
            # It may be corrupt, but recoverable.
            backup = self.checkpoints / f"{later_step}.set-aside"
            shutil.rmtree(backup, ignore_errors=True)
            (self.checkpoints / str(later_step)).rename(backup)
        self.write_config(config)

    def list_saved_steps(self) -> list[int]:
        """Returns the steps of the complete checkpoints, oldest first."""
        return sorted(
            int(path.name) for path in self.checkpoints.glob("*") if path.name.isdecimal()
        )

    def _iterate_records(self, reverse: bool = False) -> Iterator[tuple[dict[str, Any], int]]:
        """Yields each complete record, with the byte offset at which its line ends."""
        text = self._metrics_path.read_bytes() if self._metrics_path.exists() else b""
        lines = text.splitlines(keepends=True)
        entries = list(zip(itertools.count(1), lines, itertools.accumulate(map(len, lines))))
        for line_number, line, end in reversed(entries) if reverse else entries:
            if line.strip() and line.endswith(b"\n"):
                try:
                    record = json.loads(line)
                except ValueError:
                    record = None
                if not (isinstance(record, dict) and {"step", "seconds"} <= record.keys()):
                    raise UserError(
                        f"Line {line_number} of {self._metrics_path} is not JSON with a step."
                    )
                yield record, end


def read_configs(runs: Iterable[RunDirectory]) -> list[RunConfig]:
    """Reads each run's settings. Parsing YAML is slow, so the seeds of one experiment share it."""
    configs: list[RunConfig] = []
    parsed: dict[bytes, RunConfig] = {}  # By the text after the seed.
    for run in runs:
        text = b""
        with suppress(OSError):  # `read_config` reports it.
            text = (run.path / CONFIG).read_bytes()
        if match := _SEED_LINE.match(text):
            if (key := text[match.end() :]) not in parsed:
                parsed[key] = run.read_config()
            configs.append(dataclasses.replace(parsed[key], seed=int(match[1])))
        else:
            configs.append(run.read_config())
    return configs


def format_yaml(config: RunConfig) -> str:
    return yaml.safe_dump(dataclasses.asdict(config), sort_keys=False)


def sync(path: Path) -> None:
    """Calls fsync on a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _write_atomically(path: Path, text: str) -> None:
    system.write_atomically(path, text.encode(), fsync=True)
