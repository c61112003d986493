"""`Robot.travels`: each step is simulated at the origin, where float32 is most precise."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.robots import models
from jaxrl.envs.robots.engines.interface import POSITION_FIELDS
from jaxrl.envs.robots.robot import Physics
from jaxrl.settings.errors import UserError


class OriginShift:
    """Translates the whole model along x, or x and y: the first `axis_count` entries of qpos."""

    def __init__(self, model: mujoco.MjModel, axis_count: int, reads_sensors: bool) -> None:
        self.axis_count = axis_count
        self._sensor_jacobian = np.zeros((axis_count, model.nsensordata), np.float32)
        for axis in range(axis_count):
            origin, moved = _compute_forward(model, axis, 0), _compute_forward(model, axis, 1)
            shifts = (moved.xpos - origin.xpos)[model.body_weldid > 0]
            if axis >= model.nq or not np.allclose(shifts, np.eye(3)[axis]):
                raise UserError(
                    f"travels={axis_count} needs a qpos that starts with the "
                    f"{' and '.join('xy'[:axis_count])} of the whole model."
                )
            if reads_sensors:
                self._sensor_jacobian[axis] = self._compute_sensor_derivatives(model, origin, moved)

    def apply(self, physics: Physics, offset: jax.Array) -> Physics:
        """Adds `offset` [axis_count] to qpos, world positions and world-frame position sensors."""
        if not self.axis_count:
            return physics
        fields = {
            name: jnp.asarray(x).at[..., : self.axis_count].add(offset)
            for name, x in vars(physics).items()
            if name in ("qpos", *POSITION_FIELDS)
        }
        if self._sensor_jacobian.any():
            shifts = (offset[:, None] * self._sensor_jacobian).sum(0)
            fields["sensordata"] = physics.sensordata + shifts
        return physics.replace(**fields)

    def _compute_sensor_derivatives(
        self, model: mujoco.MjModel, origin: mujoco.MjData, moved: mujoco.MjData
    ) -> np.ndarray:
        """Positions in the world's frame move with the model. No other sensor may change."""
        sensors = np.repeat(np.arange(model.nsensor), model.sensor_dim)
        types = mujoco.mjtSensor.mjSENS_FRAMEPOS, mujoco.mjtSensor.mjSENS_SUBTREECOM
        is_position = np.isin(model.sensor_type, list(map(int, types))) & (model.sensor_refid < 0)
        is_changed = ~np.isclose(moved.sensordata, origin.sensordata, atol=1e-6)
        if (is_dependent := is_changed & ~is_position[sensors]).any():
            sensor = sensors[is_dependent][0]
            raise UserError(
                f"travels={self.axis_count} needs a model in which nothing depends on the "
                f"position, and the {models.describe_element(model, 'sensor', sensor)} does."
            )
        return is_changed * (moved.sensordata - origin.sensordata)


def _compute_forward(model: mujoco.MjModel, axis: int, distance: float) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[axis : axis + 1] += distance
    with models.suppress_warnings():
        mujoco.mj_forward(model, data)
    return data
