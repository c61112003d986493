"""The environment protocol: two pure functions of one instance, which `jax.vmap` batches."""

from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.envs.spaces import Observation, Spec


class Masks(NamedTuple):
    """Masks for the agents' next step. None allows everything."""

    actions: jax.Array | None = None  # [*team, choices], the legal actions
    alive: jax.Array | None = None  # [*team], the active agents
    hears: jax.Array | None = None  # [listener, speaker], the adjacency matrix for messages


class TimeStep(struct.PyTreeNode):
    """The result of a reset or a step. `*team` is the spec's `team_shape`."""

    obs: Observation  # [*team, *obs_shape], to act on next
    reward: jax.Array  # [*team] float32, raw
    terminated: jax.Array  # The episode reached a terminal state, whose value is 0.
    truncated: jax.Array = struct.field(default_factory=lambda: jnp.array(False))
    masks: Masks = Masks()
    departed: jax.Array | None = None  # [*team], terminated agents whose slot may be reused at once
    measures: dict[str, jax.Array] = struct.field(default_factory=dict)  # Episode metrics.
    training_reward: jax.Array | None = None  # [*team], to learn from in place of `reward`
    life_lost: jax.Array | None = None  # Terminal for learning, while the episode continues.
    is_forced: Any = None  # [*team], where the task executed `forced_action` and not the given one
    forced_action: Any = None  # [*team], as an index into the discrete choices

    # [*team] each. Training logs the mean per step of each term, as reward/<name>.
    reward_terms: dict[str, jax.Array] = struct.field(default_factory=dict)

    # The wrappers fill in the rest.
    final_obs: Any = None  # `obs` before any reset
    final_masks: Masks = Masks()  # `masks` before any reset
    episode_return: Any = None  # [*team], so far, before any reset
    episode_length: Any = None
    diverged: Any = None  # A result was NaN or out of range, so it is zeroed and `truncated`.
    reset_diverged: Any = None  # It diverged because the episode's first observation had.

    @classmethod
    def first(cls, obs: Observation, team_shape: tuple[int, ...] = (), **fields: Any) -> Self:
        """The time step of a reset: zero reward, and not done."""
        return cls(obs, jnp.zeros(team_shape, jnp.float32), jnp.array(False), **fields)

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated


class Env(Protocol):
    """`reset` and `step` return states, and time steps, of one structure, shape and type."""

    @property
    def spec(self) -> Spec: ...

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]: ...

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]: ...


def restrict_resets(env: Env, is_needed: jax.Array) -> Env:
    """The task, whose `reset` may skip its work and return anything unless `is_needed`."""
    return env.restrict_resets(is_needed) if hasattr(env, "restrict_resets") else env


def at_progress(env: Env, progress: jax.Array) -> Env:
    """`env` at the fraction `progress` of a run. One with a curriculum has this method."""
    return env.at_progress(progress) if hasattr(env, "at_progress") else env
