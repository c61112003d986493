"""Robots of the user's own, against C MuJoCo."""

import codecs
import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs import Robot, imports
from jaxrl.envs.robots.engines.interface import DERIVED_FIELDS
from jaxrl.envs.robots.task import RobotTask
from scripts.measure import reference

KEY = jax.random.key(0)
# A sledge with an arm, a tendon, a filtered servo and sensors.
SLEDGE = """
<mujoco>
  <option integrator="RK4" timestep="0.004"/>
  <worldbody>
    <geom type="plane" size="0 0 1" friction="0.4"/>
    <body pos="0 0 0.049">
      <joint name="x" type="slide" axis="1 0 0"/><joint type="slide" axis="0 0 1"/>
      <joint axis="0 1 0.3"/>
      <geom type="box" size="0.1 0.05 0.05" friction="0.4"/>
      <body pos="0 0 0.2">
        <joint name="arm" axis="0 1 0" range="-30 30" damping="0.01"/>
        <site name="tip" pos="0 0 0.1"/>
        <geom type="capsule" fromto="0 0 0 0 0 0.1" size="0.02" contype="0" conaffinity="0"/>
      </body>
    </body>
  </worldbody>
  <tendon><fixed><joint joint="arm" coef="2"/></fixed></tendon>
  <actuator>
    <motor name="push" joint="x" gear="3" ctrlrange="0 5"/>
    <position joint="arm" kp="0.5" timeconst="0.05" ctrlrange="-1 1" forcerange="-0.2 0.2"/>
  </actuator>
  <sensor><accelerometer site="tip"/><jointpos joint="arm"/></sensor>
</mujoco>
"""


@pytest.fixture
def sledge(tmp_path):
    (tmp_path / "sledge.xml").write_text(SLEDGE)
    return Robot(
        tmp_path / "sledge.xml",
        observe=lambda physics: physics.qvel,
        reward=lambda before, action, after: after.qvel[0],
        frames=3,
        max_steps=40,
    )


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_every_field_that_a_task_can_read_is_mujocos(sledge, engine):
    def everything(physics):
        return jnp.concatenate([jnp.ravel(getattr(physics, name)) for name in DERIVED_FIELDS])

    task = RobotTask(dataclasses.replace(sledge, observe=everything), engine)
    assert set(task.simulator.engine.derived) == set(DERIVED_FIELDS)
    rng = np.random.default_rng(0)
    errors = reference.compute_errors_from_c(task, lambda obs: rng.uniform([0, -1], [5, 1]), 200)
    assert errors.max() < 1e-3


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_each_episode_has_new_factors_and_they_act_as_in_c(sledge, engine):
    ranges = {"mass_scale": (0.5, 2), "friction_scale": (0.2, 1.5), "motor_scale": (0.5, 1)}
    env, action = envs.make(sledge, max_steps=10, engine=engine, **ranges), np.float32([2, 0.9])
    step, states = jax.jit(env.step), [jax.jit(env.reset)(KEY)[0]]
    for key in jax.random.split(KEY, 39):
        states.append(step(key, states[-1], action)[0])
    assert step._cache_size() == 1
    for name, (low, high) in ranges.items():
        factors = np.stack([getattr(state.task, name) for state in states])
        assert len(np.unique(factors, axis=0)) == 4
        assert low <= factors.min() < factors.max() <= high

    for first, last in zip(states[::10], states[9::10], strict=True):
        model, drawn = mujoco.MjModel.from_xml_string(SLEDGE), jax.device_get(first.task)
        model.body_mass *= drawn.mass_scale
        model.body_inertia *= drawn.mass_scale[:, None]
        model.body_subtreemass = np.cumsum(model.body_mass[::-1])[::-1]  # The bodies form a chain.
        model.geom_friction *= drawn.friction_scale
        for forces in (model.actuator_gainprm, model.actuator_biasprm, model.actuator_forcerange):
            forces *= drawn.motor_scale[:, None]
        data = mujoco.MjData(model)
        data.qpos, data.qvel, data.ctrl = drawn.qpos, drawn.qvel, action
        mujoco.mj_step(model, data, 9 * sledge.frames)
        np.testing.assert_allclose(last.task.qvel, data.qvel, atol=1e-3)


def test_editing_the_model_changes_the_kernel(sledge):
    def fall(gravity):
        options = (
            f'<option gravity="0 0 {gravity}" timestep="0.01"><flag constraint="disable"/></option>'
        )
        sledge.model.write_text(SLEDGE.replace(SLEDGE.splitlines()[2], options))
        task = RobotTask(dataclasses.replace(sledge, start=lambda key, rest: rest), "lanes")
        return task.step(KEY, task.reset(KEY)[0], jnp.zeros(2))[0].qvel[1]

    np.testing.assert_allclose([fall(-9.81), fall(-2)], [-9.81 * 0.03, -2 * 0.03], rtol=1e-4)


def test_a_start_may_add_a_goal_and_an_observation_may_be_a_dictionary(sledge):
    robot = dataclasses.replace(
        sledge,
        start=lambda key, rest: rest.replace(goal=jax.random.uniform(key), ctrl=[0, 0]),
        observe=lambda physics: {"last": physics.ctrl, "goal": [physics.goal]},
        reward=lambda before, action, after: -jnp.abs(after.goal - after.qpos[0]),
    )
    env = envs.make(robot)
    assert dict(env.spec.obs_shape) == {"goal": (1,), "last": (2,)}
    state, first = env.reset(KEY)
    _, second = jax.jit(env.step)(KEY, state, jnp.array([0, 0.25]))
    assert second.obs["last"].tolist() == [0, 0.25]
    assert second.obs["goal"] == first.obs["goal"] > 0
    assert second.reward.item() == pytest.approx(-first.obs["goal"].item(), abs=1e-3)


def test_other_code_gets_mjx_as_it_is(sledge):
    envs.make(sledge)
    with imports.suppress_output():
        from mujoco.mjx._src import collision_driver, collision_primitive, forward, solver

    assert (forward.collision_driver, forward.solver) == (collision_driver, solver)
    assert collision_primitive.plane_capsule in collision_driver._COLLISION_FUNC.values()
    for function in (forward.forward, forward.rungekutta4, solver._linesearch):
        assert type(function).__name__ == "function"


@pytest.mark.parametrize(
    "content",
    [codecs.BOM_UTF8 + SLEDGE.encode(), SLEDGE.replace("\n", "\r\n").encode()],
    ids=["byte order mark", "windows line ends"],
)
def test_a_model_reads_the_same_however_it_was_saved(sledge, content):
    sledge.model.write_bytes(content)
    assert envs.make(sledge).spec.action_space == envs.Box((0, -1), (5, 1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</worldbody>", "", "cannot read .*sledge.xml: XML"),
        (SLEDGE, "", "cannot read .*sledge.xml"),
        ('joint="x" gear', 'joint="y" gear', "cannot read .*'y'"),
        (' ctrlrange="0 5"', "", "actuator push needs a ctrlrange"),
    ],
)
def test_a_faulty_model_is_named(sledge, old, new, message, capfd):
    sledge.model.write_text(SLEDGE.replace(old, new))
    with pytest.raises(UserError, match=message):
        envs.make(sledge)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "missing.xml"}, "no model file .*missing.xml"),
        ({"model": 3}, "a path, an MjSpec or an MjModel; got int"),
        ({"frames": 0}, "frames=0"),
        ({"travels": 2}, "starts with the x and y"),
        ({"max_steps": 0}, "max_steps must be a positive"),
        ({"observe": lambda physics: physics.xpoz}, "Did you mean 'xpos'"),
        ({"observe": lambda physics: 1 / 0}, r"line \d+ of .*test_robots.py. ZeroDivisionError"),
        ({"reward": lambda before, action, after: action}, r"reward is float32\[2\], and should"),
        ({"terminated": lambda physics: physics.qpos > 0}, r"terminated is bool\[4\]"),
        ({"start": lambda key, rest: rest.replace(qpos=jnp.zeros(2))}, r"qpos the shape \(2,\)"),
        ({"start": lambda key, rest: rest.qpos}, "must return rest.replace"),
    ],
)
def test_a_faulty_declaration_is_named(sledge, changes, message):
    with pytest.raises(UserError, match=message):
        envs.make(dataclasses.replace(sledge, **changes))
