"""Renders a MuJoCo model without OpenGL: it casts rays at primitives and rasterizes meshes.

Textures are omitted. The floor is a checkerboard, which shows the robot's speed.
"""

import copy
import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import mujoco
import numpy as np

from jaxrl.viz.camera import (
    LIGHT_DIRECTION,
    TAN_HALF_FOV,
    Camera,
    Pose,
    compute_tile_size,
    find_floor,
    find_visible_geoms,
    get_geom_rgba,
    set_pose,
)
from jaxrl.viz.rasterizer import rasterize_triangles

_GROUP_MASK = np.array([1, 0, 0, 0, 0, 0], np.uint8)  # Rays intersect only geom group 0.
_FLOOR_TINT = np.array([1.15, 1, 0.8], np.float32)
_SUBPIXEL_OFFSETS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]) / 4  # 2x2 supersampling.
_MAX_THREAD_COUNT = 8


def render_frames(
    model: mujoco.MjModel, camera: Camera, poses: Sequence[Pose], indices: Sequence[int]
) -> Iterator[np.ndarray]:
    """Yields the frames at `indices`, rendering at most one frame per thread ahead."""
    renderer = _RayCaster(model, camera, poses[0])
    thread_count = min(os.cpu_count() or 1, _MAX_THREAD_COUNT)
    pending: deque[Future[np.ndarray]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for index in indices:
            pending.append(pool.submit(renderer.render_frame, poses[index], camera.targets[index]))
            if len(pending) == thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class _Rays(NamedTuple):
    """One ray per sample, from a common origin that is relative to the camera's target."""

    origin: np.ndarray
    directions: np.ndarray  # [pixels, subpixels, 3]
    pixel_directions: np.ndarray  # [3, pixels]


def _make_rays(origin: np.ndarray, vectors: np.ndarray) -> _Rays:
    pixel_directions = np.ascontiguousarray(_normalize_vectors(vectors.mean(1)).T, np.float32)
    return _Rays(origin, _normalize_vectors(vectors), pixel_directions)


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _transform_points(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Returns `matrix @ points` without BLAS, whose threads would compete with the pool's."""
    return np.einsum("ij,jk->ik", matrix.astype(np.float32), points)


class _RayCaster:
    """The camera only translates horizontally, so its rays and shadow rays are computed once."""

    def __init__(self, model: mujoco.MjModel, camera: Camera, initial_pose: Pose) -> None:
        self._model = model = copy.copy(model)
        self._shape = height, width = camera.image_shape
        self._colours = get_geom_rgba(model)[:, :3]
        visible, is_mesh = find_visible_geoms(model), model.geom_type == mujoco.mjtGeom.mjGEOM_MESH
        self._primitives = visible & ~is_mesh
        self._meshes = _Meshes(model, visible & is_mesh) if (visible & is_mesh).any() else None
        model.geom_group[:] = ~self._primitives

        self._axes = camera.compute_axes()
        self._focal_length = height / (2 * TAN_HALF_FOV)  # In pixels.
        samples = np.indices(self._shape).reshape(2, -1).T[:, None] + _SUBPIXEL_OFFSETS[None]
        screen = (samples - np.array([[[height - 1, width - 1]]]) / 2) / self._focal_length
        vectors = screen @ self._axes[:2] + self._axes[2]
        self._rays = _make_rays(-camera.distance * self._axes[2], vectors)
        floor = find_floor(model, camera, initial_pose)
        self._floor = floor and _Floor(self._rays, floor[1] - camera.targets[0, 2], camera)

    def render_frame(self, pose: Pose, target: np.ndarray) -> np.ndarray:
        data = mujoco.MjData(self._model)
        set_pose(self._model, data, pose)
        vertices = self._meshes.compute_vertices(data, target) if self._meshes else None
        if self._floor:
            image = self._floor.render_checkerboard(target)
            shadow = self._compute_shadow(data, target, vertices, self._floor)
            image *= (1 - 0.22 * self._floor.opacity * shadow)[:, None]
        else:
            image = np.ones((len(self._rays.directions), 3), np.float32)

        pixels, geom_ids, normals = self._find_surfaces(data, target, vertices)
        headlight = np.abs((normals * self._rays.directions[pixels]).sum(-1))
        diffuse = np.maximum((normals * LIGHT_DIRECTION).sum(-1), 0)
        colours = self._colours[geom_ids] * (0.35 + 0.35 * headlight + 0.45 * diffuse)[..., None]
        colours += 0.2 * ((headlight + diffuse) / 1.65).clip(0, 1)[..., None] ** 16  # Specular.
        image[pixels] = np.where(geom_ids[..., None] >= 0, colours, image[pixels, None]).mean(1)
        return (255 * image.clip(0, 1)).astype(np.uint8).reshape(*self._shape, 3)

    def _compute_shadow(
        self, data: mujoco.MjData, target: np.ndarray, vertices: np.ndarray | None, floor: "_Floor"
    ) -> np.ndarray:
        """Returns the fraction of each pixel's floor samples that are in shadow."""
        is_shadowed = np.zeros(self._rays.directions.shape[:2], bool)
        pixels, geom_ids, _, _ = self._cast_rays(data, floor.shadow_rays, target)
        is_shadowed[pixels] = geom_ids >= 0
        if vertices is not None:
            is_shadowed.ravel()[self._rasterize_meshes(floor.project_vertices(vertices))[0]] = True
        return is_shadowed.mean(1, np.float32)

    def _find_surfaces(
        self, data: mujoco.MjData, target: np.ndarray, vertices: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the pixels to shade, and each sample's nearest geom id (or -1) and normal."""
        pixels, geom_ids, distances, normals = self._cast_rays(data, self._rays, target)
        if vertices is None or self._meshes is None:
            return pixels, geom_ids, normals
        directions = self._rays.directions
        depths = distances * (directions[pixels] * self._axes[2]).sum(-1)
        depth_buffer = np.zeros(directions.shape[:2])  # Inverse depths, so 0 is the background.
        id_buffer, normal_buffer = np.full(depth_buffer.shape, -1), np.zeros(directions.shape)
        depth_buffer[pixels] = (geom_ids >= 0) / np.maximum(depths, mujoco.mjMINVAL)
        id_buffer[pixels], normal_buffer[pixels] = geom_ids, normals

        samples, face_ids, inverse_depths = self._rasterize_meshes(vertices)
        np.maximum.at(depth_buffer.ravel(), samples, inverse_depths)
        is_nearest = inverse_depths == depth_buffer.ravel()[samples]
        samples, face_ids = samples[is_nearest], face_ids[is_nearest]
        id_buffer.ravel()[samples] = self._meshes.face_geom_ids[face_ids]
        normal_buffer.reshape(-1, 3)[samples] = self._meshes.compute_normals(vertices, face_ids)
        pixels = np.flatnonzero((id_buffer >= 0).any(1))
        return pixels, id_buffer[pixels], normal_buffer[pixels]

    def _cast_rays(
        self, data: mujoco.MjData, rays: _Rays, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Returns the pixels in the bounding sphere of any primitive, and the hits of their rays.

        A hit is a geom id (or -1), a distance and a normal.
        """
        origin = target + rays.origin
        offsets = data.geom_xpos[self._primitives] - origin
        radii = self._model.geom_rbound[self._primitives]
        radii = radii + np.linalg.norm(offsets, axis=1) / self._focal_length  # A 1-pixel margin.
        squared_tangents = np.square(offsets).sum(1) - np.square(radii)
        thresholds = np.where(squared_tangents > 0, np.sqrt(np.abs(squared_tangents)), -np.inf)
        projections = _transform_points(offsets, rays.pixel_directions)
        pixels = np.flatnonzero((projections >= thresholds[:, None].astype(np.float32)).any(0))
        directions = rays.directions[pixels]
        geom_ids, normals = np.zeros(directions.shape[:2], np.int32), np.zeros_like(directions)
        distances = np.zeros(geom_ids.shape)
        if pixels.size:
            mujoco.mj_multiRay(
                self._model, data, origin, directions.ravel(), _GROUP_MASK, True, -1,
                geom_ids.ravel(), distances.ravel(), normals.ravel(), geom_ids.size,
                mujoco.mjMAXVAL,
            )  # fmt: skip
        return pixels, geom_ids, distances, normals

    def _rasterize_meshes(self, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns each fragment's flat index in [pixels, subpixels], face and inverse depth."""
        assert self._meshes is not None
        height, width = self._shape
        offsets = vertices - self._rays.origin[:, None].astype(np.float32)
        screen = _transform_points(self._axes, offsets)
        screen[2] = np.where(screen[2] > 0, 1 / np.maximum(screen[2], 1e-6), 0)
        screen[:2] *= 2 * self._focal_length * screen[2:]
        screen[:2] += np.array([[height], [width]], np.float32) - 0.5
        samples, face_ids, inverse_depths = rasterize_triangles(
            screen, self._meshes.faces, (2 * height, 2 * width)
        )
        rows, columns = np.divmod(samples, 2 * width)
        pixels = (rows >> 1) * width + (columns >> 1)
        return 4 * pixels + 2 * (rows & 1) + (columns & 1), face_ids, inverse_depths


class _Meshes:
    """The triangles of the mesh geoms in `geom_mask`, with a common vertex numbering."""

    def __init__(self, model: mujoco.MjModel, geom_mask: np.ndarray) -> None:
        self._geom_ids = np.flatnonzero(geom_mask)
        self._local_vertices: list[np.ndarray] = []
        mesh_ids, faces, vertex_count = model.geom_dataid[self._geom_ids], [], 0
        for mesh_id in mesh_ids:
            vertices = model.mesh_vert[model.mesh_vertadr[mesh_id] :][: model.mesh_vertnum[mesh_id]]
            indices = model.mesh_face[model.mesh_faceadr[mesh_id] :][: model.mesh_facenum[mesh_id]]
            self._local_vertices.append(np.ascontiguousarray(vertices.T))
            faces.append(indices + vertex_count)
            vertex_count += len(vertices)
        self.faces = np.ascontiguousarray(np.concatenate(faces).T, np.intp)  # [3, faces]
        self.face_geom_ids = np.repeat(self._geom_ids, model.mesh_facenum[mesh_ids])

    def compute_vertices(self, data: mujoco.MjData, target: np.ndarray) -> np.ndarray:
        """Returns [3, vertices] positions relative to `target`."""
        translations = (data.geom_xpos - target[None]).astype(np.float32)
        vertices = [
            _transform_points(data.geom_xmat[geom_id].reshape(3, 3), local)
            + translations[geom_id, :, None]
            for geom_id, local in zip(self._geom_ids, self._local_vertices, strict=True)
        ]
        return np.concatenate(vertices, 1)

    def compute_normals(self, vertices: np.ndarray, face_ids: np.ndarray) -> np.ndarray:
        """Returns the [faces, 3] unit normals of `face_ids`."""
        first, second, third = (vertices[:, corner].T for corner in self.faces[:, face_ids])
        return _normalize_vectors(np.cross(second - first, third - first))


class _Floor:
    """An infinite checkerboard at `height` relative to the camera's target."""

    def __init__(self, rays: _Rays, height: float, camera: Camera) -> None:
        distances = (height - rays.origin[2]) / np.minimum(rays.directions[..., 2], -1e-4)
        points = rays.origin + distances[..., None] * rays.directions
        centres = points[..., :2].mean(1)
        self._height, self._tile_size = float(height), compute_tile_size(camera)
        self._tile_coordinates = (centres.T / self._tile_size).astype(np.float32)
        footprints = 2 * np.ptp(points[..., :2], 1).T / self._tile_size
        self._filter_widths = np.maximum(footprints, 1e-6).astype(np.float32)
        # The floor fades into the white background with distance.
        squared_distances = np.square(centres / (4 * camera.scene_radius)).sum(1)
        self.opacity = np.exp(-squared_distances).astype(np.float32)
        light_position = 20 * camera.scene_radius * LIGHT_DIRECTION
        self.shadow_rays = _make_rays(light_position, points - light_position)

    def render_checkerboard(self, target: np.ndarray) -> np.ndarray:
        """Returns [pixels, 3] colours, antialiased over each pixel's footprint."""
        offset = (target[:2, None] / self._tile_size % 2).astype(np.float32)
        coordinates = self._tile_coordinates + offset
        triangle_wave = np.abs(coordinates - 2 * np.rint(coordinates / 2)) - 0.5
        x, y = (2 * triangle_wave / self._filter_widths).clip(-1, 1)
        return 1 - (self.opacity * (0.11 + 0.035 * x * y))[:, None] * _FLOOR_TINT

    def project_vertices(self, vertices: np.ndarray) -> np.ndarray:
        """Projects [3, vertices] positions from the light onto the floor."""
        light = self.shadow_rays.origin[:, None].astype(np.float32)
        offsets = vertices - light
        return light + offsets * ((self._height - light[2:]) / np.minimum(offsets[2:], -1e-6))
