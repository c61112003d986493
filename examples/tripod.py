"""A three-legged robot that learns to walk along x.

From the root of a checkout: python -m jaxrl.train env=examples.tripod:walk
"""

from pathlib import Path

import jax
import jax.numpy as jnp

from jaxrl.envs import Physics, Robot

STEP_SECONDS = 0.02  # Four frames of the model's timestep.


def observe(physics: Physics) -> jax.Array:
    return jnp.concatenate([physics.qpos[2:], physics.qvel[6:], physics.sensordata])


def reward(before: Physics, action: jax.Array, after: Physics) -> jax.Array:
    speed = (after.qpos[0] - before.qpos[0]) / STEP_SECONDS
    return speed - 0.01 * jnp.square(action).sum()


def has_tipped(physics: Physics) -> jax.Array:
    return physics.xmat[1, 8] < 0.5  # How far the torso's own up still points up.


walk = Robot(
    Path(__file__).with_name("tripod.xml"),
    observe=observe,
    reward=reward,
    terminated=has_tipped,
    frames=4,
    max_steps=500,
    travels=2,
)
