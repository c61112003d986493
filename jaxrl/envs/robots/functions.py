"""Calls a `Robot`'s functions, and checks what they return. Nothing here simulates."""

from collections.abc import Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.robots import randomization, start_state
from jaxrl.envs.robots.physics import Physics
from jaxrl.envs.robots.robot import Robot
from jaxrl.envs.spaces import PRIVILEGED_ENTRY, Observation
from jaxrl.settings.errors import UserError, make_unknown_name_error

_REST_FIELDS = "qpos", "qvel", "qacc_warmstart", "act", "mocap_pos", "mocap_quat"


@dataclass(frozen=True)
class RobotFunctions:
    """Each method takes and returns the stored state, which has neither a model nor the fields
    that are recomputed from it: `in_contact` and those of the curriculum.

    Attributes:
        ranges: The bounds of the factors that each episode samples.
        progress: The argument of `robot.curriculum`.
    """

    robot: Robot
    model: mujoco.MjModel
    ranges: randomization.Ranges
    progress: jax.Array | float = 1.0

    def sample_start(self, key: jax.Array) -> Physics:
        scale_key = jax.random.fold_in(key, 2**31)
        scales = randomization.sample_scales(scale_key, self.model, self.ranges)
        rest = self._bind(Physics(**self._get_rest_fields(), **scales))
        start = self.robot.start(key, rest)
        if not isinstance(start, Physics):
            raise UserError("A robot's start must return rest.replace(...).")
        return start_state.convert_fields(self.model, self._unbind(start, rest))

    def compute_control(self, state: Physics, action: jax.Array) -> jax.Array:
        if self.robot.control is None:
            return action
        control = jnp.asarray(self.robot.control(self._bind(state), action), jnp.float32)
        if control.shape != (self.model.nu,):
            raise UserError(
                f"A robot's control must return the shape ({self.model.nu},), one value for each "
                f"of the model's controls; got {control.shape}."
            )
        return control

    def update(self, key: jax.Array, state: Physics, action: jax.Array) -> Physics:
        if self.robot.update is None:
            return state
        physics = self._bind(state)
        updated = self.robot.update(key, physics, action)
        if not isinstance(updated, Physics):
            raise UserError("A robot's update must return physics.replace(...).")
        return start_state.match_fields(self._unbind(updated, physics), state)

    def observe(self, state: Physics) -> Observation:
        physics = self._bind(state)
        obs = self.robot.observe(physics)
        if self.robot.observe_privileged:
            entries = obs if isinstance(obs, Mapping) else {"state": obs}
            obs = {**entries, PRIVILEGED_ENTRY: self.robot.observe_privileged(physics)}
        if isinstance(obs, Mapping):  # `jax.tree.map` would not make one array of a list.
            return {name: jnp.asarray(x, jnp.float32) for name, x in obs.items()}
        return jnp.asarray(obs, jnp.float32)

    def make_timestep(self, before: Physics, action: jax.Array, after: Physics) -> TimeStep:
        reward = self.robot.reward(self._bind(before), action, self._bind(after))
        terms = _convert_terms(reward) if isinstance(reward, Mapping) else {}
        return TimeStep(
            self.observe(after),
            jnp.asarray(sum(terms.values()) if isinstance(reward, Mapping) else reward, "float32"),
            jnp.asarray(self.robot.terminated(self._bind(after)), bool),
            reward_terms=terms,
        )

    def _get_rest_fields(self) -> dict[str, jax.Array]:
        data, keyframe = mujoco.MjData(self.model), self.robot.keyframe
        if keyframe is not None:
            names = [self.model.key(index).name for index in range(self.model.nkey)]
            if keyframe not in names:
                raise make_unknown_name_error("keyframe", keyframe, filter(None, names))
            mujoco.mj_resetDataKeyframe(self.model, data, names.index(keyframe))
        fields = _REST_FIELDS if keyframe is None else (*_REST_FIELDS, "ctrl")
        values = {name: getattr(data, name) for name in fields}
        return {name: jnp.array(x, jnp.float32) for name, x in values.items() if x.size}

    def _compute_curriculum(self) -> Mapping[str, jax.Array]:
        if self.robot.curriculum is None:
            return {}
        fields = self.robot.curriculum(jnp.asarray(self.progress, jnp.float32))
        if not isinstance(fields, Mapping):
            raise UserError(f"A robot's curriculum must return a dictionary; got {fields!r}.")
        start_state.check_curriculum_names(fields)
        return fields

    def _bind(self, state: Physics) -> Physics:
        """`state` as the robot's functions get it."""
        fields = {**vars(state), **self._compute_curriculum()}
        if self.robot.contacts and "sensordata" in fields:  # `load_model` appends the sensors.
            fields["in_contact"] = fields["sensordata"][-len(self.robot.contacts) :] > 0
        return Physics(self.model, **fields)

    def _unbind(self, physics: Physics, argument: Physics) -> Physics:
        """The state in `physics`, which one of the robot's functions made from `argument`."""
        recomputed = set(self._compute_curriculum())
        if self.robot.contacts:
            recomputed.add("in_contact")
        changed = {k for k, x in vars(physics).items() if x is not vars(argument).get(k)}
        # A tree map or a `cond` renews every field, and then a write cannot be detected.
        if (names := recomputed & changed) and changed != vars(physics).keys():
            raise UserError(
                f"Robot.start and Robot.update cannot set {min(names)}, since every step "
                "recomputes it. Give your field another name."
            )
        return Physics(**{k: x for k, x in vars(physics).items() if k not in recomputed})


def _convert_terms(terms: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
    for name, term in terms.items():
        if jnp.shape(term):
            raise UserError(
                f"The reward term '{name}' must be a scalar; got the shape {jnp.shape(term)}."
            )
    return {str(name): jnp.asarray(term, jnp.float32) for name, term in terms.items()}
