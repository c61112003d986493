"""A run's state on its devices, with the compiled programs that advance and evaluate it."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.algos import Learner
from jaxrl.envs import HostEnv
from jaxrl.ops import trees
from jaxrl.runner.compilation import executable_cache, xla_cache
from jaxrl.runner.inference import evaluation
from jaxrl.runner.parallel.sharding import DeviceLayout, unreplicate, unshard
from jaxrl.runner.storage.checkpoints import Checkpoint
from jaxrl.runner.training import train_step
from jaxrl.runner.training.chunks import ChunkReport, DeviceChunks, HostChunks
from jaxrl.runner.training.train_step import Job, TrainState


class ChunkResult(NamedTuple):
    update_count: int
    reports: list[ChunkReport]  # One for each member.
    start_time: float  # By `time.monotonic`.
    duration_seconds: float


class Trainer:
    """The constructor compiles all programs. States enter and leave as host arrays, by member."""

    def __init__(
        self, job: Job, workers: DeviceLayout, eval_workers: DeviceLayout | None = None
    ) -> None:
        run_key = executable_cache.compute_run_key(job.config, job.env)
        self._workers = dataclasses.replace(workers, cache_key=run_key)
        self._prefetched: Future[tuple[list[TrainState], ChunkResult]] | None = None
        # An executable loaded from XLA's cache cannot be serialised again.
        with xla_cache.bypass_disk_cache() if run_key else contextlib.nullcontext():
            self._compile(job, eval_workers)

    def _compile(self, job: Job, eval_workers: DeviceLayout | None) -> None:
        config, workers = job.config, self._workers
        init_state = functools.partial(
            train_step.init_train_state, job, config.num_envs // len(workers)
        )
        traced_arguments = (
            (np.uint32(x.seed), np.int32(x.total_updates), jax.tree.map(np.float32, x.algo))
            for x in config.members
        )
        inputs = list(workers.pack(map(workers.replicate, traced_arguments)))
        init_program = workers.compile(
            init_state,
            *inputs[0],
            unbatched=train_step.UNBATCHED_INIT_ARGUMENTS,
            title="the initial state",
        )

        example = init_program.make_zero_results()
        # A prefetched chunk cannot donate its input, and a replay buffer is too large to copy.
        self._can_prefetch = eval_workers is not None and example.replay is None
        self._chunks = (
            HostChunks(job, workers, example)
            if isinstance(job.env, HostEnv)
            else DeviceChunks(job, workers, example, donate=not self._can_prefetch)
        )
        policy = trees.zeros(workers.get_worker_types(example.learner.policy))
        self.evaluate = evaluation.make_evaluator(
            job.env,
            eval_workers or workers,
            policy,
            config.eval.episodes,
            config.eval.actions == "greedy",
        )

        self.evaluate.wait()  # First, since it builds every kernel while XLA compiles.
        self.packs: list[TrainState] = [init_program(*x) for x in inputs]
        self._chunks.wait()  # The slowest; the others are cached meanwhile.
        if jax.default_backend() == "gpu" and not isinstance(job.env, HostEnv):
            self.advance(0)  # The driver assembles PTX on the first call, which is compilation too.

    def advance(self, update_count: int) -> ChunkResult:
        """Advances the state by the prefetched chunk if there is one, or else by `update_count`."""
        prefetched, self._prefetched = self._prefetched, None
        self.packs, result = prefetched.result() if prefetched else self._run_chunk(update_count)
        return result

    def prefetch(self, update_count: int) -> None:
        """Starts the next chunk in a thread, if evaluation leaves the training devices idle.

        The state stays as it is until `advance`, so it can be evaluated and saved meanwhile.
        """
        if self._can_prefetch and update_count:
            pool = ThreadPoolExecutor(1, "prefetch")
            self._prefetched = pool.submit(self._run_chunk, update_count)
            pool.shutdown(wait=False)

    def _run_chunk(self, update_count: int) -> tuple[list[TrainState], ChunkResult]:
        start_time = time.monotonic()
        packs, reports = self._chunks.run(self.packs, update_count)
        return packs, ChunkResult(update_count, reports, start_time, time.monotonic() - start_time)

    def close(self) -> None:
        if self._prefetched:
            self._prefetched.exception()  # Waits, so that no thread outlives the run.
        self._chunks.close()

    def get_learners(self) -> list[Learner]:
        return [unreplicate(x) for x in self._workers.unpack(pack.learner for pack in self.packs)]

    def gather_states(self, with_replay: bool) -> Iterator[dict[str, Any]]:
        """Yields each member's state without a worker axis, as a checkpoint stores it."""
        packs = (pack if with_replay else pack._replace(replay=None) for pack in self.packs)
        for state in self._workers.unpack(packs):
            replicated = unreplicate({"learner": state.learner, "key": state.key})
            yield replicated | unshard({"rollout": state.rollout, "replay": state.replay})

    def set_weights(self, weights: dict[str, Any]) -> None:
        initial = self.gather_states(with_replay=False)
        self._set_states(x | {"learner": x["learner"].replace(**weights)} for x in initial)

    def restore(self, checkpoints: Iterable[Checkpoint]) -> None:
        """Loads each member's checkpoint but keeps the settings, so `total_steps` can change."""
        replay = jax.tree.map(
            lambda x: x.update(shape=(len(self._workers) * x.shape[0], *x.shape[1:])),
            self._workers.get_worker_types(self.packs[0].replay),
        )

        def restore_member(initial: dict[str, Any], checkpoint: Checkpoint) -> dict[str, Any]:
            current_fields = {
                name: getattr(initial["learner"], name) for name in ("config", "total_updates")
            }
            initial["learner"] = initial["learner"].replace(**dict.fromkeys(current_fields))
            initial["replay"] = replay if checkpoint.has_tree("replay") else None
            saved = {name: checkpoint.fill(name, template) for name, template in initial.items()}
            return saved | {"learner": saved["learner"].replace(**current_fields)}

        self._set_states(map(restore_member, self.gather_states(with_replay=False), checkpoints))

    def _set_states(self, states: Iterable[dict[str, Any]]) -> None:
        """Distributes `states` to the devices. One without a replay buffer keeps the current
        buffer."""
        replicate, shard = self._workers.replicate, self._workers.shard
        sharded_states = (
            TrainState(
                replicate(x["learner"]),
                shard(x["rollout"]),
                replicate(x["key"]),
                shard(x["replay"]),
            )
            for x in states
        )
        self.packs = [
            new._replace(replay=old.replay) if new.replay is None else new
            for new, old in zip(self._workers.pack(sharded_states), self.packs, strict=True)
        ]
