"""The outer loop: runs compiled chunks, and between them logs, evaluates and saves."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import threadpoolctl

from jaxrl.envs import HostEnv
from jaxrl.envs.callback_errors import raise_deferred_error
from jaxrl.networks import Policy
from jaxrl.runner.configuration import custom_code
from jaxrl.runner.inference import evaluation
from jaxrl.runner.parallel import distributed
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.runner.reporting import metrics
from jaxrl.runner.reporting.console import ProgressReport
from jaxrl.runner.reporting.summaries import Timings, build_summary
from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training.interrupts import catch_stop_signals
from jaxrl.runner.training.member import Member
from jaxrl.runner.training.population import Population
from jaxrl.runner.training.results import Callback, CallbackInfo, Result
from jaxrl.runner.training.train_step import MAX_CHUNK_UPDATES, Job
from jaxrl.runner.training.trainer import ChunkResult, Trainer

_log = logging.getLogger(__name__)
_CHUNK_SECONDS = 0.5  # Bounds the latency of the progress bar and of Ctrl-C.
_CHECKPOINT_SECONDS = 60.0


class _LoopDecision(NamedTuple):
    """What follows a chunk. It depends on clocks and signals, which differ between hosts."""

    max_updates: int  # The limit on the next chunk's length.
    checkpoint_due: bool
    callback_done: bool  # The callback returned True.
    stopping: bool

    @property
    def must_save(self) -> bool:
        return self.checkpoint_due or self.callback_done or self.stopping

    def reduce_over_hosts(self) -> "_LoopDecision":
        return _LoopDecision(*map(max, zip(*distributed.all_gather_json(self), strict=True)))


class Loop:
    """Trains from step 0 or from the latest checkpoint, until the end of the run or a signal."""

    trainer: Trainer

    def __init__(
        self,
        job: Job,
        workers: DeviceLayout,
        eval_workers: DeviceLayout | None,
        run: RunDirectory,
        start_time: float,
        callback: Callback | None,
    ) -> None:
        self.job, self.workers, self.run, self.callback = job, workers, run, callback
        self._eval_workers = eval_workers
        self.config = config = job.config
        self.population = Population(config, run, job.env.spec)
        self.start_time, self.timings = start_time, Timings()
        self._resume_command = custom_code.format_resume_command(run.path, config)
        self.updates = 0
        self.has_callback = any(distributed.all_gather_json(callback is not None))
        self.log_every = config.count_updates(
            config.log.every or math.ceil(config.total_steps / 100)
        )
        self.eval_every = config.count_updates(
            config.eval.every or math.ceil(config.total_steps / 10)
        )
        self._max_chunk_updates = 1
        self.save_every = config.checkpoint.every and config.count_updates(config.checkpoint.every)

    @property
    def step(self) -> int:
        return self.updates * self.config.batch_steps

    def train(self, starting_weights: dict[str, Any] | None) -> Result:
        config, saved = self.config, self.population.read_latest_checkpoint()
        if saved:
            checkpoints.check_spec_matches(saved.spec, self.job.env.spec)
            self.updates = saved.step // config.batch_steps
            self.timings = Timings.from_metadata(saved.metadata)
            self.start_time -= self.timings.seconds
            self._log_resume(saved)
            del saved  # It may hold a full replay buffer.
        _log.info("Training %s, in %s", config.title, self.run.path)
        with self.population.open_files(self.step):
            try:
                self._compile()
            except KeyboardInterrupt:
                _log.warning("There is nothing new to save. To resume: %s", self._resume_command)
                raise
            with contextlib.closing(self.trainer):
                if self.updates:
                    weights = self.trainer.get_learners()[0].weights
                    self.trainer.restore(self.population.read_checkpoints(self.step, weights))
                    self._reevaluate_best()
                elif starting_weights:
                    self.trainer.set_weights(starting_weights)
                if self.updates < config.total_updates:
                    self.population.discard_results()
                    self._run_chunks()
                return self._finish()

    def _log_resume(self, saved: Checkpoint) -> None:
        _log.info("Resuming from step %d.", self.step)
        if isinstance(self.job.env, HostEnv):
            _log.info("Environments on the host are not saved, so their episodes restart.")
        if self.config.algo.buffer_steps and not saved.has_tree("replay"):
            _log.info("The replay buffer was not saved, so training starts with a new warm-up.")
        if (saved_device_count := saved.metadata["devices"]) != len(self.workers):
            _log.info(
                "It was saved on %d devices, so the random numbers will differ.", saved_device_count
            )

    def _compile(self) -> None:
        _log.info("Compiling. The first time takes longest; the results are cached.")
        begin_seconds = self._get_elapsed_seconds()
        self.trainer = Trainer(self.job, self.workers, self._eval_workers)
        distributed.barrier()  # The first collective has a short timeout.
        end_seconds = self._get_elapsed_seconds()
        self.timings.startup_seconds += end_seconds - self.timings.seconds
        self.timings.compile_seconds += end_seconds - begin_seconds
        _log.info("Compiled in %.1f s.", end_seconds - begin_seconds)

    def _run_chunks(self) -> None:
        total_updates = self.config.total_updates
        next_save_time = time.monotonic() + _CHECKPOINT_SECONDS
        report = ProgressReport(
            self.step, total_updates * self.config.batch_steps, self.workers.members
        )
        # Otherwise ACKTR's LAPACK threads would spin on cores that the devices need.
        with report, catch_stop_signals() as stop, threadpoolctl.threadpool_limits(1, "blas"):
            while self.updates < total_updates:
                chunk = self._advance()
                report.show(self.step, self.population.latest_metrics)
                callback_done, callback_error = self._run_callback()
                max_updates = int(chunk.update_count * _CHUNK_SECONDS / chunk.duration_seconds)
                decision = _LoopDecision(
                    max_updates=max(1, max_updates),
                    checkpoint_due=not self.save_every and time.monotonic() > next_save_time,
                    callback_done=callback_done,
                    stopping=stop.is_set() or bool(callback_error),
                ).reduce_over_hosts()
                self._max_chunk_updates = decision.max_updates
                if decision.callback_done and not self._is_due(self.eval_every):
                    self._evaluate()
                if self._is_due(self.save_every or total_updates) or decision.must_save:
                    next_save_time = self._save()
                if decision.stopping:
                    _log.warning("Saved step %d. To resume: %s", self.step, self._resume_command)
                    raise callback_error or KeyboardInterrupt
                if decision.callback_done:
                    return

    def _save(self) -> float:
        """Saves, and returns the time of the next save, such that saving takes at most 10% of the
        time."""
        start_time = time.monotonic()
        with self.run.wrap_write_errors():
            self.population.save(self._make_checkpoints(self.config.checkpoint.replay))
        return time.monotonic() + max(_CHECKPOINT_SECONDS, 10 * (time.monotonic() - start_time))

    def _get_chunk_length(self, completed_updates: int) -> int:
        """Returns the next chunk's update count. A chunk ends at any evaluation or checkpoint."""
        periods = filter(None, (self.eval_every, self.save_every))
        until_due = (period - completed_updates % period for period in periods)
        remaining = self.config.total_updates - completed_updates
        return min(self._max_chunk_updates, MAX_CHUNK_UPDATES, remaining, *until_due)

    def _advance(self) -> ChunkResult:
        """Runs one chunk, and evaluates and logs where due."""
        chunk = self.trainer.advance(self._get_chunk_length(self.updates))
        raise_deferred_error()
        updates, reports, chunk_start_time, seconds = chunk
        self.trainer.prefetch(self._get_chunk_length(self.updates + updates))
        begin_seconds = chunk_start_time - self.start_time
        self.timings.train_seconds += seconds
        last_step = self.step + updates * self.config.batch_steps
        self.population.drop_diverged(
            [n for n, x in enumerate(reports) if not x.is_finite], last_step
        )
        rows = zip(*(metrics.split_by_update(report.history) for report in reports), strict=True)
        for update_number, row in enumerate(rows, 1):
            self.updates += 1
            for index, member in self.population.active_members.items():
                member.accumulate_metrics(row[index])
            if self._is_due(self.log_every) or self._is_due(self.eval_every):
                # A chunk always ends at an evaluation, so the state is this step's.
                scores = self._evaluate() if self._is_due(self.eval_every) else None
                with self.run.wrap_write_errors():
                    self.population.log(
                        self.step, begin_seconds + seconds * update_number / updates, scores
                    )
                if scores:
                    for member, checkpoint in self._make_checkpoints(with_replay=False):
                        member.last_finite = checkpoint
        return chunk

    def _evaluate(self) -> list[dict[str, float]]:
        learners = self.trainer.get_learners()
        results = self.trainer.evaluate.run_episodes(
            [x.policy for x in learners], self.population.seeds, [self.updates] * len(learners)
        )
        raise_deferred_error()
        for n, member in self.population.active_members.items():
            member.update_best(self.step, learners[n].weights, results[n])
        return list(map(evaluation.summarize, results))

    def _get_best_policies(self) -> list[Policy]:
        pairs = zip(self.trainer.get_learners(), self.population.members, strict=True)
        return [learner.replace(**member.best or {}).policy for learner, member in pairs]

    def _reevaluate_best(self) -> None:
        """Repeats the evaluation that selected each best policy, since the environment's code or
        the `eval` settings may have changed. If they have not, the result is the same."""
        members = self.population.members
        if any(member.best for member in members):
            rounds = [(x.state.best_step or 0) // self.config.batch_steps for x in members]
            policies = self._get_best_policies()
            results = self.trainer.evaluate.run_episodes(policies, self.population.seeds, rounds)
            for member, result in zip(members, results, strict=True):
                if member.best:
                    member.set_best_result(result)

    def _run_callback(self) -> tuple[bool, Exception | None]:
        """Returns whether the callback returned True for every member, and any exception
        from it."""
        records = self.population.pop_records()
        learners = self.trainer.get_learners() if self.has_callback else []
        if not (self.callback and distributed.is_primary_process()):
            return False, None
        try:
            infos = (
                CallbackInfo(self.step, learners[n], records[n], n)
                for n in self.population.active_members
            )
            # A list, so that `all` does not short-circuit past a member.
            return all(list(map(self.callback, infos))), None
        except Exception as error:
            return False, error

    def _make_checkpoints(self, with_replay: bool) -> Iterator[tuple[Member, Checkpoint]]:
        self.timings.seconds = self._get_elapsed_seconds()
        metadata = dataclasses.asdict(self.timings) | {"devices": len(self.workers)}
        for index, state in enumerate(self.trainer.gather_states(with_replay)):
            if member := self.population.active_members.get(index):
                yield member, member.make_checkpoint(self.step, state, metadata)

    def _finish(self) -> Result:
        policies = self._get_best_policies()
        # The score that selected the best policy is biased upwards, so this uses new episodes.
        scores = self.trainer.evaluate(policies, self.population.seeds)
        self.timings.seconds = self._get_elapsed_seconds()
        metadata = build_summary(
            self.timings, self.step, [x.device_kind for x in self.workers.devices]
        )
        with self.run.wrap_write_errors():
            result = self.population.write_summaries(
                metadata, scores, jax.tree.map(jnp.asarray, policies)
            )
        if self.step < self.config.algo.warmup_steps:
            _log.warning("No gradient step was taken: the run was shorter than algo.warmup_steps.")
        return result

    def _is_due(self, period: int) -> bool:
        return self.updates % period == 0 or self.updates == self.config.total_updates

    def _get_elapsed_seconds(self) -> float:
        return time.monotonic() - self.start_time
