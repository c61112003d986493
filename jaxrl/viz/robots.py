"""Renders a MuJoCo model with OpenGL if it is available, and otherwise with the ray caster."""

import contextlib
import logging
import sys
from collections.abc import Iterable, Iterator, Mapping

import mujoco
import numpy as np

from jaxrl.viz import opengl, ray_caster
from jaxrl.viz.camera import fit_camera

_log = logging.getLogger(__name__)


def render_frames(
    model: mujoco.MjModel,
    poses: Mapping[str, np.ndarray],
    width: int,
    indices: Iterable[int] | None = None,
) -> Iterator[np.ndarray]:
    """Yields each frame, as [3 * width // 4, width, 3] bytes, when it is ready.

    `poses` holds `qpos`, and any `mocap_pos` and `mocap_quat`, each as [frames, ...]. `indices`
    selects the frames to render (default: all). The camera path always depends on all poses.
    """
    rows = zip(*(np.asarray(values) for values in poses.values()), strict=True)
    frame_poses = [dict(zip(poses, row, strict=True)) for row in rows]
    all_indices = range(len(frame_poses))
    remaining = list(all_indices) if indices is None else [all_indices[i] for i in indices]
    if not remaining:
        return
    camera = fit_camera(model, frame_poses, width)
    for backend in opengl.list_backends():
        frames = opengl.render_frames(model, camera, frame_poses, tuple(remaining), backend)
        with contextlib.closing(frames):
            for frame in frames:
                del remaining[0]
                yield frame
        if not remaining:
            return
    _log_fallback()
    yield from ray_caster.render_frames(model, camera, frame_poses, remaining)


def _log_fallback() -> None:
    backend = opengl.get_explicit_backend()
    if not opengl.list_backends():
        remedy = "Unset MUJOCO_GL to enable OpenGL"
    elif sys.platform != "linux":
        remedy = "Install the glfw and pyopengl packages and an OpenGL driver"
    else:
        packages = "libosmesa6" if backend == "osmesa" else "libegl1 libgl1 libgl1-mesa-dri"
        remedy = f"{'Unset MUJOCO_GL, or install' if backend else 'Install'} Mesa"
        remedy += f" (Debian and Ubuntu: apt install {packages})"
    _log.warning(
        "OpenGL is unavailable%s, so frames are ray cast, without textures. %s.",
        f" with MUJOCO_GL={backend}" if backend else "",
        remedy,
    )
