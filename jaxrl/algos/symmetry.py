"""Applies `Spec.mirror` to batches (Mittal et al. 2024, arXiv:2403.04359)."""

import jax
import jax.numpy as jnp

from jaxrl.envs.spaces import Box, Observation, Spec
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.settings.errors import UserError


def mirror_batch(spec: Spec, obs: Observation, action: jax.Array) -> tuple[Observation, jax.Array]:
    """The mirror images of raw observations [..., *obs_shape] and of actions [..., size]."""
    if spec.mirror is None or not isinstance(spec.action_space, Box):
        raise UserError(
            "algo.mirror_augmentation and algo.mirror_weight require a task with continuous "
            "actions that declares its symmetry, as in Robot(mirror=...)."
        )
    mirror = spec.mirror
    for _ in action.shape[:-1]:
        mirror = jax.vmap(mirror)
    with wrap_user_errors("The task's mirror"):
        mirrored = mirror(obs, action)
    actual, expected = (jax.tree.map(jnp.shape, x) for x in (mirrored, (obs, action)))
    if actual != expected:
        raise UserError(
            "The task's mirror must return an observation and an action like its arguments. "
            f"For a batch with the shapes {expected}, it returned {actual}."
        )
    return mirrored


def mirror_actions(spec: Spec, action: jax.Array) -> jax.Array:
    """The mirror images of actions [..., *team, size], which do not depend on the observation."""
    obs = spec.map_obs(lambda part: jnp.zeros((*action.shape[:-1], *part.shape)))
    return mirror_batch(spec, obs, action)[1]
