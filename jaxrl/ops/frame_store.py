"""Stores image observations as bytes, with each frame once.

An observation is a stack of `depth` frames, stored as a pointer to a contiguous slice of its
environment's ring buffer. A step appends one frame, and a reset a whole stack. Frames are shared
only where their bytes are equal, so any sequence of observations is stored exactly.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp


class FrameStore(NamedTuple):
    """Every array has a leading environment axis, as those of a `ReplayBuffer` do."""

    frames: jax.Array  # [envs, capacity, frame_size] uint8
    cursor: jax.Array  # [envs], the number of frames written, modulo `pointer_period`
    newest_stack: jax.Array  # [envs, depth, frame_size], a copy of the frames before the cursor

    @classmethod
    def create(cls, env_count: int, capacity: int, depth: int, frame_size: int) -> Self:
        return cls(
            jnp.zeros((env_count, capacity, frame_size), jnp.uint8),
            jnp.zeros(env_count, jnp.int32),
            jnp.zeros((env_count, depth, frame_size), jnp.uint8),
        )

    @property
    def capacity(self) -> int:
        return self.frames.shape[1]

    @property
    def depth(self) -> int:
        return self.newest_stack.shape[1]

    @property
    def pointer_period(self) -> int:
        """Pointers wrap around at this. It exceeds the frames that `capacity` steps can append, so
        a pointer's age is unambiguous for that many steps."""
        return (2 * self.depth + 1) * self.capacity

    def add(self, obs: jax.Array, next_obs: jax.Array) -> tuple[Self, jax.Array, jax.Array]:
        """Appends consecutive transitions, and returns the store and the pointers [time, envs] to
        `obs` and to `next_obs`.

        Both are [time, envs, depth, frame_size] uint8, with 2 * depth * time <= `capacity`. Under
        `jit` with donation, or in a loop, the update is in place.
        """
        previous = jnp.concatenate([self.newest_stack[None], next_obs[:-1]])
        obs_counts = jnp.where((obs == previous).all((2, 3)), 0, self.depth)
        is_shifted = (next_obs[:, :, :-1] == obs[:, :, 1:]).all((2, 3))
        next_counts = jnp.where(is_shifted, 1, self.depth)
        next_ends = self.cursor[None] + (obs_counts + next_counts).cumsum(0, dtype=jnp.int32)
        obs_ends = next_ends - next_counts

        frames = self._write(self.frames, obs, obs_ends, obs_counts)
        frames = self._write(frames, next_obs, next_ends, next_counts)
        store = self._replace(
            frames=frames, cursor=next_ends[-1] % self.pointer_period, newest_stack=next_obs[-1]
        )
        pointers, next_pointers = (
            (ends - self.depth) % self.pointer_period for ends in (obs_ends, next_ends)
        )
        return store, pointers, next_pointers

    def read(self, env: jax.Array, pointers: jax.Array) -> jax.Array:
        """The stacks [..., depth, frame_size] at `pointers` [...] of environments `env` [...]."""
        indices = self._list_frame_indices(pointers)
        return self.frames.at[env[..., None], indices].get(mode="promise_in_bounds")

    def contains(self, env: jax.Array, pointers: jax.Array) -> jax.Array:
        """Whether no frame of each stack has been overwritten. Shapes are as for `read`."""
        return (self.cursor[env] - pointers) % self.pointer_period <= self.capacity

    def _list_frame_indices(self, pointers: jax.Array) -> jax.Array:
        offsets = jax.lax.broadcasted_iota(jnp.int32, (*pointers.shape, self.depth), pointers.ndim)
        return (pointers[..., None] + offsets) % self.capacity

    def _write(
        self, frames: jax.Array, stacks: jax.Array, ends: jax.Array, counts: jax.Array
    ) -> jax.Array:
        """Writes the last `counts` [time, envs] frames of each stack, up to the position `ends`."""
        indices = self._list_frame_indices(ends - self.depth)
        env, offsets = (jax.lax.broadcasted_iota(jnp.int32, indices.shape, x) for x in (1, 2))
        is_new = offsets >= self.depth - counts[..., None]
        return frames.at[env, jnp.where(is_new, indices, self.capacity)].set(stacks, mode="drop")
