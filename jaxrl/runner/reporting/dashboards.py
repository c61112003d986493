"""Writes the records of metrics.jsonl to TensorBoard and to Weights & Biases."""

import contextlib
import dataclasses
import importlib.util
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.errors import UserError, make_missing_extra_error
from jaxrl.settings.run import LogConfig, RunConfig

Publish = Callable[[dict[str, Any]], None]
_Write = Callable[[int, dict[str, float]], None]


def check_dependencies(config: LogConfig) -> None:
    if config.wandb and importlib.util.find_spec("wandb") is None:
        raise make_missing_extra_error("wandb", "log.wandb")


def resolve_project(config: RunConfig) -> RunConfig:
    """Records the Weights & Biases project, so that a resumed run logs to the same one."""
    if not config.log.wandb or config.log.wandb_project:
        return config
    project = os.environ.get("WANDB_PROJECT") or "jaxrl"
    return dataclasses.replace(config, log=dataclasses.replace(config.log, wandb_project=project))


@contextlib.contextmanager
def open_dashboards(config: RunConfig, run: RunDirectory, step: int) -> Iterator[Publish]:
    """Yields a function that writes one record, for a run that continues from `step`."""
    with contextlib.ExitStack() as stack:
        writers = []
        if config.log.tensorboard:
            writers.append(stack.enter_context(_open_tensorboard(run, step)))
        if config.log.wandb:
            writers.append(stack.enter_context(_open_wandb(config, run)))

        def publish(record: dict[str, Any]) -> None:
            scalars = {name: x for name, x in record.items() if x is not None and name != "step"}
            for write in writers:
                write(record["step"], scalars)

        yield publish


@contextlib.contextmanager
def _open_tensorboard(run: RunDirectory, first_step: int) -> Iterator[_Write]:
    from jaxrl.envs import imports

    # tensorboardX would load each of these that is installed, which takes seconds.
    with imports.defer_imports("torch", "boto3", "comet_ml", "google.cloud.storage"):
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import Event, SessionLog

    directory = run.path / "tensorboard"
    directory.mkdir(exist_ok=True)
    # Unlike `SummaryWriter`, this has no queue, so SIGKILL loses no event.
    file = EventsWriter(str(directory / "events"), f".{time.time_ns()}")

    def write_event(step: int, **content: object) -> None:
        file.write_event(Event(wall_time=time.time(), step=step, **content))
        file.flush()

    def write(step: int, scalars: dict[str, float]) -> None:
        values = [{"tag": name, "simple_value": x} for name, x in scalars.items()]
        write_event(step, summary={"value": values})

    try:
        # TensorBoard drops what a killed run had logged beyond its last checkpoint.
        write_event(first_step + 1, session_log=SessionLog(status=SessionLog.START))
        yield write
    finally:
        with contextlib.suppress(OSError):  # Each write was flushed, and has reported its failure.
            file.close()


@contextlib.contextmanager
def _open_wandb(config: RunConfig, run: RunDirectory) -> Iterator[_Write]:
    import wandb

    id_file = run.path / "wandb_id.txt"
    if not id_file.exists():
        id_file.write_text(uuid.uuid4().hex, encoding="utf-8")
    try:
        wandb_run = wandb.init(
            project=config.log.wandb_project,
            # An argument would take precedence over the variable.
            name=os.environ.get("WANDB_NAME") or run.path.name,
            dir=os.environ.get("WANDB_DIR") or run.path,
            id=id_file.read_text(encoding="utf-8-sig").strip(),
            resume="allow",
            reinit="create_new",  # Does not affect a run that the caller of `fit` has open.
            settings={"console": "off"},
        )
    except wandb.Error as error:
        raise UserError(f"Cannot log to Weights & Biases. {' '.join(str(error).split())}") from None
    with wandb_run:
        wandb_run.config.update(dataclasses.asdict(config), allow_val_change=True)
        yield lambda step, scalars: wandb_run.log(scalars, step=step, commit=True)
