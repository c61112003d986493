"""What every physics engine computes, as pure functions of one environment that `vmap` batches."""

import abc
import copy
from collections.abc import Iterable
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco

Fields = dict[str, jax.Array]  # float32, with the names and shapes of `mujoco.MjData`.

# Inputs that a step changes, and inputs that it only reads.
STATE_FIELDS = "qpos", "qvel", "qacc_warmstart", "act", "time"
CONSTANT_FIELDS = "ctrl", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied", "eq_active"
HISTORY_STATE = "history_state"  # Opaque: see `MujocoEngine.get_extra_state`.
POSE_FIELDS = "qpos", "mocap_pos", "mocap_quat"  # Enough to render the model.
POSITION_FIELDS = "xpos", "xipos", "geom_xpos", "site_xpos", "subtree_com"
DERIVED_FIELDS = (
    *POSITION_FIELDS,
    *("xquat", "xmat", "geom_xmat", "site_xmat", "cvel", "cinert", "cfrc_ext", "qacc", "ctrl"),
    *("qfrc_actuator", "qfrc_constraint", "actuator_force", "ten_length", "sensordata", "time"),
)
RK4_STAGE_COUNT = 4


def disable_sleep(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy of `model`. Sleep is an approximation whose counters are not part of the state."""
    model = copy.copy(model)
    model.opt.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
    return model


class Engine(abc.ABC):
    """Simulates `model`. Its constructor raises NotImplementedError for an unsupported feature.

    `inputs` holds "ctrl" and any other of `STATE_FIELDS` and `CONSTANT_FIELDS`; those that are
    absent have their defaults. It may also hold what `randomization.get_model_fields` reads.
    """

    name: ClassVar[str]  # Its value of `env.engine`.

    def __init__(self, model: mujoco.MjModel, frame_count: int, derived: Iterable[str]) -> None:
        self.model, self.frame_count, self.derived = model, frame_count, sorted(derived)
        self._default_data = mujoco.MjData(model)

    def step(self, inputs: Fields) -> Fields:
        """One control step, of the engine's own `frame_count`."""
        return self.advance(inputs, self.frame_count, jnp.array(True))

    @abc.abstractmethod
    def advance(self, inputs: Fields, frame_count: int, is_needed: jax.Array) -> Fields:
        """`get_output_names(inputs)`, after `frame_count` of `mj_step` and `mj_rnePostConstraint`.

        If the simulation diverges, qpos or qvel is not finite or is very large. The results may be
        anything unless `is_needed`.
        """

    @abc.abstractmethod
    def forward(self, inputs: Fields, is_needed: jax.Array) -> Fields:
        """The `derived` fields after `mj_forward`. They may be anything unless `is_needed`."""

    def get_extra_state(self) -> Fields:
        """The first values of any state beside `STATE_FIELDS` that `step` takes and returns."""
        return {}

    def get_output_names(self, inputs: Fields) -> list[str]:
        return sorted({*(name for name in STATE_FIELDS if name in inputs), *self.derived})

    def get_defaults(self, names: Iterable[str]) -> Fields:
        """The values in a new `mujoco.MjData`."""
        return {name: jnp.array(getattr(self._default_data, name), jnp.float32) for name in names}
