"""Prints results as Markdown, a row at a time, so that an interrupted run has partial results."""

import importlib.metadata
import itertools
import statistics
import sys
from collections.abc import Callable, Iterable, Sequence

from measure.processes import Run


def run_parts(parts: Sequence[Callable[[], None]], hardware: str, usage: str) -> None:
    """Runs the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if set(sys.argv[1:]) - set(by_name):
        sys.exit(f"{usage}\nParts: {' '.join(by_name)}")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jax", "mujoco"))
    print(f"{hardware}; {versions}\n\n| Measure | jaxrl | Peer | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or by_name:
        by_name[name]()


def print_row(measure: str, ours: str, peer: str = "", ratio: float | None = None) -> None:
    print(f"| {measure} | {ours} | {peer} | {f'{ratio:.1f}x' if ratio else ''} |", flush=True)


def compare_rates(measure: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    print_row(
        measure,
        format_median(ours),
        format_median(theirs),
        statistics.median(ours) / statistics.median(theirs),
    )


def compare_times(measure: str, ours: Sequence[float], theirs: Sequence[float]) -> None:
    ratio = statistics.median(theirs) / statistics.median(ours)
    print_row(measure, format_median(ours, ".1f"), format_median(theirs, ".1f"), ratio)


def format_median(values: Iterable[float], format_spec: str = ",.0f") -> str:
    """The median, with the lowest and the highest."""
    values = sorted(values)
    extremes = (
        f" ({values[0]:{format_spec}} to {values[-1]:{format_spec}})" if len(values) > 1 else ""
    )
    return f"{statistics.median(values):{format_spec}}{extremes}"


def find_first_reaching(metrics: Iterable[dict], name: str, score: float, unit: str) -> float:
    """The `unit` of the first record whose `name` is at least `score`; infinity if none is."""
    reached = (x[unit] for x in metrics if x.get(name) is not None and x[name] >= score)
    return next(reached, float("inf"))


def print_run_summary(name: str, runs: list[Run]) -> None:
    speed = statistics.median(run.summary["steps_per_second"] for run in runs)
    seconds = statistics.median(run.timing.seconds for run in runs)
    measure = f"{name}, {runs[0].summary['steps']:,} steps"
    print_row(
        measure, f"{format_scores(runs, ',.1f')}; {seconds:.1f} s in all; {speed:,.0f} steps/s"
    )


def format_scores(runs: list[Run], format_spec: str = ",.0f") -> str:
    return format_median((run.summary["return_mean"] for run in runs), format_spec)


def compute_steps_per_second(curve: Sequence[dict]) -> float:
    """The median steps per second between records, which excludes warm-up and evaluations."""
    pairs = itertools.pairwise(curve)
    return statistics.median(
        (b["step"] - a["step"]) / (b["seconds"] - a["seconds"]) for a, b in pairs
    )


def format_seconds_to(runs: list[Run], score: float) -> str:
    return format_median((get_seconds_to(run, score) for run in runs), ".1f")


def get_seconds_to(run: Run, score: float, metric: str = "eval_return_mean") -> float:
    return run.clock_offset_seconds + find_first_reaching(run.metrics, metric, score, "seconds")
