"""Gymnasium's MuJoCo tasks, version 5 (Towers et al. 2024, arXiv:2407.17032), on its own models.

The functions read `after` for the physics that a step led to, and `before` for that it began from.
"""

import importlib.resources
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp

from jaxrl.envs.protocol import Env
from jaxrl.envs.robots.robot import Physics, Robot, near_rest
from jaxrl.envs.robots.task import RobotTask
from jaxrl.envs.wrappers import wrap
from jaxrl.settings.env import EnvConfig

_MODEL_DIRECTORY = Path(str(importlib.resources.files("gymnasium"))) / "envs" / "mujoco" / "assets"


def _concatenate(*arrays: jax.Array) -> jax.Array:
    return jnp.concatenate(arrays, axis=None)


def _sum_squares(x: jax.Array) -> jax.Array:
    return jnp.square(x).sum()


def _is_between(low: float, x: jax.Array, high: float) -> jax.Array:
    return (low < x) & (x < high)


def _to_float(condition: jax.Array) -> jax.Array:
    return condition.astype(jnp.float32)


def _is_hopper_healthy(after: Physics) -> jax.Array:
    bounded = jnp.abs(_concatenate(after.qpos[2:], after.qvel)) < 100
    return (after.qpos[1] > 0.7) & _is_between(-0.2, after.qpos[2], 0.2) & bounded.all()


def _is_walker_healthy(after: Physics) -> jax.Array:
    return _is_between(0.8, after.qpos[1], 2) & _is_between(-1, after.qpos[2], 1)


def _make_planar_walker(file_name: str, is_healthy: Callable[[Physics], jax.Array]) -> Robot:
    """Erez, Tassa and Todorov (2011)."""
    return Robot(
        _MODEL_DIRECTORY / file_name,
        observe=lambda after: _concatenate(after.qpos[1:], jnp.clip(after.qvel, -10, 10)),
        reward=lambda before, action, after: (
            (after.qpos[0] - before.qpos[0]) / 0.008
            + _to_float(is_healthy(after))
            - 1e-3 * _sum_squares(action)
        ),
        terminated=lambda after: ~is_healthy(after),
        start=near_rest(5e-3),
        frames=4,
        travels=1,
    )


hopper = _make_planar_walker("hopper.xml", _is_hopper_healthy)
walker2d = _make_planar_walker("walker2d_v5.xml", _is_walker_healthy)

# Wawrzyński (2009).
halfcheetah = Robot(
    _MODEL_DIRECTORY / "half_cheetah.xml",
    observe=lambda after: _concatenate(after.qpos[1:], after.qvel),
    reward=lambda before, action, after: (
        (after.qpos[0] - before.qpos[0]) / 0.05 - 0.1 * _sum_squares(action)
    ),
    start=near_rest(0.1, normal_velocity=True),
    frames=5,
    travels=1,
)

# Coulom (2002).
swimmer = Robot(
    _MODEL_DIRECTORY / "swimmer.xml",
    observe=lambda after: _concatenate(after.qpos[2:], after.qvel),
    reward=lambda before, action, after: (
        (after.qpos[0] - before.qpos[0]) / 0.04 - 1e-4 * _sum_squares(action)
    ),
    start=near_rest(0.1),
    frames=4,
    travels=2,
)


def _is_ant_healthy(after: Physics) -> jax.Array:
    return (after.qpos[2] >= 0.2) & (after.qpos[2] <= 1)


# Schulman et al. (2016, arXiv:1506.02438).
ant = Robot(
    _MODEL_DIRECTORY / "ant.xml",
    observe=lambda after: _concatenate(
        after.qpos[2:], after.qvel, jnp.clip(after.cfrc_ext[1:], -1, 1)
    ),
    reward=lambda before, action, after: (
        (after.xpos[1, 0] - before.xpos[1, 0]) / 0.05
        + _to_float(_is_ant_healthy(after))
        - 0.5 * _sum_squares(action)
        - 5e-4 * _sum_squares(jnp.clip(after.cfrc_ext, -1, 1))
    ),
    terminated=lambda after: ~_is_ant_healthy(after),
    start=near_rest(0.1, normal_velocity=True),
    frames=5,
    travels=2,
)

# Tassa, Erez and Todorov (2012).
humanoid = Robot(
    _MODEL_DIRECTORY / "humanoid.xml",
    observe=lambda after: _concatenate(
        *(after.qpos[2:], after.qvel, after.cinert[1:], after.cvel[1:]),
        *(after.qfrc_actuator[6:], after.cfrc_ext[1:]),
    ),
    reward=lambda before, action, after: (
        1.25 * (after.subtree_com[0, 0] - before.subtree_com[0, 0]) / 0.015
        + 5 * _to_float(_is_between(1, after.qpos[2], 2))
        - 0.1 * _sum_squares(action)
        - jnp.minimum(5e-7 * _sum_squares(after.cfrc_ext), 10)
    ),
    terminated=lambda after: ~_is_between(1, after.qpos[2], 2),
    start=near_rest(0.01),
    frames=5,
    travels=2,
)


def _reacher_start(key: jax.Array, rest: Physics) -> Physics:
    """The last two joints hold the target, anywhere in a disc."""
    arm_key, speed_key, target_key = jax.random.split(key, 3)
    arm = jax.random.uniform(arm_key, (2,), minval=-0.1, maxval=0.1)
    speeds = jax.random.uniform(speed_key, (2,), minval=-5e-3, maxval=5e-3)
    area, turn = jax.random.uniform(target_key, (2,))
    target = (
        0.2 * jnp.sqrt(area) * _concatenate(jnp.cos(2 * jnp.pi * turn), jnp.sin(2 * jnp.pi * turn))
    )
    return rest.replace(qpos=_concatenate(arm, target), qvel=rest.qvel.at[:2].set(speeds))


def _target_to_fingertip(after: Physics) -> jax.Array:
    return after.xpos[3] - after.xpos[4]


reacher = Robot(
    _MODEL_DIRECTORY / "reacher.xml",
    observe=lambda after: _concatenate(
        *(jnp.cos(after.qpos[:2]), jnp.sin(after.qpos[:2]), after.qpos[2:], after.qvel[:2]),
        _target_to_fingertip(after)[:2],
    ),
    reward=lambda before, action, after: (
        -jnp.linalg.norm(_target_to_fingertip(after)) - _sum_squares(action)
    ),
    start=_reacher_start,
    frames=2,
    max_steps=50,
)

# Barto, Sutton and Anderson (1983).
inverted_pendulum = Robot(
    _MODEL_DIRECTORY / "inverted_pendulum.xml",
    observe=lambda after: _concatenate(after.qpos, after.qvel),
    reward=lambda before, action, after: _to_float(jnp.abs(after.qpos[1]) <= 0.2),
    terminated=lambda after: jnp.abs(after.qpos[1]) > 0.2,
    start=near_rest(0.01),
    frames=2,
)


def _double_pendulum_reward(before: Physics, action: jax.Array, after: Physics) -> jax.Array:
    tip_x, _, tip_height = after.site_xpos[0]
    distance_cost = 0.01 * tip_x**2 + (tip_height - 2) ** 2
    speed_cost = 1e-3 * after.qvel[1] ** 2 + 5e-3 * after.qvel[2] ** 2
    return 10 * _to_float(tip_height > 1) - distance_cost - speed_cost


inverted_double_pendulum = Robot(
    _MODEL_DIRECTORY / "inverted_double_pendulum.xml",
    observe=lambda after: _concatenate(
        *(after.qpos[0], jnp.sin(after.qpos[1:]), jnp.cos(after.qpos[1:])),
        *(jnp.clip(after.qvel, -10, 10), jnp.clip(after.qfrc_constraint[0], -10, 10)),
    ),
    reward=_double_pendulum_reward,
    terminated=lambda after: after.site_xpos[0, 2] <= 1,
    start=near_rest(0.1, normal_velocity=True),
    frames=5,
)


def make_env(task: str, config: EnvConfig) -> Env:
    robot_task = RobotTask(globals()[task], config.engine, config.scale_ranges, is_built_in=True)
    return wrap(robot_task, config.max_steps)
