"""The subprocess of `jaxrl.viz.opengl`. It owns a copy of the model, which it modifies."""

import pickle
from typing import BinaryIO

import mujoco
import numpy as np

from jaxrl.viz.camera import (
    LIGHT_DIRECTION,
    TAN_HALF_FOV,
    Camera,
    Pose,
    compute_tile_size,
    find_floor,
    find_horizontal_planes,
    set_pose,
)

_SHADOW_MAP_SIZE = 1024  # The map covers only the robot's surroundings, so this is sharp.
_GRID_RADIUS = 40  # In tiles.
_FOG_RANGE = 6, 18  # Depths, in units of the camera's `scene_radius`.


def write_frames(request: BinaryIO, output: BinaryIO) -> None:
    """Reads a pickled (model, camera, poses, indices), and writes each frame's RGB bytes."""
    model, camera, poses, indices = pickle.load(request)
    renderer = _Renderer(model, camera, poses[0])
    for index in indices:
        output.write(renderer.render_frame(poses[index], camera.targets[index]).tobytes())
        output.flush()


class _Renderer:
    def __init__(self, model: mujoco.MjModel, camera: Camera, initial_pose: Pose) -> None:
        self._model, self._camera, self._data = model, camera, mujoco.MjData(model)
        _configure_visuals(model, camera)
        set_pose(model, self._data, initial_pose)
        is_overhead = self._data.geom_xpos[:, 2] >= camera.targets[0, 2]
        # A plane above the target would hide the robot.
        model.geom_rgba[find_horizontal_planes(model, self._data) & is_overhead, 3] = 0
        self._untextured_floor: tuple[int, float] | None = None
        if floor := find_floor(model, camera, initial_pose):
            _extend_floor(model, floor[0])
            material_id = model.geom_matid[floor[0]]
            if material_id < 0 or (model.mat_texid[material_id] < 0).all():
                self._untextured_floor = floor
        self._renderer = mujoco.Renderer(model, *camera.image_shape, model.ngeom + 10_000)
        self._has_skybox = (model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX).any()
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_FOG] = not self._has_skybox
        self._options = mujoco.MjvOption()
        self._options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False
        self._free_camera = mujoco.MjvCamera()
        self._free_camera.distance = camera.distance
        self._free_camera.azimuth = 90 + np.degrees(camera.yaw)
        self._free_camera.elevation = -np.degrees(camera.pitch)

    def render_frame(self, pose: Pose, target: np.ndarray) -> np.ndarray:
        set_pose(self._model, self._data, pose)
        for update in mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon:
            update(self._model, self._data)
        self._move_lights(target)
        self._free_camera.lookat[:] = target
        self._renderer.update_scene(self._data, self._free_camera, self._options)
        if not self._model.light_active.any():
            self._add_default_light(target)
        if self._untextured_floor:
            self._add_grid(target, *self._untextured_floor)
        if not self._has_skybox:
            self._add_backdrop(target)
        return self._renderer.render()

    def _move_lights(self, target: np.ndarray) -> None:
        """Keeps the robot inside the cone and the shadow map of each light."""
        model, positions = self._model, self._data.light_xpos
        is_fixed = model.light_mode == mujoco.mjtCamLight.mjCAMLIGHT_FIXED
        is_static = is_fixed & (model.body_weldid[model.light_bodyid] == 0)
        positions[is_static] += target - self._camera.targets[0]
        is_directional = model.light_type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        directions = self._data.light_xdir[is_directional]
        positions[is_directional] = target - self._camera.distance * directions

    def _add_default_light(self, target: np.ndarray) -> None:
        scene = self._renderer.scene
        light = scene.lights[scene.nlight]
        light.type, light.castshadow = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL, True
        light.pos[:] = target + self._camera.distance * LIGHT_DIRECTION
        light.dir[:] = -LIGHT_DIRECTION
        light.ambient[:], light.diffuse[:], light.specular[:] = 0.15, 0.45, 0.1
        scene.nlight += 1

    def _add_backdrop(self, target: np.ndarray) -> None:
        """Covers the black background with a box at the depth where the white fog is opaque."""
        scene, axes = self._renderer.scene, self._camera.compute_axes()
        depth = _FOG_RANGE[1] * self._camera.scene_radius
        centre = target + (2 * depth - self._camera.distance) * axes[2]
        rotation = np.stack([axes[1], axes[0], axes[2]], 1).ravel()
        geom, box_type = scene.geoms[scene.ngeom], mujoco.mjtGeom.mjGEOM_BOX
        mujoco.mjv_initGeom(geom, box_type, np.full(3, depth), centre, rotation, np.ones(4, "f"))
        geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # Casts no shadow.
        scene.ngeom += 1

    def _add_grid(self, target: np.ndarray, floor_id: int, floor_height: float) -> None:
        """Draws grid lines on an untextured floor, to show the robot's speed."""
        scene, tile_size = self._renderer.scene, compute_tile_size(self._camera)
        centre = np.round(target / tile_size) * tile_size
        centre[2] = floor_height + 0.01 * tile_size
        rgba = self._model.geom_rgba[floor_id] * np.array([0.5, 0.5, 0.5, 0.5], np.float32)
        line_type = mujoco.mjtGeom.mjGEOM_LINE
        x_axis, y_axis, _ = tile_size * np.eye(3)
        for direction, spacing in (x_axis, y_axis), (y_axis, x_axis):
            for index in range(-_GRID_RADIUS, _GRID_RADIUS + 1):
                geom, midpoint = scene.geoms[scene.ngeom], centre + index * spacing
                start, end = (midpoint + sign * _GRID_RADIUS * direction for sign in (-1, 1))
                mujoco.mjv_initGeom(geom, line_type, np.zeros(3), midpoint, np.zeros(9), rgba)
                mujoco.mjv_connector(geom, line_type, 1, start, end)
                geom.category = mujoco.mjtCatBit.mjCAT_DECOR  # Casts no shadow.
                scene.ngeom += 1


def _configure_visuals(model: mujoco.MjModel, camera: Camera) -> None:
    """Fits the offscreen buffer, the clipping planes, the fog and the shadow map to `camera`."""
    visual = model.vis
    visual.global_.offheight, visual.global_.offwidth = camera.image_shape
    visual.global_.fovy = np.degrees(2 * np.arctan(TAN_HALF_FOV))
    visual.global_.orthographic = False
    model.stat.extent = camera.scene_radius  # The unit of the distances in `visual.map`.
    visual.map.znear, visual.map.zfar, visual.map.shadowclip = 0.2, 50, 2.5
    visual.map.fogstart, visual.map.fogend = _FOG_RANGE
    visual.rgba.fog[:] = 1
    visual.quality.shadowsize = min(visual.quality.shadowsize, _SHADOW_MAP_SIZE)


def _extend_floor(model: mujoco.MjModel, geom_id: int) -> None:
    """Makes the plane `geom_id` infinite, and preserves the scale of its texture."""
    half_sizes, material_id = model.geom_size[geom_id, :2], model.geom_matid[geom_id]
    if material_id >= 0 and not model.mat_texuniform[material_id]:
        model.mat_texrepeat[material_id] /= np.where(half_sizes > 0, half_sizes, 1)
    half_sizes[:] = 0
