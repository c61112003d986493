"""What `fit` passes to its callback, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.errors import UserError
from jaxrl.settings.run import RunConfig

if TYPE_CHECKING:
    from jaxrl.algos import Learner
    from jaxrl.networks import Policy


@dataclass(frozen=True)
class CallbackInfo:
    """The callback's argument. `state` is a copy, so changing it does not affect the run."""

    step: int
    state: "Learner" = field(repr=False)  # The algorithm's `State`, with its `policy`.
    metrics: list[dict[str, Any]] = field(repr=False)  # The records since the last call.
    member: int


Callback = Callable[[CallbackInfo], bool | None]


@dataclass(frozen=True)
class Result:
    run_dir: Path
    config: RunConfig = field(repr=False)  # For a grid of runs, that of the last.
    summary: dict[str, Any]
    _policy: "Policy | None" = field(default=None, repr=False)
    # One for each seed or grid point.
    members: tuple["Result", ...] = field(default=(), repr=False)

    @property
    def policy(self) -> "Policy":
        """The policy with the best evaluation return."""
        if self.members:
            raise UserError("This run has several members. Choose one: result.members[0].policy")
        if self._policy is None:
            raise UserError("This member diverged. load_policy reads what it saved before that.")
        return self._policy

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The records of metrics.jsonl."""
        return RunDirectory(self.run_dir).read_metrics()
