import logging
import os
import pickle
import subprocess
import sys

import mujoco
import numpy as np
import pytest

from jaxrl.viz import opengl, ray_caster, robots
from jaxrl.viz.camera import TAN_HALF_FOV, fit_camera
from jaxrl.viz.rasterizer import rasterize_triangles

RED, BLUE = 0, 2
SPHERES_XML = """<mujoco><visual><global offwidth="64" offheight="48"/></visual><worldbody>
<geom type="plane" size="2 2 1" rgba="0.8 0.8 0.8 1"/>
<body pos="-1 0 1"><freejoint/><geom size="0.3" rgba="1 0 0 1"/></body>
<body pos="1 0 0.5"><freejoint/><geom size="0.15" rgba="0 0 1 1"/></body>
</worldbody></mujoco>"""
# The red geom does not collide, and lies outside the bounds of the geom that does.
VISUAL_GEOM_XML = """<mujoco><asset><mesh name="cube" scale="0.2 0.2 0.2"
vertex="-1 -1 -1  -1 -1 1  -1 1 -1  -1 1 1  1 -1 -1  1 -1 1  1 1 -1  1 1 1"/></asset><worldbody>
<geom type="plane" size="0 0 1"/>
<body pos="0 0 0.5"><freejoint/><geom size="0.1" pos="{collider_position}" rgba="0 0 1 1"/>
<geom {shape} euler="20 30 40" contype="0" conaffinity="0" mass="0" rgba="1 0 0 1"/></body>
</worldbody></mujoco>"""
MESH_CUBE, BOX_CUBE = 'type="mesh" mesh="cube"', 'type="box" size="0.2 0.2 0.2"'


def find_colour(frame, channel):
    return frame[..., channel].astype(int) > frame[..., 1].astype(int) + 50


def render_initial_pose(xml, width=160):
    model = mujoco.MjModel.from_xml_string(xml)
    (frame,) = robots.render_frames(model, {"qpos": model.qpos0[None]}, width)
    return frame


def make_trajectory(distance, frame_count=12):
    """Returns the model of SPHERES_XML, and poses in which both spheres move along x."""
    model = mujoco.MjModel.from_xml_string(SPHERES_XML)
    qpos = np.tile(model.qpos0, (frame_count, 1))
    qpos[:, [0, 7]] += np.linspace(0, distance, frame_count)[:, None]
    return model, {"qpos": qpos}


@pytest.fixture(scope="module")
def opengl_backend():
    """The first back end that can create a context."""
    for backend in opengl.list_backends():
        source = "import mujoco as m; m.Renderer(m.MjModel.from_xml_string('<mujoco/>')).render()"
        environment = {**os.environ, "MUJOCO_GL": backend}
        command = [sys.executable, "-c", source]
        if subprocess.run(command, env=environment, capture_output=True).returncode == 0:
            return backend
    pytest.skip("OpenGL is unavailable")


@pytest.fixture
def without_opengl(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")


@pytest.fixture(params=["opengl", "ray_caster"])
def each_renderer(request, monkeypatch):
    if request.param == "opengl":
        request.getfixturevalue("opengl_backend")
        monkeypatch.delattr(ray_caster, "render_frames")  # A fallback must fail the test.
    else:
        request.getfixturevalue("without_opengl")


@pytest.mark.usefixtures("each_renderer")
def test_spheres_are_drawn_at_their_projections():
    model, poses = make_trajectory(distance=50)
    camera = fit_camera(model, [{"qpos": qpos} for qpos in poses["qpos"]], 160)
    (frame,) = robots.render_frames(model, poses, 160, [11])
    assert (frame.shape, frame.dtype) == ((120, 160, 3), np.uint8)  # Above the offscreen buffer.
    for channel, position, radius in (RED, [49, 0, 1], 0.3), (BLUE, [51, 0, 0.5], 0.15):
        *offset, depth = camera.compute_axes() @ (position - camera.targets[11])
        scale = 60 / TAN_HALF_FOV / (camera.distance + depth)
        pixels = np.argwhere(find_colour(frame, channel))
        assert pixels.mean(0) == pytest.approx(scale * np.array(offset) + [59.5, 79.5], abs=1)
        assert len(pixels) == pytest.approx(np.pi * (scale * radius) ** 2, rel=0.25)
    floor = frame[-15:].mean(-1)  # Far beyond the plane's size, it is lit and has a pattern.
    assert 100 < floor.mean() < 245
    assert np.ptp(floor, axis=1).max() > 8
    assert frame[0].min() > 200  # The background is white.


@pytest.mark.usefixtures("each_renderer")
def test_rendering_changes_neither_the_model_nor_the_environment(capfd):
    model, poses = make_trajectory(distance=1, frame_count=2)
    serialized_model, environment = pickle.dumps(model), dict(os.environ)
    assert len(list(robots.render_frames(model, poses, 50))) == 2
    assert pickle.dumps(model) == serialized_model
    assert dict(os.environ) == environment
    assert capfd.readouterr() == ("", "")


@pytest.mark.usefixtures("each_renderer")
def test_indices_select_frames_of_the_full_camera_path():
    model, poses = make_trajectory(distance=7)
    frames = np.stack(list(robots.render_frames(model, poses, 64)))
    selected = list(robots.render_frames(model, poses, 64, np.array([9, 2, -1])))
    np.testing.assert_array_equal(selected, frames[[9, 2, -1]])
    assert list(robots.render_frames(model, poses, 64, [])) == []


@pytest.mark.usefixtures("each_renderer")
def test_a_plane_above_the_robot_does_not_hide_it():
    frame = render_initial_pose(SPHERES_XML.replace('size="2 2 1"', 'size="0 0 1" pos="0 0 1.5"'))
    assert find_colour(frame, RED).sum() > 300


@pytest.mark.usefixtures("without_opengl")
def test_frames_are_rendered_lazily(monkeypatch):
    calls = []
    monkeypatch.setattr(ray_caster._RayCaster, "render_frame", lambda *args: calls.append(args))
    frames = robots.render_frames(*make_trajectory(distance=1, frame_count=40), 32)
    next(frames)
    frames.close()
    assert 1 <= len(calls) <= 8


@pytest.mark.usefixtures("without_opengl")
@pytest.mark.parametrize("shape", [MESH_CUBE, BOX_CUBE], ids=["mesh", "box"])
def test_visual_geoms_outside_the_collision_bounds_are_drawn(shape):
    frame = render_initial_pose(VISUAL_GEOM_XML.format(shape=shape, collider_position="0.8 0 0"))
    assert find_colour(frame, RED).sum() > 1000


@pytest.mark.usefixtures("without_opengl")
def test_a_mesh_matches_the_equivalent_primitive():
    """The blue sphere intersects the cube, so this covers depth as well as shading and shadow."""
    mesh, box = (
        render_initial_pose(VISUAL_GEOM_XML.format(shape=shape, collider_position="0 -0.22 0"))
        for shape in (MESH_CUBE, BOX_CUBE)
    )
    assert find_colour(mesh, BLUE).sum() > 100
    assert (np.abs(mesh.astype(int) - box).max(-1) > 4).mean() < 0.001


@pytest.mark.usefixtures("without_opengl")
def test_meshes_are_drawn_without_casting_rays(monkeypatch):
    monkeypatch.delattr(mujoco, "mj_multiRay")
    xml = VISUAL_GEOM_XML.format(shape=MESH_CUBE, collider_position="0.8 0 0")
    frame = render_initial_pose(xml.replace('rgba="0 0 1 1"', 'group="3"'))
    assert find_colour(frame, RED).sum() > 1000


def test_the_rasterizer_clips_and_interpolates_depth():
    vertices = np.array([[-0.5, -0.5, 1], [-0.5, 3, 8], [3, -0.5, 1], [1, 1, 0]]).T
    faces = np.array([[0, 1, 3], [0, 1, 2]]).T  # The first has a vertex behind the camera.
    samples, face_ids, inverse_depths = rasterize_triangles(vertices, faces, (2, 4))
    assert samples.tolist() == [0, 1, 2, 4, 5]
    assert face_ids.tolist() == [1] * 5
    assert inverse_depths == pytest.approx([2, 4, 6, 2, 4])


@pytest.mark.parametrize(
    "worker_source",
    [
        "raise ImportError('no driver')",
        "import os; os.write(2, b'driver noise'); os.kill(os.getpid(), 9)",
        "import time; time.sleep(60)",
        "import sys; sys.stdin.buffer.read(); sys.stdout.buffer.write(bytes(48 * 64 * 3 + 5))",
    ],
    ids=["missing", "crash", "hang", "exit_after_one_frame"],
)
def test_broken_opengl_falls_back_with_one_log_line(worker_source, monkeypatch, caplog, capfd):
    model, poses = make_trajectory(distance=7, frame_count=3)
    monkeypatch.setenv("MUJOCO_GL", "disable")
    expected = list(robots.render_frames(model, poses, 64))
    caplog.clear()
    monkeypatch.delenv("MUJOCO_GL")
    monkeypatch.setattr(opengl, "_WORKER_SOURCE", worker_source)
    if "sleep" in worker_source:
        monkeypatch.setattr(opengl, "_FRAME_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(opengl, "list_backends", lambda: ["egl"])
    frames = list(robots.render_frames(model, poses, 64))
    np.testing.assert_array_equal(frames[1:], expected[1:])
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert ("libegl1" if sys.platform == "linux" else "pyopengl") in record.getMessage()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("platform", "environment", "expected"),
    [
        ("linux", {}, ["egl", "osmesa"]),
        ("linux", {"DISPLAY": ":0"}, ["egl", "glfw", "osmesa"]),
        ("linux", {"MUJOCO_GL": " OSMesa"}, ["osmesa"]),
        ("linux", {"MUJOCO_GL": "off"}, []),
        ("darwin", {}, ["cgl", "glfw"]),
    ],
)
def test_backend_order(platform, environment, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        patch.setattr(os, "environ", environment)
        backends = opengl.list_backends()
    assert backends == expected
