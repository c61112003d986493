"""The members of a run, and the files that they share.

A single run is a population of one. Otherwise each member has a run directory under members/.
"""

import contextlib
import logging
import resource
import statistics
from collections.abc import Iterable, Iterator
from typing import Any

from jaxrl.envs import Spec
from jaxrl.networks import Policy
from jaxrl.runner.parallel import distributed
from jaxrl.runner.reporting import dashboards, metrics
from jaxrl.runner.reporting.console import format_return
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training.member import Member
from jaxrl.runner.training.results import Result
from jaxrl.settings.errors import Diverged, UserError
from jaxrl.settings.run import RunConfig

_log = logging.getLogger(__name__)
_ALL_EPISODES_DIVERGED = (
    "Every evaluation episode diverged, so there is no score: the observation or the reward "
    "became NaN, infinite or too large. The checkpoints are kept."
)


class Population:
    def __init__(self, config: RunConfig, run: RunDirectory, spec: Spec) -> None:
        self._config, self._run, self._has_many_members = config, run, len(config.members) > 1
        self.members = [
            Member(member_config, run.get_member(index) if self._has_many_members else run, spec)
            for index, member_config in enumerate(config.members)
        ]
        self._has_warned = False
        self.seeds = [member.config.seed for member in self.members]
        self.active_members = {n: x for n, x in enumerate(self.members) if not x.run.has_diverged}
        self._records: dict[int, list[dict[str, Any]]] = {n: [] for n in self.active_members}

    @property
    def latest_metrics(self) -> dict[str, float | None]:
        """The latest value of each metric, averaged over the active members that have one."""
        records = [member.latest_metrics for member in self.active_members.values()]
        names = {name for record in records for name in record}
        return {name: metrics.compute_mean(x.get(name) for x in records) for name in names}

    def read_latest_checkpoint(self) -> Checkpoint | None:
        """Reads one member's checkpoint at the last step that all members have saved."""
        saved = {
            member.run: member.run.list_saved_steps() for member in self.active_members.values()
        }
        if not saved:
            raise UserError("Every member of this run has diverged.")
        common_steps = set.intersection(*map(set, saved.values()))
        step = max(self._run.list_saved_steps() or common_steps, default=0)
        if not step and self._run.has_finished:
            raise UserError(f"{self._run.path} has finished, but its checkpoints are missing.")
        if step > self._config.total_updates * self._config.batch_steps:
            raise UserError(f"total_steps must be at least the {step:,} steps already trained.")
        for run, steps in saved.items():
            # SIGKILL can leave a member one save ahead. Rewinding further would discard training.
            if step not in (0, *steps) or sum(later > step for later in steps) > 1:
                raise UserError(f"{run.path} is not at step {step}, as the run is.")
        if not step:
            return None
        step = checkpoints.find_latest_intact(saved, [x for x in common_steps if x <= step])
        return checkpoints.read(next(iter(saved)), step, skip=("replay.",))

    @contextlib.contextmanager
    def open_files(self, step: int) -> Iterator[None]:
        """Truncates the files to `step`, and keeps the dashboards open inside the block."""
        with contextlib.ExitStack() as stack:
            if distributed.is_primary_process():
                self._open(stack, step)
            yield

    def _open(self, stack: contextlib.ExitStack, step: int) -> None:
        with self._run.wrap_write_errors():
            if not step and self._run.read_metrics():
                if self._has_many_members:
                    for member in self.active_members.values():
                        member.run.back_up_metrics()
                _log.warning(
                    "There is no checkpoint, so training restarts at step 0. "
                    "The metrics so far are kept in %s.",
                    self._run.back_up_metrics(),
                )
            if self._has_many_members:
                self._run.truncate_to_step(self._config, step)
                _raise_open_file_limit(2 * len(self.members))
            for member in self.active_members.values():
                member.run.truncate_to_step(member.config, step)
                dashboard_context = dashboards.open_dashboards(member.config, member.run, step)
                member.publish = stack.enter_context(dashboard_context)

    def discard_results(self) -> None:
        """Deletes the summaries and the curve of a finished run that is about to train further."""
        if distributed.is_primary_process():
            with self._run.wrap_write_errors():
                for run in (self._run, *(member.run for member in self.active_members.values())):
                    run.discard_results()

    def read_checkpoints(self, step: int, weights_template: dict[str, Any]) -> Iterator[Checkpoint]:
        """Yields each member's checkpoint. A diverged member gets an active one's as padding."""
        fallback = next(iter(self.active_members.values()))
        for index in range(len(self.members)):
            yield self.active_members.get(index, fallback).restore(step, weights_template)

    def save(self, member_checkpoints: Iterable[tuple[Member, Checkpoint]]) -> None:
        """Prunes only after every member is saved, so SIGKILL always leaves a common step."""
        for member, checkpoint in member_checkpoints:
            if distributed.is_primary_process():
                checkpoints.save(member.run, checkpoint)
        if distributed.is_primary_process():
            if self._has_many_members:
                checkpoints.write_commit_marker(self._run, checkpoint.step)
            for run in dict.fromkeys(
                [self._run, *(member.run for member in self.active_members.values())]
            ):
                checkpoints.prune(run, self._config.checkpoint.keep)
        distributed.barrier()  # No host may exit before the checkpoint is complete.

    def log(self, step: int, seconds: float, scores: list[dict[str, float]] | None) -> None:
        for index, member in self.active_members.items():
            self._records[index].append(member.log(step, seconds, scores[index] if scores else {}))
            if self._records[index][-1]["diverged_episodes"] and not self._has_warned:
                self._has_warned = True
                _log.warning("Episodes diverged and were truncated. diverged_episodes counts them.")
        if self._has_many_members and distributed.is_primary_process():
            records = [self._records[index][-1] for index in self.active_members]
            self._run.append_metrics(
                metrics.average_records(records) | {"step": step, "seconds": records[0]["seconds"]}
            )

    def pop_records(self) -> dict[int, list[dict[str, Any]]]:
        """Returns each member's records since the last call."""
        records, self._records = self._records, {index: [] for index in self.active_members}
        return records

    def drop_diverged(self, diverged: list[int], step: int) -> None:
        """Stops the `diverged` members. The others continue, so one bad value does not
        end a sweep."""
        active = self.active_members
        self._stop_members({n: active[n].save_last_finite(step) for n in diverged if n in active})

    def _stop_members(self, messages: dict[int, str]) -> None:
        """Deactivates the members in `messages`, and raises `Diverged` if none remains."""
        self.active_members = {
            n: member for n, member in self.active_members.items() if n not in messages
        }
        if not self.active_members:
            prefix = "Every member diverged. " if self._has_many_members else ""
            raise Diverged(prefix + messages[min(messages)])
        for index, message in messages.items():
            _log.warning("Member %d stops. %s", index, message)
            if distributed.is_primary_process():
                self.members[index].run.mark_diverged(message)

    def write_summaries(
        self, metadata: dict[str, Any], scores: list[dict[str, float]], policies: list[Policy]
    ) -> Result:
        """Writes each summary.json. `metadata` has the entries that all members share."""
        failed = [
            n
            for n, member in self.active_members.items()
            if member.has_only_diverged_episodes(scores[n])
        ]
        self._stop_members(dict.fromkeys(failed, _ALL_EPISODES_DIVERGED))
        results = [Result(x.run.path, x.config, {"diverged": True}) for x in self.members]
        for n, member in self.active_members.items():
            summary = metadata | {"best_step": member.state.best_step} | scores[n]
            results[n] = Result(member.run.path, member.config, summary, policies[n])
        result = (
            self._aggregate_results(metadata, [scores[n] for n in self.active_members], results)
            if self._has_many_members
            else results[0]
        )
        if distributed.is_primary_process():
            for n, member in self.active_members.items():
                member.run.write_summary(results[n].summary)
            if self._has_many_members:
                self._run.write_summary(result.summary)
        checkpoint_name = "best" if any(member.best for member in self.members) else "latest"
        message = self._format_result(result, checkpoint_name)
        if diverged_count := sum(scores[n]["diverged_episodes"] for n in self.active_members):
            episode_count = sum(scores[n]["episodes"] for n in self.active_members)
            message += (
                f" {diverged_count} of the {episode_count} episodes diverged and were truncated."
            )
        _log.info("Done in %.1f s. %s", metadata["wall_seconds"], message)
        return result

    def _aggregate_results(
        self, metadata: dict[str, Any], scores: list[dict[str, float]], results: list[Result]
    ) -> Result:
        rows = [
            {"member": n, **overrides, "return_mean": result.summary.get("return_mean")}
            for n, (overrides, result) in enumerate(
                zip(self._config.member_overrides, results, strict=True)
            )
        ]
        summary = (
            metadata
            | metrics.average_records(scores)
            | {
                "steps_per_second": metadata["steps_per_second"] * len(results),
                "diverged_members": len(results) - len(scores),
                "members": rows,
            }
        )
        return Result(self._run.path, self._config, summary, members=tuple(results))

    def _format_result(self, result: Result, checkpoint_name: str) -> str:
        if not self._has_many_members:
            mean, std = (format_return(result.summary[x]) for x in ("return_mean", "return_std"))
            return (
                f"The {checkpoint_name} policy scores {mean} ± {std} over "
                f"{result.summary['episodes']} fresh episodes."
            )
        returns = [result.members[n].summary["return_mean"] for n in self.active_members]
        return (
            f"The {checkpoint_name} policies of {len(returns)} members score from "
            f"{format_return(min(returns))} to {format_return(max(returns))}, with a median of "
            f"{format_return(statistics.median(returns))}."
        )


def _raise_open_file_limit(file_count: int) -> None:
    """Each member keeps a file open, and the default limit is 256 or 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < file_count + 256:
        required = soft + file_count
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (min(required, hard) if hard > 0 else required, hard)
        )
