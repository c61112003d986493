"""Converts between rollouts and the items of a replay buffer.

An item is one transition or, for recurrent networks, a segment: one environment's rollout with its
initial carry. A segment may cross episode boundaries. `replay_frames` stores the images.
"""

import math
from typing import Any

import chex
import jax
import jax.numpy as jnp

from jaxrl.algos import replay_frames, rollout
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Discrete, Spec
from jaxrl.ops import collectives, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.replay import Indices, ReplayBuffer
from jaxrl.settings.off_policy import ReplayConfig

_DIVERGED_REWARD = -math.inf  # Encodes `Batch.diverged`, which the buffer does not store.


def create_buffer(
    spec: Spec, config: ReplayConfig, envs: rollout.State, axis_name: AxisName, prioritized: bool
) -> ReplayBuffer:
    """Returns an empty buffer for this device. `envs` gives only shapes and dtypes."""
    num_envs, space = len(jax.tree.leaves(envs.obs)[0]), spec.action_space
    reward = jnp.zeros((num_envs, *spec.team_shape), jnp.float32)
    flag, action = reward.astype(bool), jnp.zeros((*reward.shape, *space.sample_shape), jnp.float32)
    action = action.astype(jnp.int32) if isinstance(space, Discrete) else action
    step = Batch(envs.obs, action, None, reward, flag, flag, envs.obs, flag, envs.masks, envs.masks)
    steps = jax.tree.map(lambda x: jnp.broadcast_to(x, (config.rollout_steps, *x.shape)), step)
    steps_per_rollout = config.rollout_steps * num_envs * collectives.get_axis_size(axis_name)
    rollout_capacity = math.ceil(config.buffer_steps / steps_per_rollout)
    frames = replay_frames.create_stores(
        spec, num_envs, rollout_capacity * config.rollout_steps, config.rollout_steps
    )
    items = jax.eval_shape(
        lambda frames, batch: _encode_batch(spec, frames, batch)[1],
        frames,
        steps._replace(carry=envs.carry),
    )
    return ReplayBuffer.create(items, rollout_capacity, prioritized)._replace(frames=frames)


def add(spec: Spec, replay: ReplayBuffer, batch: Batch, n_steps: int = 1) -> ReplayBuffer:
    """Stores a rollout [time, envs, *team, ...], to be read with windows of up to `n_steps`."""
    frames, items = _encode_batch(spec, replay.frames, batch)
    start, replay = replay.cursor[0], replay._replace(frames=frames).add(items)
    if n_steps > 1 and not _is_recurrent(items) and len(batch.reward) < replay.slot_count:
        replay = _truncate_interrupted_episodes(replay, start)
    return replay


def _encode_batch(spec: Spec, frames: Any, batch: Batch) -> tuple[Any, Batch]:
    """Returns the frame stores with the batch's images added, and the batch as items."""
    if isinstance(spec.action_space, Discrete) and spec.action_space.blends:
        batch = batch._replace(action=spec.action_space.as_vector(batch.action))
    frames, batch = replay_frames.store_images(spec, frames, batch)
    return frames, convert_to_items(batch)


def _truncate_interrupted_episodes(replay: ReplayBuffer, start: jax.Array) -> ReplayBuffer:
    """Marks the step before the slot `start` as truncated, where the next does not follow from it.

    Host environments restart when a run resumes, and an n-step window must not cross that reset.
    """
    items, previous = replay.items, (start - 1) % replay.slot_count
    is_different = jax.tree.map(
        lambda obs, final_obs: (obs[:, start] != final_obs[:, previous]).reshape(len(obs), -1),
        items.obs,
        items.final_obs,
    )
    is_interrupted = jnp.concatenate(jax.tree.leaves(is_different), 1).any(1)
    terminated, truncated = items.terminated[:, previous], items.truncated[:, previous]
    truncated |= trees.broadcast_mask(is_interrupted, terminated) & ~terminated
    truncated = jax.lax.dynamic_update_index_in_dim(items.truncated, truncated, previous, 1)
    return replay._replace(items=items._replace(truncated=truncated))


def convert_to_items(batch: Batch) -> Batch:
    """Returns transitions [envs, items, ...], or segments [envs, 1, time, ...] with carries [envs,
    1, ...].

    Transitions get no time axis of size 1, since XLA would then copy the whole buffer in and out of
    `pmap`.
    """
    departed = jnp.zeros_like(batch.valid) if batch.departed is None else batch.departed
    if batch.diverged is not None:
        batch = batch._replace(reward=jnp.where(batch.diverged, _DIVERGED_REWARD, batch.reward))
    omitted: Any = dict.fromkeys(
        ["log_prob", "value", "draws", "diverged", "reward_terms", "carry"]
    )
    time_major = batch._replace(departed=departed, **omitted)
    env_major = jax.tree.map(lambda x: jnp.swapaxes(x, 0, 1), time_major)._replace(
        carry=batch.carry
    )
    return jax.tree.map(lambda x: x[:, None], env_major) if _is_recurrent(batch) else env_major


def count_steps_per_item(replay: ReplayBuffer) -> int:
    return replay.items.reward.shape[2] if _is_recurrent(replay.items) else 1


def read(
    replay: ReplayBuffer, indices: Indices, n_steps: int = 1, gamma: chex.Numeric = 1.0
) -> Batch:
    """Gathers the items at `indices` as a batch [time, items, *team, ...].

    With `n_steps` > 1, each transition extends over that many steps, discounted by `gamma`.
    Segments are unchanged. Images are pointers, for `replay_frames.load_images`.
    """
    batch = replay.read(indices)
    if n_steps > 1 and not _is_recurrent(batch):
        batch = _extend_transitions(replay, batch, indices, n_steps, gamma)
    diverged = batch.reward == _DIVERGED_REWARD
    batch = batch._replace(reward=jnp.where(diverged, 0, batch.reward), diverged=diverged)
    if not _is_recurrent(batch):
        return jax.tree.map(lambda x: x[None], batch)
    return batch.map_envs(lambda x, axis: x.swapaxes(0, axis))


def _extend_transitions(
    replay: ReplayBuffer, first: Batch, indices: Indices, n_steps: int, gamma: chex.Numeric
) -> Batch:
    """Returns n-step transitions [items, *team, ...] that begin with the steps `first`.

    A window ends with the episode, the newest step in the buffer or an agent's departure, and
    before a step that diverged or differs in `valid`. All agents share it.
    """
    window_indices, is_stored = replay.get_window(indices, n_steps)
    window = replay.read(window_indices)  # [n_steps, items, *team]. XLA omits the unread fields.
    diverged = window.reward == _DIVERGED_REWARD
    is_last = window.done | (window.departed & window.valid) | diverged
    is_break = is_last[:-1] | diverged[1:] | (window.valid[1:] != window.valid[:-1])
    is_break = is_break.reshape(*is_break.shape[:2], -1).any(-1) | ~is_stored[1:]
    offsets = jnp.arange(n_steps)[:, None]
    step_count = jnp.where(is_break, offsets[1:], n_steps).min(0)
    discounts = jnp.broadcast_to(gamma**offsets, is_stored.shape)
    rewards = trees.broadcast_mask(discounts, window.reward) * window.reward
    last_slot = (indices.slot + step_count - 1) % replay.slot_count
    return replay.read(Indices(indices.env, last_slot))._replace(
        obs=first.obs,
        action=first.action,
        masks=first.masks,
        reward=trees.zero_where(offsets >= step_count[None], rewards).sum(0),
        step_count=trees.broadcast_mask(step_count, first.reward),
    )


def _is_recurrent(batch: Batch) -> bool:
    return bool(jax.tree.leaves(batch.carry))
