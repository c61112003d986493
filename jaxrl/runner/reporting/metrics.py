"""Aggregates the metrics of single updates into the records of metrics.jsonl."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from jaxrl.settings.errors import UserError

# The names that `train_step.get_episode_metrics` adds to the algorithm's metrics.
_SIDE_PREFIX = "episodes/side/"
_EPISODE_TOTALS = {f"episodes/{x}" for x in ("ended", "total_return", "total_length", "diverged")}
_RESERVED = re.compile(r"step|seconds|updates|(diverged_)?episodes|(eval_)?(return|length)_mean.*")


def split_by_update(history: dict[str, np.ndarray]) -> Iterator[dict[str, float]]:
    """Splits a chunk's `history` [devices, updates]. Only episode totals differ between devices."""
    if name := next(filter(_RESERVED.fullmatch, history), None):
        raise UserError(f"The loss reports a metric '{name}', which is a reserved name. Rename it.")
    columns = {
        name: (values.sum(0) if _is_episode_total(name) else values[0]).tolist()
        for name, values in history.items()
    }
    for row in zip(*columns.values(), strict=True):
        yield {"updates": 1, **dict(zip(columns, row, strict=True))}


def accumulate(totals: dict[str, float], update: dict[str, float]) -> dict[str, float]:
    return {name: totals.get(name, 0) + value for name, value in update.items()}


def build_record(totals: dict[str, float]) -> dict[str, float | None]:
    """Returns the means over finished episodes and over updates; None where one is undefined."""
    episodes = totals["episodes/ended"]
    algorithm_totals = {name: x for name, x in totals.items() if not _is_episode_total(name)}
    update_count = algorithm_totals.pop("updates")
    side_totals = {
        name.removeprefix(_SIDE_PREFIX): x
        for name, x in totals.items()
        if name.startswith(_SIDE_PREFIX)
    }
    return {
        "return_mean": _divide_if_finite(totals["episodes/total_return"], episodes),
        **{
            f"return_mean_{side}": _divide_if_finite(total, episodes)
            for side, total in side_totals.items()
        },
        "length_mean": _divide_if_finite(totals["episodes/total_length"], episodes),
        "episodes": int(episodes),
        "diverged_episodes": int(totals["episodes/diverged"]),
        **{
            name: _divide_if_finite(total, update_count) for name, total in algorithm_totals.items()
        },
    }


def average_records(records: Sequence[Mapping[str, float | None]]) -> dict[str, float | None]:
    """Averages each metric over the members' records in which it is not None."""
    return {name: compute_mean(record[name] for record in records) for name in records[0]}


def compute_mean(numbers: Iterable[float | None]) -> float | None:
    present = [number for number in numbers if number is not None]
    return _divide_if_finite(sum(present), len(present))


def _is_episode_total(name: str) -> bool:
    return name in _EPISODE_TOTALS or name.startswith(_SIDE_PREFIX)


def _divide_if_finite(total: float, count: float) -> float | None:
    return total / count if count and math.isfinite(total) else None
