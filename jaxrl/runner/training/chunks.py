"""Runs a chunk of updates: as one compiled program, or as a Python loop with host environments."""

import ctypes
import functools
import platform
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.algos import Learner, get_algorithm, rollout
from jaxrl.algos.learner import Metrics
from jaxrl.envs import HostEnv, Masks
from jaxrl.networks import torso
from jaxrl.ops import collectives
from jaxrl.runner.parallel.sharding import AXIS, DeviceLayout, get_first_shard, unreplicate, unshard
from jaxrl.runner.training import train_step
from jaxrl.runner.training.train_step import Job, TrainState


class ChunkReport(NamedTuple):
    """The metrics of one member's chunk."""

    history: dict[str, np.ndarray]  # Each metric as [workers, updates].
    is_finite: bool  # Whether the algorithm's state has no NaN or infinity.


class DeviceChunks:
    def __init__(self, job: Job, workers: DeviceLayout, example: TrainState, donate: bool) -> None:
        self._workers = workers
        run_chunk = functools.partial(train_step.run_chunk, job)
        self._program = workers.compile(
            run_chunk,
            example,
            self._replicate_count(0),
            donate=donate,
            unbatched=train_step.get_unbatched_arguments(job),
            title="the training loop",
        )

    def run(
        self, packs: list[TrainState], update_count: int
    ) -> tuple[list[TrainState], list[ChunkReport]]:
        count = self._replicate_count(update_count)
        results = [self._program(pack, count) for pack in packs]
        reports = [
            ChunkReport(
                {name: x[:, :update_count] for name, x in history.items()}, bool(finite.all())
            )
            for history, finite in self._workers.unpack(result[1:] for result in results)
        ]
        return [result[0] for result in results], reports

    def wait(self) -> None:
        self._program.wait()

    def close(self) -> None:
        """There is nothing to free."""

    def _replicate_count(self, update_count: int) -> np.ndarray:
        return next(self._workers.pack([self._workers.replicate(np.int32(update_count))]))


class HostChunks:
    """Steps all of a member's environments on the host; each device learns from its shard."""

    def __init__(self, job: Job, workers: DeviceLayout, example: TrainState) -> None:
        _keep_freed_memory()
        config, env, _ = job
        assert isinstance(env, HostEnv)
        self._env, self._workers, self._rollout_steps = env, workers, config.algo.rollout_steps
        self._generators: dict[int, np.random.Generator] = {}
        algorithm = get_algorithm(config.algo)

        def learn(state: TrainState, batch: rollout.Batch) -> tuple[TrainState, Metrics]:
            return train_step.learn(state, batch, state.get_update_key())

        key: Any = np.zeros(2, np.uint32)
        carry = jax.device_get(algorithm.initial_carry(example.learner, config.num_envs))
        self._envs = [rollout.init(env, key, config.num_envs, carry) for _ in config.members]
        inputs = carry, self._envs[0].obs, Masks(), key
        self._actor = _HostActor(job, workers, example.learner, *inputs)
        # One real environment step gives the shapes and dtypes of a batch.
        dummy_output = self._actor.make_zero_results()
        _, batch, _ = rollout.collect(env, lambda *_: dummy_output, self._envs[0], key, 1)
        batch = batch.map_envs(lambda x, axis: x.repeat(self._rollout_steps, 0) if axis else x)
        self._learn = workers.compile(
            learn, example, batch.split(len(workers)), donate=True, title="the update"
        )
        self._is_finite = workers.compile(
            train_step.is_finite, example.learner, title="the divergence check"
        )

    def run(
        self, packs: list[TrainState], update_count: int
    ) -> tuple[list[TrainState], list[ChunkReport]]:
        results = [self._run_member(n, state, update_count) for n, state in enumerate(packs)]
        return [state for state, _ in results], [report for _, report in results]

    def wait(self) -> None:
        for program in (self._actor.program, self._learn, self._is_finite):
            program.wait()
        _release_freed_memory()

    def close(self) -> None:
        for envs in self._envs:
            envs.env.close()

    def _run_member(
        self, member_index: int, state: TrainState, update_count: int
    ) -> tuple[TrainState, ChunkReport]:
        envs, rows = self._envs[member_index], []
        if (
            member_index not in self._generators
        ):  # Deferred, since a resume changes the update count.
            key, completed_updates = unreplicate(jax.device_get((state.key, state.learner.updates)))
            self._generators[member_index] = np.random.default_rng([*key, int(completed_updates)])
            envs = envs._replace(obs=envs.env.reset(self._generators[member_index]).obs)
        keys: Any = self._generators[member_index].integers(
            2**32, size=(update_count, 2), dtype=np.uint32
        )
        for key in keys:
            act = self._actor.bind(state.learner)
            envs, batch, episodes = rollout.collect(self._env, act, envs, key, self._rollout_steps)
            state, metrics = self._learn(state, batch.split(len(self._workers)))
            rows.append(get_first_shard(metrics) | train_step.get_episode_metrics(episodes))
        self._envs[member_index] = envs
        history = jax.tree.map(lambda *x: np.reshape(x, (1, -1)), *jax.device_get(rows))
        return state, ChunkReport(
            history, bool(np.all(jax.device_get(self._is_finite(state.learner))))
        )


class _HostActor:
    """Acts on the first device, or on all if convolutions outweigh the cost of dispatch."""

    def __init__(self, job: Job, workers: DeviceLayout, learner: Learner, *inputs: Any) -> None:
        algo, self._workers = job.config.algo, workers
        self._is_sharded = len(workers) > 1 and torso.has_convolutions(job.env.spec, algo.network)
        act = get_algorithm(algo).act

        def act_on_first_device(shard: Any, *inputs: Any) -> Any:
            carry, obs, masks, key = inputs
            return act(jax.tree.map(lambda x: x[0], shard), carry, obs, masks, key, None)

        def act_on_shard(learner: Learner, inputs_shard: Any, key: jax.Array) -> Any:
            carry, obs, masks = inputs_shard
            return act(learner, carry, obs, masks, collectives.fold_in_axis_index(key, AXIS), AXIS)

        if self._is_sharded:
            self.program = workers.compile(
                act_on_shard, learner, *self._shard_inputs(inputs), title="the actor"
            )
        else:
            self.program = workers.compile_for_first_device(
                act_on_first_device, get_first_shard(learner), *inputs, title="the actor"
            )

    def bind(self, learner: Learner) -> rollout.Act:
        if self._is_sharded:
            return lambda *inputs: self._copy_to_host(
                self.program(learner, *self._shard_inputs(inputs))
            )
        shard = get_first_shard(learner)
        return lambda *inputs: self._copy_to_host(self.program(shard, *inputs))

    def make_zero_results(self) -> Any:
        return self._copy_to_host(self.program.make_zero_results())

    def _shard_inputs(self, inputs: tuple[Any, ...]) -> Any:
        return self._workers.shard(inputs[:-1]), self._workers.replicate(inputs[-1])

    def _copy_to_host(self, results: Any) -> Any:
        results = jax.tree.map(np.asarray, results)
        return unshard(results) if self._is_sharded else results


def _keep_freed_memory() -> None:
    """Stops glibc from returning freed memory to the OS. Each call frees megabytes that the next
    one needs, and the page faults would take a fifth of an Atari run."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_max = -1, -2, -4
        for option, value in ((trim_threshold, 2**30), (top_pad, 2**28), (mmap_max, 0)):
            ctypes.CDLL(None).mallopt(option, value)


def _release_freed_memory() -> None:
    """Returns the memory that the compiler has freed, which `_keep_freed_memory` would retain."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
