"""Evaluates policies on a fixed number of complete episodes, each in its own environment."""

import abc
import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algos.rollout import get_agent_endings
from jaxrl.envs import Env, HostEnv, Spec, TimeStep
from jaxrl.envs.host import HostBatch
from jaxrl.networks import Carry, Policy
from jaxrl.ops import trees
from jaxrl.runner.parallel.sharding import DeviceLayout, UnbatchedArguments, unshard
from jaxrl.runner.reporting import metrics

Scores = dict[str, Any]  # A metric that was NaN is None, since JSON has no NaN.

MAX_EPISODE_BATCH = 1024  # On each device.
_MAX_EPISODES_ON_HOST = 16
_EVALUATION_STREAM = 2**31  # Separates evaluation keys from the training keys of the same seed.


class EpisodeResult(NamedTuple):
    episode_return: jax.Array  # The mean over agents.
    length: jax.Array
    diverged: jax.Array
    measures: dict[str, jax.Array]


class EpisodeState(NamedTuple):
    """The state of one episode in progress."""

    state: Any  # The environment's.
    timestep: TimeStep
    carry: Carry
    key: jax.Array


class BaseEvaluator(abc.ABC):
    @abc.abstractmethod
    def run_episodes(
        self, policies: list[Policy], seeds: list[int], rounds: list[int]
    ) -> list[EpisodeResult]:
        """Returns each member's results as arrays [episodes], determined by its seed and round."""

    @abc.abstractmethod
    def wait(self) -> None:
        """Blocks until any compilation has finished."""

    def __call__(self, policies: list[Policy], seeds: list[int]) -> list[Scores]:
        """Returns each member's scores in round 0, which no evaluation during training uses."""
        return list(map(summarize, self.run_episodes(policies, seeds, [0] * len(seeds))))


def make_evaluator(
    env: Env | HostEnv, workers: DeviceLayout, example_policy: Policy, episodes: int, greedy: bool
) -> BaseEvaluator:
    if isinstance(env, HostEnv):
        return HostEvaluator(env, episodes, greedy)
    return Evaluator(env, workers, example_policy, episodes, greedy)


def make_episode_keys(stream: jax.Array, episode_indices: jax.Array) -> jax.Array:
    """Returns a key for each of `episode_indices`. `stream` is uint32 [seed, round]."""
    key = jax.random.fold_in(jax.random.key(stream[0]), stream[1] + jnp.uint32(_EVALUATION_STREAM))
    return jax.vmap(functools.partial(jax.random.fold_in, key))(episode_indices)


def get_final_episode_keys(seed: int, episodes: int) -> jax.Array:
    """Returns the keys [episodes] that `jaxrl.evaluate` uses with `seed`."""
    return make_episode_keys(jnp.array([seed, 0], jnp.uint32), jnp.arange(episodes))


def reset_episode(env: Env, policy: Policy, key: jax.Array) -> EpisodeState:
    reset_key, run_key = jax.random.split(key)
    return EpisodeState(*env.reset(reset_key), policy.initial_carry(), run_key)


def step_episode(
    env: Env, greedy: bool, policy: Policy, episode: EpisodeState
) -> tuple[EpisodeState, jax.Array, dict[str, jax.Array]]:
    """Returns the next episode state, the action and the channel's records."""
    action_key, env_key = jax.random.split(
        jax.random.fold_in(episode.key, episode.timestep.episode_length)
    )
    action, carry, records = policy.observed_step(
        episode.timestep.obs, episode.carry, None if greedy else action_key, episode.timestep.masks
    )
    state, timestep = env.step(env_key, episode.state, action)
    carry = trees.zero_where(get_agent_endings(timestep)[0], carry)
    return EpisodeState(state, timestep, carry, episode.key), action, records


def run_episode(env: Env, greedy: bool, policy: Policy, key: jax.Array) -> EpisodeResult:
    last = jax.lax.while_loop(
        lambda episode: ~episode.timestep.done,
        lambda episode: step_episode(env, greedy, policy, episode)[0],
        reset_episode(env, policy, key),
    ).timestep
    return get_episode_result(env.spec, last)


def get_episode_result(spec: Spec, last: TimeStep) -> EpisodeResult:
    """Reads the result from an episode's last time step, which may have batch axes."""
    side_returns = spec.average_by_side(last.episode_return)
    measures = {f"return_mean_{side}": x for side, x in side_returns.items()} | last.measures
    team_axes = tuple(range(-len(spec.team_shape), 0))
    mean_return = last.episode_return.mean(team_axes)
    return EpisodeResult(mean_return, last.episode_length, last.diverged, measures)


class Evaluator(BaseEvaluator):
    """Evaluates in one compiled program. The episodes do not depend on the batch size."""

    def __init__(
        self,
        env: Env,
        workers: DeviceLayout,
        example_policy: Policy,
        episodes: int,
        greedy: bool = True,
    ) -> None:
        self._workers, self._episodes = workers, episodes
        self._batch_size = len(workers) * min(math.ceil(episodes / len(workers)), MAX_EPISODE_BATCH)

        def run_episodes(
            policy: Policy, stream: jax.Array, episode_indices: jax.Array
        ) -> EpisodeResult:
            keys = make_episode_keys(stream, episode_indices)
            return jax.vmap(functools.partial(run_episode, env, greedy, policy))(keys)

        inputs = next(workers.pack([self._make_arguments(example_policy, 0, 0, 0)]))
        self._program = workers.compile(
            run_episodes,
            *inputs,
            unbatched=UnbatchedArguments(in_workers=("0",)),
            title="the evaluation",
        )

    def run_episodes(
        self, policies: list[Policy], seeds: list[int], rounds: list[int]
    ) -> list[EpisodeResult]:
        batches = []
        for first_index in range(0, self._episodes, self._batch_size):
            members = zip(policies, seeds, rounds, strict=True)
            packs = self._workers.pack(
                self._make_arguments(*member, first_index) for member in members
            )
            batches.append(map(unshard, self._workers.unpack([self._program(*x) for x in packs])))
        return [_concatenate(list(parts), self._episodes) for parts in zip(*batches, strict=True)]

    def wait(self) -> None:
        self._program.wait()

    def _make_arguments(
        self, policy: Policy, seed: int, round_index: int, first_index: int
    ) -> tuple[object, ...]:
        shared = policy, np.array([seed, round_index], np.uint32)
        episode_indices = np.arange(first_index, first_index + self._batch_size, dtype=np.uint32)
        return *self._workers.replicate(shared), self._workers.shard(episode_indices)


@dataclass(frozen=True)
class HostEvaluator(BaseEvaluator):
    """Evaluates in batches of host environments, separate from the training ones."""

    env: HostEnv
    episodes: int
    greedy: bool

    def run_episodes(
        self, policies: list[Policy], seeds: list[int], rounds: list[int]
    ) -> list[EpisodeResult]:
        return [
            self._evaluate_member(*member) for member in zip(policies, seeds, rounds, strict=True)
        ]

    def wait(self) -> None:
        """Nothing is compiled ahead."""

    def _evaluate_member(self, policy: Policy, seed: int, round_index: int) -> EpisodeResult:
        generator = np.random.default_rng([seed, round_index, _EVALUATION_STREAM])
        policy = jax.device_put(policy)
        batch_count = math.ceil(self.episodes / _MAX_EPISODES_ON_HOST)
        with contextlib.closing(self.env.open(math.ceil(self.episodes / batch_count))) as envs:
            results = [self._run_batch(policy, envs, generator) for _ in range(batch_count)]
        return _concatenate(results, self.episodes)

    def _run_batch(
        self, policy: Policy, envs: HostBatch, generator: np.random.Generator
    ) -> EpisodeResult:
        """Runs one episode in each environment, and ignores those after an auto-reset."""
        is_running: Any = np.array(True)
        result = None
        first = envs.reset(generator)
        for _, timestep in iterate_host_steps(envs, self.greedy, policy, generator, first):
            latest = get_episode_result(self.env.spec, timestep)
            result = trees.select(is_running, latest, result or latest)
            is_running = is_running & ~timestep.done
            if not is_running.any():
                break
        assert result is not None
        return result


def iterate_host_steps(
    envs: HostBatch,
    greedy: bool,
    policy: Policy,
    generator: np.random.Generator,
    timestep: TimeStep,
) -> Iterator[tuple[jax.Array, TimeStep]]:
    """Yields each action and its time step without end, starting from the reset `timestep`."""
    carry = policy.initial_carry(timestep.reward.shape)
    while True:
        key: Any = None if greedy else generator.integers(2**32, size=2, dtype=np.uint32)
        action, carry = policy.step(timestep.obs, carry, key)
        timestep = envs.step(action)
        yield action, timestep
        carry = trees.zero_where(get_agent_endings(timestep)[0], carry)


def _concatenate(batches: list[EpisodeResult], episodes: int) -> EpisodeResult:
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes].astype(float), *batches)


def summarize(results: EpisodeResult) -> Scores:
    """Returns the means of the return, the length and the environment's episode metrics."""
    return {
        "episodes": len(results.length),
        "return_mean": float(results.episode_return.mean()),
        "return_std": float(results.episode_return.std()),
        "length_mean": float(results.length.mean()),
        "diverged_episodes": int(results.diverged.sum()),
        **{
            name: metrics.compute_mean(values.tolist()) for name, values in results.measures.items()
        },
    }
