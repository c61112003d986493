"""A `Robot` behind the environment protocol."""

import copy
import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.robots import cache_key, models, randomization, selection, start_state
from jaxrl.envs.robots.engines.interface import DERIVED_FIELDS, POSE_FIELDS
from jaxrl.envs.robots.functions import RobotFunctions
from jaxrl.envs.robots.physics import Physics
from jaxrl.envs.robots.robot import Robot
from jaxrl.envs.robots.simulator import Simulator
from jaxrl.envs.robots.translation import OriginShift
from jaxrl.envs.spaces import PRIVILEGED_ENTRY, Box, Spec
from jaxrl.settings.errors import UserError, make_unknown_name_error


class RobotTask:
    """Loads the robot's model, and selects its engine.

    Args:
        engine: The value of `env.engine`.
        ranges: The bounds of the factors that each episode samples.
        is_built_in: Whether the tests compare this model with C MuJoCo, so that loading need not.
    """

    def __init__(
        self,
        robot: Robot,
        engine: str = "auto",
        ranges: randomization.Ranges | None = None,
        is_built_in: bool = False,
    ) -> None:
        for name, (low, high) in {"frames": (1, 2**31 - 1), "travels": (0, 2)}.items():
            value = getattr(robot, name)
            if not (np.issubdtype(type(value), np.integer) and low <= value <= high):
                raise UserError(
                    f"A robot cannot have {name}={value!r}: use an integer from {low} to {high}."
                )
        self.robot = robot
        self.mj_model = model = models.load_model(robot.model, robot.contacts)
        self.step_seconds = robot.frames * model.opt.timestep
        self._functions = functions = RobotFunctions(robot, model, ranges or {})
        self._is_reset_needed: jax.Array | bool = True
        action_space = _get_action_space(robot, model)
        derived, self._timestep_type = _trace_functions(functions, action_space)
        self.spec = Spec(
            jax.tree.map(jnp.shape, self._timestep_type.obs),
            action_space,
            robot.max_steps,
            privileged=(PRIVILEGED_ENTRY,) if robot.observe_privileged else (),
            mirror=robot.mirror,
        )
        self._translation = OriginShift(model, robot.travels, "sensordata" in derived)
        randomization.check_model_fields(model, functions.sample_start)
        requirements = selection.EngineRequirements(
            model, int(robot.frames), derived, functions.sample_start, is_built_in
        )
        self.simulator = Simulator(selection.select_engine(requirements, engine))

    @property
    def has_kernel(self) -> bool:
        return self.simulator.engine.name == "lanes"

    @property
    def fingerprint(self) -> str:
        engine = self.simulator.engine
        return f"{engine.name} {cache_key.hash_physics(engine.model)}"

    def restrict_resets(self, is_needed: jax.Array) -> Self:
        task = copy.copy(self)
        task._is_reset_needed = is_needed
        return task

    def at_progress(self, progress: jax.Array) -> Self:
        if self.robot.curriculum is None:
            return self
        task = copy.copy(self)
        task._functions = dataclasses.replace(self._functions, progress=progress)
        return task

    def reset(self, key: jax.Array) -> tuple[Physics, TimeStep]:
        state = self.simulator.forward(self._functions.sample_start(key), self._is_reset_needed)
        centred = self._translation.apply(state, -state.qpos[: self.robot.travels])
        terms = jax.tree.map(jnp.zeros_like, self._timestep_type.reward_terms)
        return state, TimeStep.first(self._functions.observe(centred), reward_terms=terms)

    def step(self, key: jax.Array, state: Physics, action: jax.Array) -> tuple[Physics, TimeStep]:
        origin, functions = state.qpos[: self.robot.travels], self._functions
        before = self._translation.apply(state, -origin)
        after = self.simulator.advance(before, functions.compute_control(before, action))
        after = functions.update(key, after, action)
        timestep = functions.make_timestep(before, action, after)
        return self._translation.apply(after, origin), timestep

    def get_pose(self, state: Physics) -> dict[str, Any]:
        """The fields of `mujoco.MjData` from which `mj_model` is rendered."""
        return {name: x for name, x in vars(state).items() if name in POSE_FIELDS}


def _get_action_space(robot: Robot, model: mujoco.MjModel) -> Box:
    if not model.nu:
        raise UserError("The model has no actuator, so there is nothing to learn.")
    if robot.control is None:
        if robot.action_space is not None:
            raise UserError("A robot's action_space requires a control function.")
        return models.get_control_space(model)
    if not isinstance(robot.action_space, Box | None):
        raise UserError(f"A robot's action_space must be a Box; got {robot.action_space!r}.")
    return robot.action_space or Box.unit(model.nu)


def _trace_functions(functions: RobotFunctions, action_space: Box) -> tuple[list[str], TimeStep]:
    """The derived fields that the functions read, and the type of a time step."""
    data = mujoco.MjData(functions.model)

    def step(key: jax.Array, start: Physics, omitted_name: str = "") -> TimeStep:
        fields = {name: jnp.array(getattr(data, name), jnp.float32) for name in derived}
        fields |= vars(start)
        action = jnp.zeros(action_space.size, jnp.float32)
        before = Physics(**{name: x for name, x in fields.items() if name != omitted_name})
        functions.compute_control(before, action)
        return functions.make_timestep(before, action, functions.update(key, before, action))

    def is_unread(name: str) -> bool:
        try:
            jax.eval_shape(functools.partial(step, omitted_name=name), key, start)
        except (AttributeError, UserError):  # The second means that `update` writes it.
            return False
        return True

    key = jax.eval_shape(jax.random.key, 0)
    start = jax.eval_shape(functions.sample_start, key)
    derived = [name for name in ("ctrl", "time") if name in vars(start)]
    while True:
        try:
            timestep = jax.eval_shape(step, key, start)
            break
        except AttributeError as error:
            name = str(error.name)
            name = "sensordata" if name == "in_contact" and functions.robot.contacts else name
            if not isinstance(error.obj, Physics) or name in derived:
                raise
            if name == "in_contact":
                raise UserError("physics.in_contact requires Robot(contacts=[...]).") from None
            if name not in DERIVED_FIELDS:
                known = [*vars(error.obj), *DERIVED_FIELDS]
                raise make_unknown_name_error("field of the physics", name, known) from None
            derived.append(name)
    derived = models.add_clock_input(functions.model, derived)
    start_state.check_field_names(vars(start), is_unread)
    return derived, timestep
