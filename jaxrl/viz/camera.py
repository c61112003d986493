"""The tracking camera and the scene queries that both MuJoCo renderers share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

Pose = Mapping[str, np.ndarray]  # Fields of MjData for one frame.

TAN_HALF_FOV = 0.25  # The tangent of half the vertical field of view.
LIGHT_DIRECTION = np.array([-0.3, -0.45, 0.84])  # The unit vector towards the default light.
_VISIBLE_GROUP_COUNT = 3  # Geom groups 0 to 2, as in MuJoCo's viewer.
_DEFAULT_RGBA = 0.5, 0.5, 0.5, 1
_SMOOTHING_RADIUS = 5  # In frames.


class Camera(NamedTuple):
    """A pinhole camera at a constant offset from its target. Angles are in radians."""

    targets: np.ndarray  # [frames, 3]: the look-at points.
    scene_radius: float  # Half the height that must be in view at the target.
    pitch: float  # Downwards from the horizontal.
    yaw: float  # Anticlockwise from the +y axis.
    image_shape: tuple[int, int]  # Height and width.

    @property
    def distance(self) -> float:
        return 1.2 * self.scene_radius / TAN_HALF_FOV

    def compute_axes(self) -> np.ndarray:
        """Returns the unit vectors down, right and forward as the rows of a [3, 3] matrix."""
        right = np.array([np.cos(self.yaw), np.sin(self.yaw), 0])
        forward = np.cos(self.pitch) * np.cross([0, 0, 1], right) - [0, 0, np.sin(self.pitch)]
        return np.stack([np.cross(forward, right), right, forward])


def fit_camera(model: mujoco.MjModel, poses: Sequence[Pose], width: int) -> Camera:
    """Returns a camera that keeps the moving geoms in view in all `poses`."""
    movable, visible = model.body_weldid[model.geom_bodyid] > 0, find_visible_geoms(model)
    masks = movable & visible, movable, model.geom_type != mujoco.mjtGeom.mjGEOM_PLANE
    tracked = next(mask for mask in masks if mask.any())
    data = mujoco.MjData(model)
    positions = np.empty((len(poses), tracked.sum(), 3))
    for index, pose in enumerate(poses):
        set_pose(model, data, pose)
        positions[index] = data.geom_xpos[tracked]

    lower, upper = (positions + sign * model.geom_rbound[tracked, None] for sign in (-1, 1))
    centroids, robot_size = positions.mean(1)[:, :2], (upper.max(1) - lower.min(1)).max()
    targets = np.tile((lower.min((0, 1)) + upper.max((0, 1))) / 2, (len(poses), 1))
    if np.ptp(centroids, 0).max() > robot_size:  # Track a moving average of the centroid.
        padding = [(_SMOOTHING_RADIUS, _SMOOTHING_RADIUS), (0, 0)]
        padded = np.pad(centroids, padding, "reflect", reflect_type="odd")
        windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * _SMOOTHING_RADIUS + 1, 0)
        targets[:, :2] = windows.mean(-1)
    extents = np.maximum(upper - targets[:, None], targets[:, None] - lower).max((0, 1))
    is_horizontal = np.ptp(positions[..., 2]) < 0.05 * robot_size
    scene_radius = max(extents[2], 0.75 * extents[0], extents[1] * (1 if is_horizontal else 0.5))
    pitch, yaw = np.radians((65, 0) if is_horizontal else (14, 18)).tolist()
    camera = Camera(targets, float(scene_radius), pitch, yaw, (width * 3 // 4, width))

    # Perspective enlarges the nearest geoms, so move back until all are inside the frustum.
    down, right, forward = np.inner(camera.compute_axes(), positions - targets[:, None])
    radii = model.geom_rbound[tracked]
    half_heights = np.maximum(np.abs(down) + radii, 0.75 * (np.abs(right) + radii))
    min_distance = (half_heights / TAN_HALF_FOV - forward).max()
    return camera._replace(
        scene_radius=float(scene_radius * max(1, min_distance / camera.distance))
    )


def set_pose(model: mujoco.MjModel, data: mujoco.MjData, pose: Pose) -> None:
    """Writes `pose` to `data` and runs forward kinematics."""
    for name, values in pose.items():
        getattr(data, name)[:] = values
    mujoco.mj_kinematics(model, data)


def get_geom_rgba(model: mujoco.MjModel) -> np.ndarray:
    """Returns [ngeom, 4] colours. A geom with the default `rgba` takes that of its material."""
    uses_material = (model.geom_matid >= 0) & (model.geom_rgba == _DEFAULT_RGBA).all(1)
    rgba = model.geom_rgba.copy()
    rgba[uses_material] = model.mat_rgba[model.geom_matid[uses_material]]
    return rgba


def find_visible_geoms(model: mujoco.MjModel) -> np.ndarray:
    """Returns a [ngeom] mask of the geoms to draw, excluding planes."""
    is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
    return ~is_plane & (model.geom_group < _VISIBLE_GROUP_COUNT) & (get_geom_rgba(model)[:, 3] > 0)


def find_horizontal_planes(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """Returns a [ngeom] mask of the planes whose normal points up."""
    return (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE) & (data.geom_xmat[:, 8] > 0.99)


def find_floor(model: mujoco.MjModel, camera: Camera, pose: Pose) -> tuple[int, float] | None:
    """Returns the geom id and height of the highest horizontal plane below the camera's target."""
    data = mujoco.MjData(model)
    set_pose(model, data, pose)
    heights = data.geom_xpos[:, 2]
    candidates = np.flatnonzero(
        find_horizontal_planes(model, data) & (heights < camera.targets[0, 2])
    )
    if not candidates.size:
        return None
    geom_id = int(candidates[heights[candidates].argmax()])
    return geom_id, float(heights[geom_id])


def compute_tile_size(camera: Camera) -> float:
    """Returns the side of a floor tile: the power of two nearest to half of `scene_radius`."""
    return float(2.0 ** np.round(np.log2(camera.scene_radius / 2)))
