"""Reads the metrics of runs, and groups them into the panels and curves of a chart."""

import contextlib
import importlib
import math
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxrl.runner.reporting import grouping
from jaxrl.runner.reporting.grouping import Run
from jaxrl.runner.storage import outputs
from jaxrl.runner.storage.run_directory import CURVE, RunDirectory
from jaxrl.settings.commands import PlotOptions
from jaxrl.settings.errors import Diverged, RunError, UserError, make_unknown_name_error
from jaxrl.settings.fields import build

if TYPE_CHECKING:
    from jaxrl.viz.curves import Chart, Curve

SUFFIXES = ".png", ".pdf", ".svg"
LIST_KEYS = "labels", "env", "metric"
_MAX_COLUMNS = 3
_AXES = {"steps": ("step", "Environment steps"), "seconds": ("seconds", "Seconds")}
_TITLES = {"return_mean": "Training return", "eval_return_mean": "Evaluation return"}


class NoMetricsError(UserError):
    pass


def plot(*paths: str | os.PathLike[str], **options: Any) -> "Chart":
    """Plots the learning curves of all runs in the directories, as a Matplotlib figure.

    `options` are those of `python -m jaxrl.plot`: `x`, `metric`, `env`, `labels`, `smoothing`, and
    a `file` to save it in. `metric`, `env` and `labels` take a string or a list of strings.
    """
    values = options | {"file": options.get("file") and os.fspath(options["file"])}
    values |= {key: [values[key]] for key in LIST_KEYS if isinstance(values.get(key), str)}
    plot_options = build(PlotOptions, values)
    path = plot_options.file and outputs.check(plot_options.file, SUFFIXES)
    runs = grouping.label_by_settings(grouping.select_runs(paths, plot_options))
    chart = _build_chart(grouping.label_by_directory(runs, range(len(runs))), plot_options)
    if path:
        outputs.write(path, chart.encode(path.suffix))
    return chart


def save_curve(directory: Path) -> None:
    with contextlib.suppress(NoMetricsError), RunDirectory(directory).wrap_write_errors():
        (directory / CURVE).write_bytes(plot(directory).encode(".png", 150))


@contextlib.contextmanager
def save_curve_on_exit(directory: Path) -> Iterator[None]:
    # Imports Matplotlib while Python waits for the devices, which saves a tenth of a short run.
    threading.Thread(target=importlib.import_module, args=["jaxrl.viz.curves"]).start()
    try:
        yield
    except (KeyboardInterrupt, Diverged):
        with contextlib.suppress(UserError, RunError):  # They must not hide why the run ended.
            save_curve(directory)
        raise
    save_curve(directory)


def average_recent_episodes(means: list[float], counts: list[float], window: int) -> list[float]:
    """For each record, averages over the fewest recent records that span `window` episodes.

    Failed episodes end early and alone, while the others reach their time limit together. The mean
    of a single record would show each such failure as a collapse.
    """
    episodes, totals = (np.cumsum([0, *x]) for x in (counts, np.multiply(means, counts)))
    starts = np.maximum(np.searchsorted(episodes, episodes[1:] - window, "right") - 1, 0)
    return ((totals[1:] - totals[starts]) / (episodes[1:] - episodes[starts])).tolist()


def _build_chart(runs: list[Run], options: PlotOptions) -> "Chart":
    from jaxrl.viz import curves

    histories = [run.directory.read_metrics() for run in runs]
    metrics = _choose_metrics(histories, options.metric)
    panels: dict[tuple[str, str], dict[str, list[Curve]]] = {
        (run.task, metric): {} for run in runs for metric in metrics
    }
    for run, records in zip(runs, histories, strict=True):
        for metric in metrics:
            for label, curve in _extract_curves(run, records, metric, options):
                panels[run.task, metric].setdefault(label, []).append(curve)
    for metric in metrics:
        if not any(panels[run.task, metric] for run in runs):
            raise NoMetricsError(f"No line of these runs' metrics.jsonl has a value of {metric}.")
    is_task_by_metric = 1 < len(metrics) < len(panels)
    if not is_task_by_metric:  # No alignment of rows and columns depends on the empty panels.
        panels = {key: bands for key, bands in panels.items() if bands}
    wrapped_row_count = math.ceil(len(panels) / _MAX_COLUMNS)
    return curves.plot_curves(
        [curves.Panel(task, _format_metric(key), bands) for (task, key), bands in panels.items()],
        _AXES[options.x][1],
        len(metrics) if is_task_by_metric else math.ceil(len(panels) / wrapped_row_count),
        options.smoothing,
    )


def _choose_metrics(
    histories: list[list[dict[str, Any]]], requested: tuple[str, ...] | None
) -> list[str]:
    """Validates the `requested` metrics. The default is the training return, or the evaluation
    return if no training episode has ended."""
    records = [record for history in histories for record in history]
    if not requested:
        present = (key for key in _TITLES if any(x.get(key) is not None for x in records))
        return [next(present, "return_mean")]
    known_metrics = {key for record in records for key in record}
    if known_metrics and (unknown_metrics := set(requested) - known_metrics - _TITLES.keys()):
        raise make_unknown_name_error("metric", min(unknown_metrics), known_metrics)
    return list(dict.fromkeys(requested))


def _extract_curves(
    run: Run, records: list[dict[str, Any]], metric: str, options: PlotOptions
) -> Iterator[tuple[str, "Curve"]]:
    """Yields the label and the curve of `metric` in one run's `records`, or those of each side."""
    from jaxrl.viz import curves

    x_key, has_diverged = _AXES[options.x][0], run.directory.has_diverged
    # The mean over opposing sides is uninformative, so each side gets its own curve.
    sides = sorted(key for key in set().union(*records) if key.startswith(f"{metric}_"))
    for key in sides if sides and metric in _TITLES else [metric]:
        present = [record for record in records if record.get(key) is not None]
        values = [record[key] for record in present]
        if key.startswith(("return_mean", "length_mean")):
            counts = [record.get("episodes", run.config.num_envs) for record in present]
            values = average_recent_episodes(values, counts, run.config.num_envs)
        smoothed = curves.smooth_values(values, options.smoothing)
        points = [(record[x_key], value) for record, value in zip(present, smoothed, strict=True)]
        # The last records may have no finished episode, so the last value is extended to the end.
        points += [(records[-1][x_key], y) for x, y in points[-1:] if x < records[-1][x_key]]
        if points or has_diverged:
            side = key[len(metric) + 1 :]
            x, y = np.reshape(points, (-1, 2)).T
            yield f"{run.label}, {side}" if side else run.label, curves.Curve(x, y, has_diverged)


def _format_metric(metric: str) -> str:
    name = re.sub("^eval_", "evaluation_", metric).replace("_", " ").capitalize()
    return "KL" if metric == "kl" else _TITLES.get(metric, name)
