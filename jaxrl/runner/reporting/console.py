"""Console output of a run: log lines, and a progress bar where one can be drawn."""

import importlib.util
import logging
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from rich import progress
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

_log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 2.0
_MAX_COLUMNS, _BAR_COLUMNS, _PERCENT_COLUMNS = 100, 8, 6


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)  # Not cached: a live bar replaces sys.stderr.


@contextmanager
def log_to_stderr() -> Iterator[logging.Logger]:
    """Sends jaxrl's log to stderr, at level INFO unless the user has set another."""
    logger, handler = logging.getLogger("jaxrl"), _StderrHandler()
    level, propagate, root_handlers = logger.level, logger.propagate, [*logging.root.handlers]
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield logger
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate
        # Orbax logs through absl, whose `basicConfig` call would make the user's own a no-op.
        logging.root.handlers[:] = root_handlers


def _open_console() -> tuple[Console, bool]:
    """Standard error, and whether a progress bar can be drawn on it."""
    console = Console(stderr=True, soft_wrap=True)  # soft_wrap keeps log lines unbroken.
    in_notebook = console.is_jupyter and bool(importlib.util.find_spec("ipywidgets"))
    return console, (console.is_terminal or in_notebook) and _log.isEnabledFor(logging.INFO)


def track[Item](items: Iterable[Item], count: int, description: str) -> Iterable[Item]:
    """Yields `count` items, with a progress bar where one can be drawn."""
    console, is_live = _open_console()
    if not is_live:
        return items
    return progress.track(items, description, count, console=console, transient=True)


class ProgressReport:
    """Shows progress as a bar on a terminal or in a notebook, and otherwise as log lines."""

    def __init__(self, first_step: int, total_steps: int, member_count: int) -> None:
        self._first_step, self._total_steps = first_step, total_steps
        self._member_count = member_count
        self._started = self._last_line_time = time.monotonic()
        console, is_live = _open_console()
        columns = BarColumn(_BAR_COLUMNS), TaskProgressColumn(), TextColumn("{task.description}")
        self._bar = Progress(*columns, console=console) if is_live else None
        self._text_columns = _MAX_COLUMNS - _PERCENT_COLUMNS
        if self._bar:
            self._text_columns = min(console.width, _MAX_COLUMNS) - _BAR_COLUMNS - _PERCENT_COLUMNS
            self._task = self._bar.add_task("", total=total_steps, completed=first_step)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar:
            self._bar.stop()

    def show(self, step: int, latest_metrics: Mapping[str, float | None]) -> None:
        now = time.monotonic()
        steps_per_second = (step - self._first_step) / (now - self._started)
        remaining_seconds = (self._total_steps - step) / steps_per_second
        text = format_progress(
            step,
            latest_metrics,
            steps_per_second * self._member_count,
            remaining_seconds,
            self._text_columns,
        )
        # The interval grows with the run's duration, which keeps a long run's log short.
        interval = max(_SECONDS_BETWEEN_LINES, (now - self._started) / 50)
        if self._bar:
            self._bar.update(self._task, completed=step, description=text)
        elif now - self._last_line_time >= interval or step == self._total_steps:
            _log.info("%3d%%  %s", 100 * step // self._total_steps, text)
            self._last_line_time = now


def format_progress(
    step: int,
    latest_metrics: Mapping[str, float | None],
    steps_per_second: float,
    remaining_seconds: float,
    max_columns: int,
) -> str:
    """Formats the progress line. To fit in `max_columns`, it drops the step, then the speed."""
    minutes, seconds = divmod(math.ceil(remaining_seconds), 60)
    hours, minutes = divmod(minutes, 60)
    fields = {
        "step": f"step {step:,}",
        "return": f"return {format_return(latest_metrics.get('return_mean'))}",
        "length": f"length {format_return(latest_metrics.get('length_mean'))}",
        "eval": f"eval {format_return(latest_metrics.get('eval_return_mean'))}",
        "speed": f"{_format_speed(steps_per_second)} steps/s",
        "remaining": f"{hours}:{minutes:02}:{seconds:02} left",
    }
    for name in ("step", "speed", "length"):
        if len("  ".join(fields.values())) > max_columns:
            del fields[name]
    return "  ".join(fields.values())


def format_return(value: float | None) -> str:
    """At least three significant digits, as in 0.0123, 45.6 and 3,012; "-" for None."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:z.3g}"


def _format_speed(steps_per_second: float) -> str:
    if steps_per_second >= 1e6:
        return f"{steps_per_second / 1e6:.1f}M"
    if steps_per_second >= 1e4:
        return f"{steps_per_second / 1e3:.0f}k"
    return f"{steps_per_second:,.0f}"
