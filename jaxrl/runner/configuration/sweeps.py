"""Overrides with several values. Seeds and traced floats vary between the members of one run; any
other setting gives a sequence of runs."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from jaxrl.settings.errors import UserError
from jaxrl.settings.run import MAX_MEMBERS, RunConfig, get_traced_keys


class Sweep(tuple[Any, ...]):
    """The values of one setting, as in `algo.lr=1e-3,3e-3`."""


def expand_sweep(values: Mapping[str, Any], traced_keys: set[str]) -> dict[str, dict[str, Any]]:
    """Returns each run's values by its subdirectory name, which is empty for a single run."""
    sequential_sweeps = {
        key: sweep
        for key, sweep in values.items()
        if isinstance(sweep, Sweep) and not (key in traced_keys and _is_numeric(sweep))
    }
    if math.prod(map(len, sequential_sweeps.values())) > MAX_MEMBERS:
        raise UserError(
            f"The grid over {', '.join(sequential_sweeps)} has more than {MAX_MEMBERS:,} runs."
        )
    runs = {}
    for index, combination in enumerate(itertools.product(*sequential_sweeps.values())):
        chosen = dict(zip(sequential_sweeps, combination, strict=True))
        labels = [f"{key.rpartition('.')[2]}={value}" for key, value in chosen.items()]
        name = re.sub(r"[^\w.=-]+", "_", "-".join([str(index), *labels])).rstrip("_")[:100]
        runs[name if sequential_sweeps else ""] = _move_sweeps_to_grid({**values, **chosen})
    return runs


def match_saved_runs(
    values: dict[str, Any], saved: Mapping[str, RunConfig]
) -> dict[str, dict[str, Any]]:
    """Returns the values for each saved run. A sweep may repeat the grid's, or name its modules."""
    traced_keys = get_traced_keys(*(type(run.algo) for run in saved.values()))
    runs = expand_sweep(values, traced_keys)
    if list(runs) == list(saved):
        return runs
    choices = {key: [run.choices[key] for run in saved.values()] for key in RunConfig().choices}
    varied = {
        k: x if isinstance(x, Sweep) else [x]
        for k, x in values.items()
        if len({*choices.get(k, ())}) > 1
    }
    remaining_runs = expand_sweep(
        {key: value for key, value in values.items() if key not in varied}, traced_keys
    )
    if "" not in remaining_runs or any({*names} - {*choices[key]} for key, names in varied.items()):
        raise UserError("A grid cannot change on resume. Leave out the lists of values.")
    return {
        name: remaining_runs[""] | {k: x for k, x in run.choices.items() if x in varied.get(k, ())}
        for name, run in saved.items()
    }


def _move_sweeps_to_grid(values: dict[str, Any]) -> dict[str, Any]:
    """Moves the remaining sweeps, which vary between members, into the setting `grid`."""
    sweeps = {key: x for key, x in values.items() if isinstance(x, Sweep)}
    grid = [f"{key}={','.join(map(str, x))}" for key, x in sweeps.items()]
    return values | {key: x[0] for key, x in sweeps.items()} | ({"grid": grid} if grid else {})


def _is_numeric(sweep: Sweep) -> bool:
    return all(type(x) in (int, float) for x in sweep)
