"""Learning curves, aggregated over seeds as Agarwal et al. 2021 (arXiv:2108.13264) advise."""

import io
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter

from jaxrl.viz import intervals, style

_MAX_POINTS = 500
_LINE_STYLES = "-", "--", ":", "-."


class Curve(NamedTuple):
    """One run's metric `y` at `x`. If it `stopped` by diverging, its last value is extended."""

    x: np.ndarray
    y: np.ndarray
    stopped: bool = False


class Panel(NamedTuple):
    """A subplot, with a band for each label in `curves`."""

    title: str
    y_label: str
    curves: Mapping[str, Sequence[Curve]]


class Band(NamedTuple):
    """The interquartile mean `middle` at `x`, and its confidence interval. All are [points]."""

    x: np.ndarray
    middle: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Chart(Figure):
    """A figure that a notebook shows without pyplot."""

    def encode(self, suffix: str, dpi: int = 200) -> bytes:
        file = io.BytesIO()
        with style.apply_style():
            self.savefig(file, format=suffix.lower().lstrip("."), dpi=dpi)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encode(".png", 110)


def summarize(curves: Sequence[Curve]) -> Band:
    """The interquartile mean and its 95% percentile bootstrap interval, over the common x range."""
    curves = [curve for curve in curves if len(curve.x)]
    if not curves:
        return Band(*np.zeros((4, 0)))
    end = min((x.x[-1] for x in curves if not x.stopped), default=max(x.x[-1] for x in curves))
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    x = x[(x >= min(end, max(curve.x[0] for curve in curves))) & (x <= end)]
    x = np.linspace(x[0], x[-1], _MAX_POINTS) if len(x) > _MAX_POINTS else x
    values = np.array([np.interp(x, curve.x, curve.y) for curve in curves])
    return Band(x, *intervals.estimate_iqm(values))


def smooth_values(values: Sequence[float], weight: float) -> np.ndarray:
    """The debiased exponential moving average: a value k records ago has the weight `weight**k`."""
    totals = itertools.accumulate(values, lambda total, value: weight * total + value)
    return np.fromiter(totals, float) / np.cumsum(weight ** np.arange(len(values)))


def plot_curves(
    panels: Sequence[Panel], x_label: str, column_count: int, smoothing: float = 0.0
) -> Chart:
    """Plots `panels` row by row. The legend states the `smoothing` that the curves already have."""
    labels = list(dict.fromkeys(label for panel in panels for label in panel.curves))
    row_count = math.ceil(len(panels) / column_count)
    seed_counts = {len(curves) for panel in panels for curves in panel.curves.values()}
    has_unequal_seeds = len(seed_counts) > 1  # Then each label includes its count.
    has_one_metric = len({panel.y_label for panel in panels}) == 1
    with style.apply_style():
        chart = Chart(layout="constrained")
        handles = {}
        for index, panel in enumerate(panels):
            axes = chart.add_subplot(row_count, column_count, index + 1)
            y_label = "" if has_one_metric and index % column_count else panel.y_label
            axes.set(title=panel.title, xlabel=x_label, ylabel=y_label)
            axes.xaxis.set_major_formatter(FuncFormatter(_format_tick))
            axes.grid(axis="y")
            axes.set_axisbelow(True)
            for label, curves in panel.curves.items():
                name = (
                    f"{label} ({_format_seed_count(len(curves))})" if has_unequal_seeds else label
                )
                if stopped := sum(curve.stopped for curve in curves):
                    name += f", {stopped} diverged"
                handles[name] = _draw_band(axes, summarize(curves), labels.index(label))
            axes.set_xlim(left=0)
            if not panel.curves:
                axes.set(xticks=[], yticks=[])
                axes.text(0.5, 0.5, "No data", ha="center", transform=axes.transAxes)
        notes = _describe_estimate(seed_counts, smoothing)
        width = 1 + 3.9 * column_count
        legend_columns = max(1, min(len(handles), int(width * 13 / (8 + max(map(len, handles))))))
        chart.legend(
            handles.values(), handles, loc="outside lower center", ncols=legend_columns,
            title="\n".join(notes), title_fontsize=8,
        )  # fmt: skip
        legend_rows = math.ceil(len(handles) / legend_columns) + len(notes[1:])
        chart.set_size_inches(width, 3 * row_count + 0.3 + 0.2 * legend_rows)
    return chart


def _describe_estimate(seed_counts: set[int], smoothing: float) -> list[str]:
    notes = []
    if max(seed_counts) > 1:
        seeds = f" of {_format_seed_count(max(seed_counts))}" if len(seed_counts) == 1 else ""
        notes.append(f"Interquartile mean{seeds}, with a 95% bootstrap interval")
    if smoothing:
        notes.append(f"Exponential moving average with weight {smoothing:g}")
    return notes


def _draw_band(axes: Axes, band: Band, index: int) -> Line2D:
    cycle, colour = divmod(index, len(style.COLOURS))
    line_style: dict[str, Any] = {
        "color": style.COLOURS[colour],
        "linestyle": _LINE_STYLES[cycle % len(_LINE_STYLES)],
    }
    axes.fill_between(
        band.x, band.low, band.high, color=line_style["color"], alpha=0.2, linewidth=0
    )
    marker = "o" if len(band.x) == 1 else ""
    return axes.plot(band.x, band.middle, linewidth=1.6, marker=marker, **line_style)[0]


def _format_seed_count(count: int) -> str:
    return f"{count} seeds" if count > 1 else f"{count} seed"


def _format_tick(number: float, _: object) -> str:
    units = ((1e9, "B"), (1e6, "M"), (1e3, "k"))
    size, suffix = next((unit for unit in units if abs(number) >= unit[0]), (1, ""))
    return f"{number / size:g}{suffix}"
