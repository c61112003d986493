"""Wrappers: the NaN guard, the time limit, episode statistics and automatic resets."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxrl import lanes
from jaxrl.envs import step_samples
from jaxrl.envs.protocol import Env, TimeStep, at_progress, restrict_resets
from jaxrl.envs.spaces import Spec
from jaxrl.lanes import keys
from jaxrl.ops import trees

# Magnitudes from which a step counts as diverged. Observations are standardised, so they may be any
# int64. Rewards are not always, and the square of a return must stay finite in float32.
OBS_LIMIT, REWARD_LIMIT = 1e19, 1e10
_RESET_DIVERGED = -1  # `EpisodeState.length` between a diverged reset and the step that reports it.


def wrap(task: Env, max_steps: int | None = None) -> Env:
    """Adds the NaN guard, statistics, automatic resets and a time limit, by default the spec's."""
    return AutoReset(Episodes(task, max_steps or task.spec.max_steps))


def unwrap_env(env: Any) -> Any:
    """The task inside all wrappers."""
    return unwrap_env(env.env) if isinstance(env, Wrapper | Vectorized) else env


def has_kernel(env: Any) -> bool:
    """Whether lanes compiles the task's step, or its physics."""
    return isinstance(env, Vectorized) or getattr(unwrap_env(env), "has_kernel", False)


def unwrap_state(state: Any) -> Any:
    return state.task if isinstance(state, EpisodeState) else state


@dataclass(frozen=True)
class Wrapper:
    env: Env

    @property
    def spec(self) -> Spec:
        return self.env.spec

    def at_progress(self, progress: jax.Array) -> Self:
        curriculum_env = at_progress(self.env, progress)
        return self if curriculum_env is self.env else dataclasses.replace(self, env=curriculum_env)

    def restrict_resets(self, is_needed: jax.Array) -> Self:
        return dataclasses.replace(self, env=restrict_resets(self.env, is_needed))


def truncate_diverged(timestep: TimeStep, diverged: jax.Array) -> TimeStep:
    """Where a step `diverged`, it reports zeros and truncates its episode."""
    names = "obs", "reward", "training_reward", "reward_terms", "measures"
    return timestep.replace(
        **trees.zero_where(diverged, {name: getattr(timestep, name) for name in names}),
        terminated=timestep.terminated & ~diverged,
        truncated=timestep.truncated | diverged,
        diverged=diverged,
    )


class EpisodeState(NamedTuple):
    task: Any
    length: jax.Array
    total_reward: jax.Array


@dataclass(frozen=True)
class Episodes(Wrapper):
    """Adds up each episode's steps and rewards, and truncates it after `max_steps`.

    It also truncates an episode that diverges. If the reset did, the first step reports it.
    Time steps are float32, also where the task computes in float64.
    """

    max_steps: int

    @property
    def spec(self) -> Spec:
        return dataclasses.replace(self.env.spec, max_steps=self.max_steps)

    def reset(self, key: jax.Array) -> tuple[EpisodeState, TimeStep]:
        task, timestep = self.env.reset(key)
        timestep = trees.narrow_floats(timestep)
        diverged, false = ~trees.is_bounded(timestep.obs, OBS_LIMIT), jnp.array(False)
        state = EpisodeState(task, jnp.zeros((), jnp.int32), jnp.zeros_like(timestep.reward))
        timestep = self._report(state, timestep).replace(
            obs=trees.zero_where(diverged, timestep.obs), diverged=false, reset_diverged=false
        )
        return state._replace(length=jnp.where(diverged, _RESET_DIVERGED, state.length)), timestep

    def step(
        self, key: jax.Array, state: EpisodeState, action: jax.Array
    ) -> tuple[EpisodeState, TimeStep]:
        task, timestep = self.env.step(key, state.task, trees.narrow_floats(action))
        if jax.config.jax_enable_x64:  # Default dtypes are then wider than those of a state.
            task, timestep = trees.cast_like(task, state.task), trees.narrow_floats(timestep)
        reset_diverged = state.length == _RESET_DIVERGED
        in_range = trees.is_bounded(timestep.obs, OBS_LIMIT) & trees.is_bounded(
            (timestep.reward, timestep.training_reward), REWARD_LIMIT
        )
        timestep = truncate_diverged(timestep, reset_diverged | ~in_range)
        length = jnp.maximum(state.length, 0) + 1
        state = EpisodeState(task, length, state.total_reward + timestep.reward)
        return state, self._report(state, timestep).replace(reset_diverged=reset_diverged)

    def _report(self, state: EpisodeState, timestep: TimeStep) -> TimeStep:
        return timestep.replace(
            truncated=timestep.truncated | (state.length >= self.max_steps),
            episode_return=state.total_reward,
            episode_length=state.length,
        )


@dataclass(frozen=True)
class AutoReset(Wrapper):
    """Starts a new episode, from a fresh random state, in the step that ends the last one."""

    uses_branch: bool = False  # A kernel skips a branch. Plain vmap cannot, and is slowed by one.

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        state, timestep = self.env.reset(key)
        return state, timestep.replace(final_obs=timestep.obs, final_masks=timestep.masks)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        step_key, reset_key = jax.random.split(key)
        state, last = self.env.step(step_key, state, action)
        continued = state, last.obs, last.masks

        def reset_episode() -> Any:
            initial_state, first = restrict_resets(self.env, last.done).reset(reset_key)
            return initial_state, first.obs, first.masks

        def reset_where_done() -> Any:
            return trees.select(last.done, reset_episode(), continued)

        if self.uses_branch:
            state, obs, masks = jax.lax.cond(last.done, reset_episode, lambda: continued)
        elif hasattr(unwrap_env(self), "restrict_resets") and jax.default_backend() == "cpu":
            # In most steps no robot's episode ends. On an accelerator, a branch waits for the host.
            is_any_done = _any_in_batch(last.done)
            state, obs, masks = jax.lax.cond(is_any_done, reset_where_done, lambda: continued)
        else:
            state, obs, masks = reset_where_done()
        return state, last.replace(obs=obs, masks=masks, final_obs=last.obs, final_masks=last.masks)


@jax.custom_batching.custom_vmap
def _any_in_batch(flag: jax.Array) -> jax.Array:
    """Under `vmap`, one unbatched flag for all instances, on which `cond` stays a branch."""
    return flag


@_any_in_batch.def_vmap
def _reduce_batch(size: int, is_batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return _any_in_batch(flags.any(0) if is_batched[0] else flags), False


@dataclass(frozen=True)
class KeysAsIntegers(Wrapper):
    """For a task that keeps random keys in its state, since a checkpoint holds only numbers."""

    dtypes: Any  # Of each leaf of the task's own state.

    @classmethod
    def wrap_if_needed(cls, env: Env) -> Env:
        state, _ = jax.eval_shape(env.reset, jax.eval_shape(jax.random.key, 0))
        dtypes = tuple(x.dtype for x in jax.tree.leaves(state))
        return cls(env, dtypes) if any(map(keys.is_key, dtypes)) else env

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        state, timestep = self.env.reset(key)
        return keys.unwrap(state), timestep

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        state, timestep = self.env.step(key, keys.wrap(state, self.dtypes), action)
        return keys.unwrap(state), timestep


class Muted(Wrapper):
    """Masks all messages between agents."""

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return self._mute(*self.env.reset(key))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        return self._mute(*self.env.step(key, state, action))

    def _mute(self, state: Any, timestep: TimeStep) -> tuple[Any, TimeStep]:
        adjacency = jnp.zeros(self.spec.team_shape * 2, bool)
        return state, timestep.replace(masks=timestep.masks._replace(hears=adjacency))


class Vectorized:
    """Runs a whole step, with whatever wrappers are inside it, as one lanes kernel.

    `base` is the task before `at_progress`, whose argument is traced and so cannot be sampled.
    """

    def __init__(self, env: Env, limit_gpu_size: bool = False, base: Self | None = None) -> None:
        if isinstance(env, AutoReset):
            env = dataclasses.replace(env, uses_branch=True)
        self.env, self.spec = env, env.spec
        self._limit_gpu_size, self._base = limit_gpu_size, base or self
        vectorize = functools.partial(lanes.vectorize, limit_gpu_size=limit_gpu_size)
        sample_steps = functools.partial(step_samples.sample_step_arguments, self._base)
        self.reset = vectorize(env.reset, sample_arguments=step_samples.sample_reset_arguments)
        self.step = vectorize(env.step, sample_arguments=sample_steps)

    def at_progress(self, progress: jax.Array) -> Env:
        curriculum_env = at_progress(self.env, progress)
        if curriculum_env is self.env:
            return self
        return Vectorized(curriculum_env, self._limit_gpu_size, self._base)
