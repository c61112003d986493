"""Moves the pixels of a batch into and out of a replay buffer's `FrameStore`s.

`stores` has the form of an observation: a `FrameStore` for each image, and None for other fields.
In a stored batch, an image is replaced by its pointer, without the team's axis.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algos.rollout import Batch
from jaxrl.envs.spaces import ObservationField, Spec
from jaxrl.ops import trees
from jaxrl.ops.frame_store import FrameStore

# A store has room for one reset in this many steps. With shorter episodes, the oldest items lose
# their frames early. A stack's reset costs several frames, and Atari's episodes are long.
_STEPS_PER_STACK_RESET, _STEPS_PER_IMAGE_RESET = 1000, 8


def create_stores(spec: Spec, num_envs: int, step_count: int, rollout_steps: int) -> Any:
    """Returns empty stores for `step_count` steps of each environment."""

    def create(field: ObservationField) -> FrameStore | None:
        if not field.pixels:
            return None
        depth = _get_depth(spec, field)
        steps_per_reset = _STEPS_PER_STACK_RESET if depth > 1 else _STEPS_PER_IMAGE_RESET
        reset_count = 1 + math.ceil(step_count / min(steps_per_reset, spec.max_steps))
        capacity = max(step_count + depth * reset_count, 2 * depth * rollout_steps)
        frame_size = math.prod((*spec.team_shape, *field.shape)) // depth
        return FrameStore.create(num_envs, capacity, depth, frame_size)

    return spec.map_obs(create)


def store_images(spec: Spec, stores: Any, batch: Batch) -> tuple[Any, Batch]:
    """Adds a rollout's images to `stores`, and returns those and the batch with pointers."""

    def add(field: ObservationField, store: FrameStore | None, *images: jax.Array) -> Any:
        if store is None:
            return None, *images
        return store.add(*(_convert_to_stacks(spec, field, x) for x in images))

    results = spec.map_obs(add, stores, batch.obs, batch.final_obs)
    stores, obs, final_obs = (
        spec.map_obs(lambda _, result, index=index: result[index], results) for index in range(3)
    )
    return stores, batch._replace(obs=obs, final_obs=final_obs)


def load_images(spec: Spec, stores: Any, batch: Batch, env: jax.Array) -> Batch:
    """Replaces the pointers [time, items] by images. `env` [items] has the items' environments.

    An item with an overwritten frame is marked as neither `valid` nor `diverged`.
    """
    env = jnp.broadcast_to(env, batch.reward.shape[:2])
    is_intact = []

    def read(field: ObservationField, store: FrameStore | None, pointers: jax.Array) -> jax.Array:
        if store is None:
            return pointers
        is_intact.append(store.contains(env, pointers).all(0))
        stacks = store.read(env, pointers).reshape(*env.shape, store.depth, *spec.team_shape, -1)
        return jnp.moveaxis(stacks, 2, -2).reshape(*env.shape, *spec.team_shape, *field.shape)

    obs, final_obs = (spec.map_obs(read, stores, x) for x in (batch.obs, batch.final_obs))
    if not is_intact:
        return batch
    is_lost = jnp.broadcast_to(~jnp.stack(is_intact).all(0), env.shape)
    valid, diverged = trees.zero_where(is_lost, (batch.valid, batch.diverged))
    return batch._replace(obs=obs, final_obs=final_obs, valid=valid, diverged=diverged)


def _get_depth(spec: Spec, field: ObservationField) -> int:
    return field.shape[0] if spec.stacks_frames and len(field.shape) > 2 else 1


def _convert_to_stacks(spec: Spec, field: ObservationField, images: jax.Array) -> jax.Array:
    """From [time, envs, *team, *field.shape] to bytes [time, envs, depth, frame_size]."""
    if jnp.issubdtype(images.dtype, jnp.floating):
        images = jnp.clip(jnp.round(images), 0, 255)
    leading_shape, depth = images.shape[:2], _get_depth(spec, field)
    stacks = jnp.asarray(images, jnp.uint8).reshape(*leading_shape, *spec.team_shape, depth, -1)
    return jnp.moveaxis(stacks, -2, 2).reshape(*leading_shape, depth, -1)
