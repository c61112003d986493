"""Rendered frames match the episode's arrays."""

import io

import imageio.v2 as imageio
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from matplotlib.colors import to_rgb
from PIL import Image

from jaxrl import envs
from jaxrl.envs import Discrete, Spec, wrappers
from jaxrl.viz import robots, scenes, teams
from jaxrl.viz.clips import Video
from jaxrl.viz.episode import Episode
from jaxrl.viz.style import COLOURS

BALLS = """<mujoco><worldbody><geom type="plane" size="0 0 1"/>
<body pos="-1 0 1"><freejoint/><geom size="0.3" rgba="1 0 0 1"/></body>
<body pos="1 0 1"><geom size="0.1" rgba="0 0 1 1"/><joint/></body>
</worldbody></mujoco>"""


def compute_centroid(mask):
    """As fractions of the height and the width."""
    return np.argwhere(mask).mean(0) / mask.shape


def find_colour(frame, colour):
    return np.abs(frame - 255 * np.array(to_rgb(colour))).max(-1) < 20


def test_a_robot_is_rendered_at_its_qpos():
    model = mujoco.MjModel.from_xml_string(BALLS)
    qpos = np.tile(model.qpos0, (2, 1))
    qpos[1, 2] = 0.3
    high, low = (x.astype(int) for x in robots.render_frames(model, {"qpos": qpos}, 160))
    red, fallen, blue = (x[..., n] > x[..., 1] + 60 for x, n in ((high, 0), (low, 0), (high, 2)))
    assert compute_centroid(red)[1] < 0.4 < 0.6 < compute_centroid(blue)[1]
    assert compute_centroid(fallen)[0] > compute_centroid(red)[0] + 0.15
    assert red.sum() / blue.sum() == pytest.approx(9, rel=0.35)
    assert ((high.max(-1) < 200) & ~red & ~blue)[70:].sum() > 20  # Shadows.


@pytest.mark.parametrize(
    ("name", "obs", "right_of_middle"),
    [
        ("cartpole", [[0, 0, 0.5, 0], [0, 0, -0.5, 0]], [True, False]),
        ("pendulum", [[0, -1, 0], [0, 1, 0]], [True, False]),  # Its angle runs anticlockwise.
        ("gymnax/Acrobot-v1", [[0, 1, 1, 0, 0, 0], [1, 0, 0, -1, 0, 0]], [True, False]),
        ("gym/MountainCar-v0", [[0.4, 0], [-1, 0]], [True, False]),
    ],
)
def test_classic_control_frames_follow_the_observation(name, obs, right_of_middle):
    frames = scenes.select_scene(name, None, None).draw(
        Episode(None, np.array(obs), np.zeros(2)), 240
    )
    assert [
        compute_centroid(find_colour(x, COLOURS[1]))[1] > 0.5 for x in frames
    ] == right_of_middle


@pytest.mark.parametrize(
    "name",
    ["gymnax/Catch-bsuite", "traffic_junction", "deception", "mpe/simple_push", "brax/reacher"],
)
@pytest.mark.usefixtures("quick_compilation")
def test_each_suite_renders_distinct_frames(name):
    env = envs.make(name, engine="vmap", **{"add_rate": 1} if "junction" in name else {})

    def snapshot(key):
        state, timestep = env.reset(key)
        if "junction" in name:
            state, timestep = env.step(key, state, jnp.zeros(5, int))
        return Episode(wrappers.unwrap_state(state), timestep.obs, timestep.reward)

    episode = jax.device_get(jax.jit(jax.vmap(snapshot))(jax.random.split(jax.random.key(1), 6)))
    frames = np.stack(
        list(scenes.select_scene(name, wrappers.unwrap_env(env), env.spec).draw(episode, 200))
    )
    assert (frames.dtype, max(frames.shape[1:3]), frames.shape[3]) == (np.uint8, 200, 3)
    assert len(np.unique(frames, axis=0)) > 1
    assert len(np.unique(frames[0].reshape(-1, 3), axis=0)) >= 3


def test_attention_is_the_record_or_else_uniform():
    spec = Spec((1,), Discrete(2), 9, (5,), sides=("a", "a", "b", "b", "b"))
    hears, weights = spec.allies[None], np.zeros((1, 5, 2, 2))
    weights[0, :2] = [[[1, 0], [0, 1]], [[1, 0], [1, 0]]]  # Two listeners, each with two rounds.
    records = {"a/attention": weights, "b/gate": np.array([[0, 0, 1, 0, 1]], bool)}
    episode = Episode(None, None, np.zeros(1), hears, records)
    expected = [[1, 1, 0, 0, 0], [2, 0, 0, 0, 0], [0, 0, 0, 0, 1], [0, 0, 1, 0, 1], [0, 0, 1, 0, 0]]
    np.testing.assert_array_equal(2 * teams.compute_attention(episode, spec)[0], expected)


def test_an_arrow_points_at_the_listener():
    spec, weights = Spec((1,), Discrete(2), 9, (2,)), np.array([[[[1.0, 0]], [[1, 0]]]])
    episode = Episode(None, None, np.zeros(1), np.ones((1, 2, 2), bool), {"attention": weights})
    (frame,) = scenes.select_scene("own", None, spec).draw(episode, 480)
    thickness = find_colour(frame[:, :480], "#54278f").sum(1)
    assert thickness.argmax() > 300  # The head is at agent 1, at the bottom of the ring.


def test_a_video_keeps_its_frames_and_frame_rate_in_each_format(tmp_path):
    frames = [np.full((31, 45, 3), 255, np.uint8) for _ in range(30)]
    for n, frame in enumerate(frames):
        frame[:, n : n + 9] = (200, 0, 0)
    clip = Video(frames, 30)
    gif, length = Image.open(io.BytesIO(clip.encode(".gif"))), 0
    for n, frame in enumerate(frames):
        gif.seek(n)
        length += gif.info["duration"]
        np.testing.assert_array_equal(gif.convert("RGB"), frame)
    assert length == 1000
    (tmp_path / "clip.mp4").write_bytes(clip.encode(".mp4"))
    with imageio.get_reader(tmp_path / "clip.mp4") as video:
        assert (video.count_frames(), video.get_meta_data()["fps"]) == (30, 30)
    assert Image.open(io.BytesIO(clip.encode(".png"))).size == (3 * 53, 2 * 39)
    assert clip.encode(".pdf").startswith(b"%PDF")
