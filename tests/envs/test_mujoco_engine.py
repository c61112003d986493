"""The `mujoco` engine inside compiled programs, and in whole runs."""

import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl import UserError, envs
from jaxrl.envs import imports
from jaxrl.envs.robots.engines import mujoco_batch
from jaxrl.settings.errors import RunError
from scripts.measure import reference
from tests.envs import mjcf

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)


@pytest.mark.parametrize("task", ["hopper", "ant", "humanoid"])
def test_steps_are_gymnasiums(task):
    errors = reference.compute_step_errors(task, reference.collect_transitions(task, 300), "mujoco")
    assert np.mean(errors < 1e-3) >= 0.99


def test_rows_are_independent_under_pmap_and_nested_vmap():
    env = envs.make(mjcf.make_robot(mjcf.make_arm()), engine="mujoco")

    def run_episode(control):
        def step(state, _):
            state, timestep = env.step(KEY, state, control[None])
            return state, timestep.obs

        return jax.lax.scan(step, env.reset(KEY)[0], length=3)[1][-1]

    controls = np.linspace(-1, 1, 12, dtype=np.float32)
    actual = jax.pmap(jax.vmap(jax.vmap(run_episode)))(controls.reshape(2, 3, 2))
    expected = [mjcf.run_c_mujoco(mjcf.get_engine(env).model, [x] * 3) for x in controls]
    np.testing.assert_allclose(actual.reshape(12, 2), expected, atol=1e-5)


def test_the_callback_for_accelerators_gives_the_same_results(monkeypatch):
    env = envs.make(mjcf.make_robot(mjcf.make_arm(), fields=["qvel", "xpos"]), engine="mujoco")

    def step_batch():
        return jax.vmap(lambda x: env.step(KEY, env.reset(KEY)[0], x)[1].obs)(jnp.eye(2, 1))

    expected = step_batch()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    np.testing.assert_array_equal(step_batch(), expected)


def test_only_episodes_that_end_are_reset(monkeypatch):
    robot = mjcf.make_robot(mjcf.make_arm(), fields=["site_xpos"], max_steps=2)
    env, calls = envs.make(robot, engine="mujoco"), []
    simulate = mujoco_batch.SimulationBatch.simulate

    def record(batch, inputs, results, frame_count, mask):
        calls.append(frame_count)
        simulate(batch, inputs, results, frame_count, mask)

    monkeypatch.setattr(mujoco_batch.SimulationBatch, "simulate", record)
    np.testing.assert_allclose(mjcf.run_task(env, [1, 1]).obs, [0.3, 0, 0], atol=1e-6)
    assert calls == [0, 10, 10, 0]


@pytest.mark.parametrize(("speed", "control"), [(1e12, 0), (np.nan, 0), (0, np.nan)])
def test_divergence_is_reported_though_c_resets_it(speed, control, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    robot = mjcf.make_robot(
        mjcf.make_arm(), ["qpos"], start=lambda key, rest: rest.replace(qvel=[speed])
    )
    assert mjcf.run_task(envs.make(robot, engine="mujoco"), [control]).diverged
    assert (capfd.readouterr(), list(tmp_path.iterdir())) == (("", ""), [])


def test_dropped_contacts_stop_a_run_with_one_line(tmp_path):
    xml = mjcf.make_free_body('<size memory="5000"/>', geom='type="box" size=".1 .1 .09"')
    robot, message = mjcf.make_robot(xml), r'^MuJoCo has .*<size memory="10000"/> or more.$'
    with pytest.raises(UserError, match=message):
        envs.make(robot)
    with pytest.raises(RunError, match=message):
        jaxrl.fit("env.engine=mujoco", f"run_dir={tmp_path}", "total_steps=1e4", env=robot)


def test_a_run_resumes_exactly_and_is_scored_on_another_engine(tmp_path):
    settings = "env=reacher", "env.engine=mujoco", "env.mass_scale=[0.5,2]", "total_steps=8192"
    settings += "num_envs=16", "eval.episodes=4", "checkpoint.every=4096"
    unbroken = jaxrl.fit(*settings, f"run_dir={tmp_path}/unbroken")
    stopped = jaxrl.fit(*settings, f"run_dir={tmp_path}/resumed", callback=lambda visit: True)
    resumed = jaxrl.fit(f"resume={tmp_path}/resumed")
    assert stopped.summary["steps"] < resumed.summary["steps"] == unbroken.summary["steps"]
    policies = (jaxrl.load_policy(x.run_dir, "latest") for x in (unbroken, resumed))
    jax.tree.map(np.testing.assert_array_equal, *policies)

    command = sys.executable, "-m", "jaxrl.evaluate", unbroken.run_dir, "episodes=8"
    on_lanes, in_c = (
        json.loads(subprocess.check_output([*command, f"engine={name}"]))["return_mean"]
        for name in ("lanes", "mujoco")
    )
    assert on_lanes == pytest.approx(in_c, rel=1e-3)
    assert on_lanes != in_c


def test_a_playground_task_runs_in_c():
    with imports.suppress_output():
        pytest.importorskip("mujoco_playground")
    env = envs.make("playground/CartpoleSwingup", engine="mujoco")
    state, _ = jax.jit(env.reset)(KEY)
    model = envs.wrappers.unwrap_env(env).mj_model
    data = mujoco.MjData(model)
    data.qpos, data.qvel, data.ctrl = state.task.data.qpos, state.task.data.qvel, 0.5
    mujoco.mj_step(model, data)
    step = jax.jit(env.step).lower(KEY, state, jnp.full(1, 0.5))
    assert "callback" in step.as_text()
    state, _ = step.compile()(KEY, state, jnp.full(1, 0.5))
    np.testing.assert_array_equal(state.task.data.qvel, np.float32(data.qvel))


@pytest.mark.parametrize("name", ["cartpole", "brax/ant", "tests.tasks:Cue"])
def test_a_task_without_a_mujoco_model_is_refused(name):
    with pytest.raises(UserError, match=r"env\.engine=mujoco .*Robot"):
        envs.make(name, engine="mujoco")
