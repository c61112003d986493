"""The bounds that map each task's scores to a common scale: (score - low) / (high - low)."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jaxrl.settings import files
from jaxrl.settings.commands import CompareOptions
from jaxrl.settings.errors import UserError


class Normalization(NamedTuple):
    bounds: dict[str, tuple[float, float]]  # By task. A task whose scores are all equal has none.
    description: str


def choose_normalization(
    scores: Mapping[str, Sequence[float]], options: CompareOptions
) -> Normalization:
    """`scores` has those of all algorithms, by task."""
    if options.reference:
        bounds = _read_reference(options.reference, list(scores))
        return Normalization(bounds, f"scores normalised by the bounds in {options.reference}")
    if not options.normalize:
        return Normalization(dict.fromkeys(scores, (0.0, 1.0)), "raw scores")
    bounds = {task: (min(x), max(x)) for task, x in scores.items() if min(x) < max(x)}
    return Normalization(bounds, "scores min-max normalised over these runs on each task")


def _read_reference(path: str, tasks: Sequence[str]) -> dict[str, tuple[float, float]]:
    reference, bounds = files.read(path), {}
    for task in tasks:
        if task not in reference:
            raise UserError(f"{path} has no entry for '{task}'. Add it, or select tasks with env=.")
        match reference[task]:
            case [int() | float() as low, int() | float() as high] if low != high and math.isfinite(
                high - low
            ):
                bounds[task] = float(low), float(high)
            case entry:
                raise UserError(
                    f"In {path}, '{task}' must be [low, high], two different finite numbers; "
                    f"got {entry!r}."
                )
    return bounds
