"""The quadruped example, from training to ONNX Runtime in C MuJoCo."""

import subprocess
import sys
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

import jaxrl
from examples import quadruped, quadruped_onnx
from jaxrl import UserError, envs

ROOT = Path(__file__).parents[2]
TASK = "env=examples.quadruped:joystick"
SHORT = "total_steps=6144", "num_envs=32", "devices=1", "env.max_steps=30", "eval.episodes=2"
pytestmark = pytest.mark.usefixtures("quick_compilation")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    overrides = f"env.kwargs.path={quadruped.MODEL_PATH}", "env.engine=mujoco"
    return jaxrl.fit(TASK, *SHORT, *overrides, f"run_dir={tmp_path_factory.mktemp('quadruped')}")


def test_reward_terms_are_logged_and_staggered_episodes_are_not(run):
    assert run.metrics[-1]["reward/alive"] == pytest.approx(quadruped.STEP_SECONDS)
    episode_count = sum(record.get("episodes", 0) for record in run.metrics)
    step_count = sum(x["episodes"] * x["length_mean"] for x in run.metrics if x.get("episodes"))
    assert episode_count > 100
    assert step_count < 6144 - 32 * 10  # Each first episode loses 15 steps on average.


def test_the_exported_policy_matches_and_runs_without_jax(run, tmp_path):
    path = tmp_path / "policy.onnx"
    export = sys.executable, "-m", "jaxrl.export", run.run_dir, f"file={path}"
    subprocess.run(export, check=True)
    obs = np.random.default_rng(0).normal(size=(50, 48)).astype(np.float32)
    (actions,) = quadruped_onnx.onnxruntime.InferenceSession(path).run(["actions"], {"obs": obs})
    np.testing.assert_allclose(actions, jaxrl.load_policy(run.run_dir)(obs), atol=1e-5, rtol=0)

    script = sys.executable, "-X", "importtime", ROOT / "examples/quadruped_onnx.py"
    result = subprocess.run([*script, path, "--episodes=1"], capture_output=True, text=True)
    assert "Mean velocity error" in result.stdout
    assert " jax\n" not in result.stderr


def test_the_plain_mujoco_loop_observes_and_acts_as_the_task_does():
    observations, action = [], np.linspace(-0.3, 0.3, 12, dtype=np.float32)

    class ConstantPolicy:
        def run(self, names, inputs):
            observations.append(inputs["obs"][0])
            return [action[None]]

    model = mujoco.MjModel.from_xml_path(str(quadruped.MODEL_PATH))
    quadruped_onnx.run_episode(model, ConstantPolicy(), np.random.default_rng(0))
    env, key = envs.make(quadruped.joystick, engine="mujoco"), jax.random.key(0)
    state, _ = env.reset(key)
    zeros = jax.tree.map(np.zeros_like, state.task)
    task = state.task.replace(qvel=zeros.qvel, delay=zeros.delay, friction_scale=np.float32(1))
    state = state._replace(task=task.replace(command=observations[0][-3:]))
    for expected in observations[1:6]:
        state, timestep = jax.jit(env.step)(key, state, action)
        np.testing.assert_allclose(timestep.obs["state"] - state.task.noise, expected, atol=1e-4)


def test_an_off_policy_algorithm_trains_on_it(tmp_path):
    overrides = "algo=td3", "algo.warmup_steps=1024", "total_steps=2048", "env.engine=mujoco"
    result = jaxrl.fit(TASK, *SHORT, *overrides, f"run_dir={tmp_path}")
    assert result.metrics[-1]["reward/alive"] == pytest.approx(quadruped.STEP_SECONDS)
    assert result.policy(np.zeros(48)).shape == (12,)


def test_kwargs_require_a_factory():
    with pytest.raises(UserError, match="requires a function or a class"):
        envs.make("examples.tripod:walk", kwargs={"path": "robot.xml"})


def test_stagger_episodes_is_refused_on_the_host(tmp_path):
    with pytest.raises(UserError, match="requires an environment on the device"):
        jaxrl.fit("env=gym/CartPole-v1", "algo.stagger_episodes=true", f"run_dir={tmp_path}")
