"""A replay buffer of any pytree, with uniform or prioritized sampling.

Prioritized replay follows Schaul et al. 2016 (arXiv:1511.05952). Each environment has its own
ring buffer, and every array has a leading environment axis. So a buffer is sharded over devices
like a rollout, and a checkpoint restores on any number of devices.
"""

import math
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

_BRANCHING_FACTOR = 16  # Of the sum tree. A CPU adds that many children in one instruction.


class Indices(NamedTuple):
    env: jax.Array
    slot: jax.Array


class ReplayBuffer(NamedTuple):
    """The buffer's state. `sums` is empty for uniform sampling."""

    items: Any  # Leaves are [envs, slots, ...].
    cursor: jax.Array  # [envs], the next slot to write
    filled: jax.Array  # [envs], how many slots hold an item
    sums: tuple[jax.Array, ...]  # The sum tree's levels, from priorities to roots [envs, 1].
    top_priority: jax.Array  # [envs], the highest so far
    frames: Any = None  # A pytree of the `FrameStore`s into which the items point, if any.

    @classmethod
    def create(cls, example: object, add_count: int, prioritized: bool = False) -> Self:
        """An empty buffer for `add_count` batches like `example`, with leaves [envs, n, ...]."""
        env_count, items_per_env = jax.tree.leaves(example)[0].shape[:2]
        items = jax.tree.map(
            lambda x: jnp.zeros((env_count, add_count * items_per_env, *x.shape[2:]), x.dtype),
            example,
        )
        widths = [add_count * items_per_env]
        while widths[-1] > 1:
            widths.append(math.ceil(widths[-1] / _BRANCHING_FACTOR))
        widths = (
            [_BRANCHING_FACTOR * parents for parents in widths[1:]] + [1] if prioritized else []
        )
        sums = tuple(jnp.zeros((env_count, width), jnp.float32) for width in widths)
        cursor, filled = jnp.zeros((2, env_count), jnp.int32)  # One array cannot be donated twice.
        return cls(items, cursor, filled, sums, jnp.ones(env_count, jnp.float32))

    @property
    def size(self) -> jax.Array:
        return self.filled.sum()

    @property
    def slot_count(self) -> int:
        return jax.tree.leaves(self.items)[0].shape[1]

    def add(self, items: object) -> Self:
        """Writes `items` [envs, n, ...] over the oldest ones, with the maximum priority so far.

        Under `jit` with donation, or in a loop, the update is in place.
        """

        def write(ring: jax.Array, new: jax.Array) -> jax.Array:
            return jax.lax.dynamic_update_slice_in_dim(ring, new.astype(ring.dtype), start, 1)

        start, (env_count, items_per_env) = self.cursor[0], jax.tree.leaves(items)[0].shape[:2]
        replay = self._replace(
            items=jax.tree.map(write, self.items, items),
            cursor=(self.cursor + items_per_env) % self.slot_count,
            filled=jnp.minimum(self.filled + items_per_env, self.slot_count),
        )
        env, offset = jnp.divmod(jnp.arange(env_count * items_per_env), items_per_env)
        max_priority = jnp.broadcast_to(self.top_priority.max(), env.shape)
        return replay.update_priorities(Indices(env, start + offset), max_priority)

    def sample(self, key: jax.Array, count: int) -> tuple[Indices, jax.Array]:
        """Samples `count` indices with replacement, with P(i) = priority_i / Σ priorities.

        Also returns size * P(i) [count], from which importance weights follow. It is 1 for a
        uniform buffer.
        """
        if not self.sums:
            index = jax.random.randint(key, (count,), 0, self.size)
            slot, env = jnp.divmod(index, len(self.filled))
            return Indices(env, slot), jnp.ones(count, jnp.float32)
        roots = self.sums[-1][:, 0]
        # Stratified sampling: one sample from each of `count` equal segments of the total.
        mass = (jnp.arange(count) + jax.random.uniform(key, (count,))) * (roots.sum() / count)
        env, mass = _search_prefix_sum(roots[None], mass)
        node = jnp.zeros_like(env)
        for level in self.sums[-2::-1]:
            child, mass = _search_prefix_sum(_get_children(level, env, node), mass)
            node = node * _BRANCHING_FACTOR + child
        return Indices(env, node), self.sums[0][env, node] * self.size / roots.sum()

    def read(self, indices: Indices) -> Any:
        """The items at `indices` [count], with leaves [count, ...]."""
        return jax.tree.map(lambda x: x.at[*indices].get(mode="promise_in_bounds"), self.items)

    def get_window(self, indices: Indices, length: int) -> tuple[Indices, jax.Array]:
        """The indices [length, count] of each item and its successors in the same environment.

        Also returns whether each is stored [length, count]: false from the write position on.
        """
        offsets = jnp.arange(length)[:, None]
        successor_count = (self.cursor[0] - 1 - indices.slot) % self.slot_count
        slot = (indices.slot[None] + offsets) % self.slot_count
        window = Indices(jnp.broadcast_to(indices.env, slot.shape), slot)
        return window, offsets <= successor_count[None]

    def update_priorities(self, indices: Indices, priorities: jax.Array) -> Self:
        """Sets `priorities` [count], to which alpha is already applied. A no-op if uniform."""
        if not self.sums:
            return self
        (env, node), priorities = indices, priorities.astype(jnp.float32)
        sums = [self.sums[0].at[env, node].set(priorities)]
        for level in self.sums[1:]:  # Recomputed, so that rounding errors do not accumulate.
            node = node // _BRANCHING_FACTOR
            sums.append(level.at[env, node].set(_get_children(sums[-1], env, node).sum(-1)))
        top_priority = jnp.maximum(self.top_priority, priorities.max())
        return self._replace(sums=tuple(sums), top_priority=top_priority)


def _get_children(level: jax.Array, env: jax.Array, parent: jax.Array) -> jax.Array:
    return (
        level.reshape(len(level), -1, _BRANCHING_FACTOR)
        .at[env, parent]
        .get(mode="promise_in_bounds")
    )


def _search_prefix_sum(weights: jax.Array, mass: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each `mass`, the index of the nonzero weight that contains it, and the remainder."""
    starts = weights.cumsum(-1) - weights
    is_reached = (weights > 0) & (starts <= mass[:, None])
    chosen = jnp.where(is_reached, jnp.arange(weights.shape[-1])[None], 0).max(-1)
    return chosen, mass - jnp.where(is_reached, starts, 0).max(-1)
