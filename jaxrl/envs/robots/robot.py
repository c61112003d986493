"""The declaration of a task on a MuJoCo model. It imports no MuJoCo."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import jax

from jaxrl.envs.robots.physics import Physics
from jaxrl.envs.spaces import Box, Mirror, Observation

if TYPE_CHECKING:
    import mujoco

Start = Callable[[jax.Array, Physics], Physics]


def near_rest(noise: float, normal_velocity: bool = False) -> Start:
    """Adds uniform noise of up to `noise` to each position and velocity.

    With `normal_velocity`, the velocities get Gaussian noise with that standard deviation.
    """

    def start(key: jax.Array, rest: Physics) -> Physics:
        position_count, velocity_count = len(rest.qpos), len(rest.qvel)
        offsets = jax.random.uniform(
            key, (position_count + velocity_count,), minval=-noise, maxval=noise
        )
        qvel = offsets[position_count:]
        if normal_velocity:
            qvel = noise * jax.random.normal(jax.random.fold_in(key, 1), (velocity_count,))
        return rest.replace(qpos=rest.qpos + offsets[:position_count], qvel=rest.qvel + qvel)

    return start


@dataclass(frozen=True)
class Robot:
    """A task on a MuJoCo model, as pure functions of one environment's `Physics`.

    A step runs `control`, the simulation, `update`, and then `observe`, `reward` and `terminated`.

    Attributes:
        model: The path of an MJCF file, a `mujoco.MjSpec` or a `mujoco.MjModel`.
        observe: Maps the physics to an array, or to a dictionary of arrays.
        reward: Maps the physics before a step, the action and the physics after it to a scalar,
            or to a dictionary of scalar terms, which are summed and logged.
        terminated: Maps the physics after a step to whether the episode has ended.
        start: Maps a random key and the model at rest to an episode's first state. It may add
            fields of the task's own, such as a goal.
        frames: The frame skip: steps of the model for which a control is held.
        max_steps: The time limit.
        travels: 1 if `qpos` starts with an x on which nothing depends, 2 if with such an x and y.
            Each step then starts from 0, so float32 stays precise however far the robot goes.
        keyframe: The name of the model's keyframe that is the state at rest.
        control: Maps the physics and the action to the model's controls [nu]. Without it, the
            actions are the controls, between their `ctrlrange`s.
        action_space: The bounds of the actions that `control` takes; by default [-1, 1] ** nu.
        update: Maps a random key, the simulated physics and the action to the next state. It may
            change any field that `start` sets.
        contacts: Names of geoms. `physics.in_contact` [len(contacts)] says which touch anything.
        observe_privileged: Maps the physics to an array that only the critic gets.
        curriculum: Maps the completed fraction of training, which is 1 in evaluation, to a
            dictionary of fields that all of the other functions can read.
        mirror: Maps an observation and an action to their mirror images; see `Spec`.
    """

    model: "str | os.PathLike[str] | mujoco.MjSpec | mujoco.MjModel"
    _: KW_ONLY
    observe: Callable[[Physics], Observation]
    reward: Callable[[Physics, jax.Array, Physics], jax.Array | Mapping[str, jax.Array]]
    terminated: Callable[[Physics], jax.Array | bool] = lambda physics: False
    start: Start = near_rest(0.01)
    frames: int = 1
    max_steps: int = 1000
    travels: int = 0
    keyframe: str | None = None
    control: Callable[[Physics, jax.Array], jax.Array] | None = None
    action_space: Box | None = None
    update: Callable[[jax.Array, Physics, jax.Array], Physics] | None = None
    contacts: Sequence[str] = ()
    observe_privileged: Callable[[Physics], jax.Array] | None = None
    curriculum: Callable[[jax.Array], Mapping[str, jax.Array]] | None = None
    mirror: Mirror | None = None
