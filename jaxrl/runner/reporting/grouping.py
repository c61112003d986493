"""Selects the runs for `plot` and `compare`, and labels them. On one task, runs share a label only
if they are seeds of one experiment."""

import os
from collections import defaultdict
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxrl.runner import cli
from jaxrl.runner.storage import discovery
from jaxrl.runner.storage.run_directory import RunDirectory, read_configs
from jaxrl.settings.commands import SelectionOptions
from jaxrl.settings.errors import UserError, make_unknown_name_error
from jaxrl.settings.fields import select_values
from jaxrl.settings.run import RunConfig
from jaxrl.settings.tasks import PASSED_AS_OBJECT

_PRIMARY_LABEL_KEYS = "algo.name", "comm.name"


class Run(NamedTuple):
    directory: RunDirectory
    config: RunConfig
    task: str
    label: str


def select_runs(paths: Sequence[str | os.PathLike[str]], options: SelectionOptions) -> list[Run]:
    """Returns each run under `paths` once, with its directory's label or its algorithm's name."""
    if not paths:
        raise UserError("Name a run directory, or a directory of them.")
    if options.labels and len(options.labels) != len(paths):
        raise UserError(
            f"labels requires one entry for each directory: expected {len(paths)}, "
            f"got {len(options.labels)}."
        )
    labels: dict[RunDirectory, str] = {}
    for path, label in zip(paths, options.labels or [""] * len(paths), strict=True):
        for found in discovery.find_runs(path):
            directory = RunDirectory(found.path.resolve())
            if labels.setdefault(directory, label) != label:
                raise UserError(f"{found.path} has two labels: '{labels[directory]}', '{label}'.")
    runs = [
        Run(directory, config, config.env.name, labels[directory] or config.algo.name)
        for directory, config in zip(labels, read_configs(labels), strict=True)
    ]
    if not options.env:
        return runs
    tasks = {run.task for run in runs}
    if unknown_tasks := set(options.env) - tasks:
        raise make_unknown_name_error("env", min(unknown_tasks), tasks)
    selected = (run for run in runs if run.task in options.env)
    return sorted(selected, key=lambda run: options.env.index(run.task))


def label_by_settings(runs: Sequence[Run]) -> list[Run]:
    """Appends to each label the settings that distinguish the run from others on its task.

    Runs then share a label only if all settings that affect learning are equal, except the seed.
    """
    settings = [select_values(run.config, "affects_learning") for run in runs]
    labels = [run.label for run in runs]
    keys = [*_PRIMARY_LABEL_KEYS, *(key for run_values in settings for key in run_values)]
    for key in sorted(
        dict.fromkeys(keys), key=lambda key: not key.startswith(("env.", *_PRIMARY_LABEL_KEYS))
    ):
        groups = defaultdict(set)
        for run, label, run_values in zip(runs, labels, settings, strict=True):
            groups[run.task, label].add(run_values.get(key))
        ambiguous_labels = {label for (_, label), values in groups.items() if len(values) > 1}
        short_key = key.removesuffix(".name").removeprefix("algo.").removeprefix("network.")
        labels = [
            f"{label}, {short_key}={cli.format_value(run_values.get(key))}"
            if label in ambiguous_labels
            else label
            for label, run_values in zip(labels, settings, strict=True)
        ]
    return [run._replace(label=label) for run, label in zip(runs, labels, strict=True)]


def label_by_directory(runs: Sequence[Run], results: Sequence[Hashable]) -> list[Run]:
    """Appends a directory to the labels of runs that may not be seeds of one experiment: those that
    repeat a seed with different `results`, and those with custom objects, which their settings do
    not describe. A result of None conflicts with no other."""
    groups = defaultdict(list)
    for index, run in enumerate(runs):
        groups[run.task, run.label].append(index)
    labelled = list(runs)
    for indices in groups.values():
        names = _name_directories([runs[n] for n in indices], [results[n] for n in indices])
        if len(set(names)) > 1:
            for index, name in zip(indices, names, strict=True):
                labelled[index] = runs[index]._replace(label=f"{runs[index].label}, {name}")
    return labelled


def _name_directories(runs: Sequence[Run], results: Sequence[Hashable]) -> list[Path]:
    """Returns each run's outermost directory that separates it from the conflicting runs."""
    roots = [run.directory.root.path for run in runs]
    common_depth = len(Path(os.path.commonpath(roots)).parts)
    if PASSED_AS_OBJECT not in runs[0].config.custom_code.values():
        for depth in range(common_depth, max(len(root.parts) for root in roots)):
            names = [Path(*root.parts[common_depth:depth]) for root in roots]
            seed_results = {
                (name, run.config.seed, result)
                for name, run, result in zip(names, runs, results, strict=True)
                if result is not None
            }
            if len({(name, seed) for name, seed, _ in seed_results}) == len(seed_results):
                return names
    return [Path(*root.parts[common_depth:]) for root in roots]
