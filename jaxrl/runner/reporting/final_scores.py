"""Reads the final evaluation of a run, or the reason why it has none."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxrl.runner.reporting.grouping import Run

_SIDE_PREFIX = "return_mean_"


@dataclass(frozen=True)
class Outcome:
    evaluation: Mapping[str, float] = field(default_factory=dict)  # Only the finite values.
    failure: str | None = None  # Why the evaluation is empty.
    has_diverged: bool = False

    def select_scores(self, metric: str) -> dict[str, float]:
        """Returns the values of `metric` by side, or under "" if there are no opposing sides."""
        sides = {
            key.removeprefix(_SIDE_PREFIX): value
            for key, value in self.evaluation.items()
            if metric == "return_mean" and key.startswith(_SIDE_PREFIX)
        }
        return sides or ({"": self.evaluation[metric]} if metric in self.evaluation else {})


def read_outcome(run: Run, checkpoint: str) -> Outcome:
    """Reads the evaluation at the last step, or with `checkpoint="best"` that of summary.json.

    Neither has a selection bias: the summary's episodes are not those that chose the best policy.
    """
    directory, expected_steps = run.directory, count_steps(run)
    if directory.has_diverged:
        return Outcome(failure="diverged", has_diverged=True)
    record = directory.read_last_record()
    if not directory.has_finished:
        # Only a member whose run continues records its divergence.
        progress = f"step {record.get('step', 0):,} of {expected_steps:,}"
        return Outcome(failure=f"unfinished at {progress} (running, interrupted or diverged)")
    summary = directory.read_summary()
    if summary["steps"] < expected_steps:  # A callback ended it, or a resume raised total_steps.
        return Outcome(failure=f"stopped at step {summary['steps']:,} of {expected_steps:,}")
    if checkpoint == "best":
        evaluation = _select_finite(summary, "")
    else:
        evaluation = _select_finite(record, "eval_")
        if not evaluation or record["step"] != summary["steps"]:
            return Outcome(failure=f"metrics.jsonl has no evaluation at step {summary['steps']:,}")
    if evaluation.get("diverged_episodes", 0) >= evaluation.get("episodes", 1):
        return Outcome(failure="all evaluation episodes diverged", has_diverged=True)
    return Outcome(evaluation)


def count_steps(run: Run) -> int:
    """Returns the step at which the run finishes: `total_steps`, rounded up to whole batches."""
    return run.config.total_updates * run.config.batch_steps


def _select_finite(values: Mapping[str, Any], prefix: str) -> dict[str, float]:
    return {
        key.removeprefix(prefix): value
        for key, value in values.items()
        if key.startswith(prefix) and isinstance(value, int | float) and math.isfinite(value)
    }
