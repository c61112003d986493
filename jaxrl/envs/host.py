"""Environments that are not JAX functions. They are stepped in batches on the host, in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.envs.wrappers import OBS_LIMIT, REWARD_LIMIT, truncate_diverged
from jaxrl.ops import trees

DEFAULT_MAX_STEPS = 27_000  # 30 minutes of Atari. It bounds the length of an evaluation.


class Simulators(Protocol):
    """A batch of unwrapped environments: no auto-reset, time limit or episode statistics.

    Arrays are NumPy arrays of shape [envs, ...], newly allocated on every call.
    """

    def reset(self, reset_mask: np.ndarray, seeds: np.ndarray | None) -> Observation:
        """Resets the environments where `reset_mask` is true, and returns all observations.

        `seeds` [envs] is given on the first reset of a training run or an evaluation batch, and is
        None after an episode ends.
        """

    def step(self, actions: Any) -> TimeStep:
        """Steps all environments. `actions` are in the environment's units."""

    def render_frame(self) -> Any:
        """Optional. Renders environment 0 as an RGB image or a MuJoCo `qpos`; None if it cannot."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class HostEnv:
    """An environment that is not a JAX function, such as Atari or a Gymnasium environment.

    Attributes:
        spec: Describes one environment, which has a single agent.
        simulators: `simulators(num_envs)` creates a batch with `reset(reset_mask, seeds)`,
            `step(actions)` and `close()`. For a video it is called with `render=True`.
        indexed: The same environment with its actions flattened to one index, for stored runs that
            were trained with that encoding.
    """

    spec: Spec
    simulators: Callable[..., Simulators]
    indexed: "HostEnv | None" = None

    def match_actions(self, trained: Spec) -> "HostEnv":
        """Returns the variant with the action space of `trained`, if there is one."""
        if self.indexed and self.indexed.spec.action_space == trained.action_space:
            return self.indexed
        return self

    def open(self, num_envs: int, **options: bool) -> "HostBatch":
        """Creates `num_envs` environments. `options` go to `simulators`."""
        return HostBatch(self.simulators(num_envs, **options), num_envs, self.spec.max_steps)


class HostBatch:
    """The host's equivalent of `wrap`: time limit, statistics, NaN guard and auto-reset.

    Arrays in its time steps are [envs, ...].
    """

    def __init__(self, simulators: Simulators, num_envs: int, max_steps: int) -> None:
        self.simulators, self._max_steps = simulators, max_steps
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, np.int32)
        self._reset_diverged = np.zeros(num_envs, bool)

    def reset(self, generator: np.random.Generator) -> TimeStep:
        """Resets all environments, each with its own seed from `generator`."""
        all_false: Any = np.zeros(len(self._lengths), bool)
        obs = self._reset_where(~all_false, generator.integers(2**31, size=len(all_false)))
        return TimeStep(obs, all_false.astype(np.float32), all_false, all_false)

    def step(self, actions: Any) -> TimeStep:
        """`actions` are in the task's units: an array [envs, ...], or a dict or tuple of them."""
        is_nested = isinstance(actions, dict | tuple)
        actions = jax.tree.map(np.asarray, actions) if is_nested else np.asarray(actions)
        timestep = self.simulators.step(actions)
        diverged = (
            self._reset_diverged
            | self._find_out_of_range(timestep.obs, OBS_LIMIT)
            | self._find_out_of_range(timestep.reward, REWARD_LIMIT)
        )
        timestep = truncate_diverged(timestep, diverged) if diverged.any() else timestep
        self._returns, self._lengths = self._returns + timestep.reward, self._lengths + 1
        timestep = timestep.replace(
            truncated=np.asarray(timestep.truncated) | (self._lengths >= self._max_steps),
            final_obs=timestep.obs,
            episode_return=self._returns,
            episode_length=self._lengths,
            diverged=diverged,
            reset_diverged=self._reset_diverged,
        )
        done = np.asarray(timestep.done)
        return timestep.replace(obs=self._reset_where(done)) if done.any() else timestep

    def close(self) -> None:
        self.simulators.close()

    def _reset_where(self, reset_mask: np.ndarray, seeds: np.ndarray | None = None) -> Observation:
        self._returns, self._lengths = (
            np.where(reset_mask, 0, x) for x in (self._returns, self._lengths)
        )
        obs = self.simulators.reset(reset_mask, seeds)
        diverged = self._find_out_of_range(obs, OBS_LIMIT)
        self._reset_diverged = diverged & reset_mask  # The first step reports it.
        return trees.zero_where(diverged, obs) if diverged.any() else obs

    def _find_out_of_range(self, tree: Any, limit: float) -> Any:
        """Returns a mask [envs] of where any float is NaN or at least `limit` in magnitude."""
        in_range = np.ones(len(self._lengths), bool)
        for x in jax.tree.leaves(tree):
            if x.dtype.kind == "f":
                in_range &= (np.abs(x) < limit).reshape(len(x), -1).all(1)
        return ~in_range
