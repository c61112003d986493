"""Aggregates the final scores of runs by algorithm and task, and over tasks."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxrl.runner import cli
from jaxrl.runner.reporting import final_scores, grouping, normalization
from jaxrl.runner.reporting.final_scores import Outcome
from jaxrl.runner.reporting.grouping import Run
from jaxrl.settings.commands import CompareOptions
from jaxrl.settings.errors import UserError, make_unknown_name_error
from jaxrl.settings.fields import select_values
from jaxrl.viz import intervals

AGGREGATE = "Aggregate"
_RELIABLE_RUN_COUNT = 10
# Evaluation ignores these settings of a task, so they distinguish algorithms, not tasks.
_TRAINING_ONLY_KEYS = (
    *("alive_bonus", "curriculum", "privileged_obs"),
    *("reward_weights", "reward_weight_decay"),
)


class Cell(NamedTuple):
    iqm: float | None  # None if no run has a score.
    low: float | None  # The interval is None if a task has a single run.
    high: float | None
    run_count: int
    excluded_count: int
    steps: int | None  # None for the aggregate.


class Comparison(NamedTuple):
    labels: list[str]
    tasks: list[str]  # Ends with `AGGREGATE`, if there is one.
    cells: dict[tuple[str, str], Cell]  # By label and task.
    metric: str
    aggregate_description: str | None
    caption: str
    notes: list[str]


@dataclass
class _Sample:
    """The seeds of one algorithm on one task."""

    steps: int
    scores: list[float] = field(default_factory=list)
    excluded_count: int = 0


type _Samples = Mapping[str, Mapping[str, _Sample]]  # By task, and then by label.


def compare_runs(paths: Sequence[str], options: CompareOptions) -> Comparison:
    metric, notes = options.metric.removeprefix("eval_"), list[str]()
    runs = grouping.label_by_settings(_name_tasks(_select_members(paths, options)))
    outcomes = [final_scores.read_outcome(run, options.checkpoint) for run in runs]
    _check_metric(runs, outcomes, metric)
    results = _separate_repeated_seeds(runs, outcomes, metric, notes)
    samples = _collect_samples(results, metric, notes)
    labels = list(dict.fromkeys(run.label for run, _ in results))
    cells = {
        (label, task): _estimate_cell([np.array(x.scores)], x.excluded_count, x.steps)
        for task, task_samples in samples.items()
        for label, x in task_samples.items()
    }
    notes += _describe_limitations(samples)
    source = {"latest": "at the last evaluation", "best": "of the best policy on held-out episodes"}
    caption = (
        f"{metric} {source[options.checkpoint]}: interquartile mean over n runs, with a 95% "
        "bootstrap interval."
    )
    tasks, description = list(samples), None
    if len(samples) > 1 or options.reference:
        aggregates, description = _aggregate_tasks(samples, labels, options, notes)
        cells |= {(label, AGGREGATE): cell for label, cell in aggregates.items()}
        tasks.append(AGGREGATE)
        caption += f" {AGGREGATE}: {description}; equal task weights; stratified bootstrap."
    return Comparison(labels, tasks, cells, metric, description, caption, notes)


def _select_members(paths: Sequence[str], options: CompareOptions) -> list[Run]:
    """Replaces a run that has not yet created its members' directories by those members."""
    runs = []
    for run in grouping.select_runs(paths, options):
        if run.config.num_seeds == 1 and not run.config.grid:
            runs.append(run)
        else:
            runs += [
                run._replace(directory=run.directory.get_member(index), config=config)
                for index, config in enumerate(run.config.members)
            ]
    return runs


def _name_tasks(runs: Sequence[Run]) -> list[Run]:
    """Appends to each task's name the `env` settings that vary, such as its level."""
    settings = [select_values(run.config.env, "affects_learning") for run in runs]
    distinct_values = defaultdict(set)
    for run, values in zip(runs, settings, strict=True):
        for key in values.keys() - _TRAINING_ONLY_KEYS:
            distinct_values[run.task, key].add(values[key])
    named = []
    for run, values in zip(runs, settings, strict=True):
        suffixes = [
            f"{key}={cli.format_value(value)}"
            for key, value in values.items()
            if value is not None and len(distinct_values[run.task, key]) > 1
        ]
        named.append(run._replace(task=", ".join([run.task, *suffixes])))
    return named


def _check_metric(runs: Sequence[Run], outcomes: Sequence[Outcome], metric: str) -> None:
    known_metrics = {key for outcome in outcomes for key in outcome.evaluation}
    if not known_metrics:
        raise UserError(
            f"No run has a final score ({len(runs)} found). "
            f"{_format_path(runs[0])}: {outcomes[0].failure}."
        )
    if metric not in known_metrics:
        raise make_unknown_name_error("metric", metric, known_metrics)


def _separate_repeated_seeds(
    runs: Sequence[Run], outcomes: Sequence[Outcome], metric: str, notes: list[str]
) -> list[tuple[Run, Outcome]]:
    """Leaves one run for each seed of a cell. Runs that repeat a seed get separate labels if their
    results differ. Otherwise a finished one represents them."""
    results = [
        (x.has_diverged, *x.select_scores(metric).items())
        if x.evaluation or x.has_diverged
        else None
        for x in outcomes
    ]
    labelled = grouping.label_by_directory(runs, results)
    split_cells = (
        (old.label, old.task)
        for old, new in zip(runs, labelled, strict=True)
        if old.label != new.label
    )
    notes += [
        f"Split by directory: {label} on {task}, whose runs repeat a seed with different results "
        "or were given objects in separate calls of fit."
        for label, task in dict.fromkeys(split_cells)
    ]
    repeats = defaultdict(list)
    for index, run in enumerate(labelled):
        repeats[run.task, run.label, run.config.seed].append(index)
    kept = []
    for (_, _, seed), indices in repeats.items():
        first, *others = sorted(indices, key=lambda index: results[index] is None)
        kept.append((labelled[first], outcomes[first]))
        notes += [
            f"Ignored {_format_path(runs[index])}: it repeats the settings and seed={seed} of "
            f"{_format_path(runs[first])}."
            for index in others
        ]
    return kept


def _collect_samples(
    results: Sequence[tuple[Run, Outcome]], metric: str, notes: list[str]
) -> _Samples:
    """Each of a task's opposing sides becomes a task, since their mean is uninformative."""
    sides: dict[str, set[str]] = defaultdict(set)
    for run, outcome in results:
        sides[run.task].update(outcome.select_scores(metric))
    notes += [
        f"The scores on {task} are from self-play, so they depend on each run's own opponents."
        for task in sides
        if any(sides[task])
    ]
    samples: dict[str, dict[str, _Sample]] = defaultdict(dict)
    for run, outcome in results:
        scores = outcome.select_scores(metric)
        if not scores or scores.keys() != sides[run.task]:
            reason = outcome.failure or f"no finite value of {metric}"
            notes.append(f"Excluded {_format_path(run)}: {reason}.")
            scores = {}
        elif diverged_count := outcome.evaluation.get("diverged_episodes"):
            notes.append(
                f"In {_format_path(run)}, {diverged_count} evaluation episodes diverged, and count "
                "with their returns so far."
            )
        for side in sorted(sides[run.task]) or [""]:
            task = f"{run.task}, {side}" if side else run.task
            sample = samples[task].setdefault(run.label, _Sample(final_scores.count_steps(run)))
            if scores:
                sample.scores.append(scores[side])
            else:
                sample.excluded_count += 1
    return dict(samples)


def _estimate_cell(strata: Sequence[np.ndarray], excluded_count: int, steps: int | None) -> Cell:
    run_counts = [len(stratum) for stratum in strata]
    iqm = low = high = None
    if min(run_counts) > 0:
        # 12 digits omit the weighted sum's rounding error, as in 499.99999999999994.
        iqm, low, high = (float(f"{x:.12g}") for x in intervals.estimate_stratified_iqm(strata))
    if min(run_counts) == 1:  # The interval would omit that task's variance.
        low = high = None
    return Cell(iqm, low, high, sum(run_counts), excluded_count, steps)


def _aggregate_tasks(
    samples: _Samples, labels: Sequence[str], options: CompareOptions, notes: list[str]
) -> tuple[dict[str, Cell], str]:
    """Returns the aggregate of each label that has all tasks, and how it is normalised."""
    scores = {
        task: pooled
        for task in sorted(samples)  # So that the resamples do not depend on the arguments' order.
        if (pooled := [score for sample in samples[task].values() for score in sample.scores])
    }
    bounds, description = normalization.choose_normalization(scores, options)
    notes += [
        f"The aggregate omits {task}: "
        + (
            "its scores are all equal. Add reference=FILE."
            if task in scores
            else "it has no score."
        )
        for task in samples
        if task not in bounds
    ]
    cells = {}
    for label in labels:
        label_samples = {task: x for task in bounds if (x := samples[task].get(label)) and x.scores}
        if missing_tasks := [task for task in bounds if task not in label_samples]:
            notes.append(f"No aggregate for {label}: no score on {'; '.join(missing_tasks)}.")
        elif bounds:
            strata = [
                (np.array(label_samples[task].scores) - low) / (high - low)
                for task, (low, high) in bounds.items()
            ]
            cells[label] = _estimate_cell(
                strata, sum(x.excluded_count for x in label_samples.values()), None
            )
    return cells, description


def _describe_limitations(samples: _Samples) -> Iterator[str]:
    for task, task_samples in samples.items():
        steps = [sample.steps for sample in task_samples.values()]
        if max(steps) > 1.05 * min(steps):  # Smaller differences are rounding to whole batches.
            yield f"The budgets on {task} differ, from {min(steps):,} to {max(steps):,} steps."
    run_counts = (len(x.scores) for task in samples.values() for x in task.values())
    if any(1 < run_count < _RELIABLE_RUN_COUNT for run_count in run_counts):
        yield f"An interval from fewer than {_RELIABLE_RUN_COUNT} runs is too narrow."


def _format_path(run: Run) -> str:
    return str(run.directory.path).removeprefix(os.path.join(os.getcwd(), ""))
