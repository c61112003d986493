"""Renders a MuJoCo model with MuJoCo's OpenGL renderer, in a subprocess.

MuJoCo and PyOpenGL each bind one back end at import, and a broken driver can print to stderr,
hang or abort. A subprocess per back end isolates the caller from all of these.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence

import mujoco
import numpy as np

from jaxrl.viz.camera import Camera, Pose

_FRAME_TIMEOUT_SECONDS = 120.0
# Frames go to a duplicate of stdout, so that nothing a library prints is mixed with them.
_WORKER_SOURCE = """
import os, sys
output = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
from jaxrl.viz.opengl_worker import write_frames
write_frames(sys.stdin.buffer, output)
"""


def get_explicit_backend() -> str:
    """Returns the value of MUJOCO_GL as MuJoCo parses it, or "" if it is unset."""
    return os.environ.get("MUJOCO_GL", "").lower().strip()


def list_backends() -> list[str]:
    """Returns the values of MUJOCO_GL to try, in order of preference."""
    if backend := get_explicit_backend():
        return [] if backend in ("disable", "disabled", "off", "false", "0") else [backend]
    if sys.platform == "linux":
        has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        return ["egl", "glfw", "osmesa"] if has_display else ["egl", "osmesa"]
    return ["cgl", "glfw"] if sys.platform == "darwin" else ["glfw"]


def render_frames(
    model: mujoco.MjModel,
    camera: Camera,
    poses: Sequence[Pose],
    indices: Sequence[int],
    backend: str,
) -> Generator[np.ndarray]:
    """Yields the frames at `indices`. It stops early, without an error, if `backend` fails."""
    with _start_worker(backend) as worker:
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            with _kill_on_timeout(worker), worker.stdin:
                pickle.dump((model, camera, poses, indices), worker.stdin)
        except OSError:  # The worker exited before it read the request.
            return
        for _ in indices:
            frame = np.empty((*camera.image_shape, 3), np.uint8)
            with _kill_on_timeout(worker):
                byte_count = worker.stdout.readinto(frame)  # type: ignore[attr-defined]
            if byte_count != frame.nbytes:
                return
            yield frame


@contextlib.contextmanager
def _start_worker(backend: str) -> Iterator[subprocess.Popen[bytes]]:
    search_path = os.pathsep.join(os.path.abspath(path) for path in sys.path)
    environment = {**os.environ, "MUJOCO_GL": backend, "PYTHONPATH": search_path}
    environment.pop("PYOPENGL_PLATFORM", None)  # MuJoCo sets the value that matches `backend`.
    with (
        tempfile.TemporaryDirectory() as working_directory,  # For MUJOCO_LOG.TXT and core dumps.
        subprocess.Popen(
            [sys.executable, "-c", _WORKER_SOURCE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=working_directory,
            env=environment,
        ) as worker,
    ):
        try:
            yield worker
        finally:
            worker.kill()
            worker.wait()


@contextlib.contextmanager
def _kill_on_timeout(worker: subprocess.Popen[bytes]) -> Iterator[None]:
    timer = threading.Timer(_FRAME_TIMEOUT_SECONDS, worker.kill)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
