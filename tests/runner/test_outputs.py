"""`play` and `export`, from a run directory."""

import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import jaxrl
from jaxrl import UserError, envs
from jaxrl.evaluate import evaluate
from jaxrl.export import export
from jaxrl.play import play
from jaxrl.runner.inference import rendering
from tests.runner.test_custom_tasks import Homing
from tests.runner.test_members import TINY

pytestmark = pytest.mark.usefixtures("quick_compilation")
WITHOUT_JAXRL = """
import sys; sys.modules["jaxrl"] = sys.modules["flax"] = None
import json, jax, numpy
policy = jax.export.deserialize(open(sys.argv[1], "rb").read())
print(policy.call(numpy.float32(json.loads(sys.argv[2]))).tolist())
"""


class RenderedHoming(Homing):
    def render(self, position):
        return np.full((4, 8, 3), 1.0 / (1 + abs(position[0])))


def test_an_exported_policy_gives_the_same_actions_without_jaxrl(run_copy, capsys):
    export([str(run_copy)])
    path, obs = capsys.readouterr().out.strip(), np.random.default_rng(0).normal(size=(7, 3))
    argv = [sys.executable, "-c", WITHOUT_JAXRL, path, json.dumps(obs.tolist())]
    actions = json.loads(subprocess.run(argv, capture_output=True, check=True).stdout)
    np.testing.assert_allclose(actions, jaxrl.load_policy(run_copy)(obs), atol=1e-5)
    with pytest.raises(UserError, match="exists"):
        export([str(run_copy), f"file={path}"])


def test_a_suffix_of_another_format_is_rejected(run_copy):
    with pytest.raises(UserError, match=r"must end in \.jaxexport"):
        export([str(run_copy), f"file={run_copy}/policy.pt"])
    with pytest.raises(UserError, match=r"must end in \.npz"):
        evaluate([str(run_copy), f"record={run_copy}/record.csv"])


def test_the_video_is_the_first_episode_of_an_evaluation(run_copy, capsys, monkeypatch):
    returns, caption = [], rendering._format_caption
    monkeypatch.setattr(
        rendering, "_format_caption", lambda *x: returns.append(x[2]) or caption(*x)
    )
    play([str(run_copy), "seed=5", "width=96"])
    assert Image.open(capsys.readouterr().out.strip()).width == 96
    evaluate([str(run_copy), "seed=5", "episodes=1", f"record={run_copy}/record.npz"])
    rewards = np.load(run_copy / "record.npz")["reward"][0]
    np.testing.assert_allclose(returns, rewards.cumsum() - rewards, atol=1e-3)
    with pytest.raises(UserError, match=r"must end in \.gif"):
        play([str(run_copy), "file=clip.avi"])


@pytest.mark.parametrize(
    "env",
    ["atari/pong", "gym/InvertedPendulum-v5", "gym/FrozenLake-v1", RenderedHoming()],
    ids=["atari", "mujoco", "pygame", "own"],
)
@pytest.mark.slow_cases("^atari")
def test_environments_with_a_renderer_give_a_video(env, tmp_path):
    small = [override for override in TINY if override != "env=pendulum"]
    jaxrl.fit(
        *small,
        "algo=a2c",
        "num_envs=1",
        "total_steps=4",
        "eval.episodes=1",
        f"run_dir={tmp_path}",
        env=env,
    )
    clip = jaxrl.viz.play(tmp_path, env=env, width=96, actions="sample")
    assert max(clip.frames[0].shape[:2]) >= 96
    assert len(np.unique([frame[:-14] for frame in clip.frames], axis=0)) > 1
    assert clip._repr_html_().startswith('<img src="data:image/gif;base64,')


def test_the_atari_colour_frame_matches_the_observation():
    batch = envs.make("atari/breakout").open(1, render=True)
    batch.reset(np.random.default_rng(0))
    for action in np.random.default_rng(0).integers(4, size=(150, 1)):
        obs = batch.step(action).obs[0, -1].astype(float)
        grey = (
            Image.fromarray(batch.simulators.render_frame())
            .convert("L")
            .resize((84, 84), Image.Resampling.BOX)
        )
        paddles = [np.asarray(x)[76:78, 5:79].mean(0) > 40 for x in (obs, grey)]
        assert (paddles[0] != paddles[1]).sum() <= 2
    batch.close()
