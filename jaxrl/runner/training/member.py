"""One seed and hyperparameter choice of a run: its metrics, best policy and checkpoints."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxrl.envs import Spec
from jaxrl.runner.inference.evaluation import EpisodeResult
from jaxrl.runner.inference.selection import is_at_least_as_good
from jaxrl.runner.parallel import distributed
from jaxrl.runner.reporting import metrics
from jaxrl.runner.reporting.summaries import MemberState
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.run import RunConfig


class Member:
    """Every host tracks this state, and only the primary process writes the files."""

    def __init__(self, config: RunConfig, run: RunDirectory, spec: Spec) -> None:
        self.config, self.run, self._spec = config, run, spec
        self.state = MemberState()
        self.best: dict[str, Any] | None = None
        self.best_result: EpisodeResult | None = None  # Not saved: a resume evaluates it again.
        self.last_finite: Checkpoint | None = None  # Saved if training diverges.
        self.latest_metrics: dict[str, float] = {}  # The last non-null value of each.
        self.publish: Callable[[dict[str, Any]], None] | None = None

    def restore(self, step: int, weights_template: dict[str, Any]) -> Checkpoint:
        saved = checkpoints.read(self.run, step)
        self.state = MemberState.from_metadata(saved.metadata)
        if self.state.best_step is not None:
            self.best = saved.fill("best", weights_template)
        return saved

    def accumulate_metrics(self, update: dict[str, float]) -> None:
        self.state.pending_metrics = metrics.accumulate(self.state.pending_metrics, update)

    def log(self, step: int, seconds: float, scores: dict[str, float]) -> dict[str, Any]:
        """Writes and returns the record of the updates since the previous one."""
        record = {
            "step": step,
            "seconds": round(seconds, 4),
            **metrics.build_record(self.state.pending_metrics),
        }
        record |= {f"eval_{name}": score for name, score in scores.items()}
        self.state.pending_metrics = {}
        self.latest_metrics |= {name: x for name, x in record.items() if x is not None}
        if self.publish:
            self.run.append_metrics(record)
            self.publish(record)
        return record

    def update_best(self, step: int, weights: dict[str, Any], result: EpisodeResult) -> None:
        # Opposing sides' returns are not comparable over time, so the latest policy is used.
        if self._spec.sides:
            return
        # On a tie, as at an environment's maximum return, the later policy wins.
        if self.best_result is None or is_at_least_as_good(result, self.best_result):
            self.best, self.state.best_step = weights, step
            self.set_best_result(result)

    def set_best_result(self, result: EpisodeResult) -> None:
        self.best_result = result
        self.state.best_return = float(result.episode_return.mean())

    def has_only_diverged_episodes(self, final_scores: dict[str, float]) -> bool:
        """Whether all episodes of the best policy diverged, both at its selection and now."""
        diverged_before = self.best_result is None or self.best_result.diverged.all()
        return (
            bool(diverged_before) and final_scores["diverged_episodes"] == final_scores["episodes"]
        )

    def make_checkpoint(
        self, step: int, trees: dict[str, Any], metadata: dict[str, Any]
    ) -> Checkpoint:
        metadata = metadata | dataclasses.asdict(self.state) | {"spec": self._spec.to_json()}
        return Checkpoint.from_trees(step, {**trees, "best": self.best}, metadata)

    def save_last_finite(self, step: int) -> str:
        """Saves the last finite state after a divergence, and returns the message to report."""
        checkpoint, last_saved_step = self.last_finite, max(self.run.list_saved_steps(), default=0)
        if checkpoint and checkpoint.step > last_saved_step and distributed.is_primary_process():
            checkpoints.save(self.run, checkpoint)
        message = f"The learner became NaN or infinite by step {step}. Try a lower algo.lr."
        if steps := self.run.list_saved_steps():
            message += f" The last finite checkpoint is step {steps[-1]}."
        return message
