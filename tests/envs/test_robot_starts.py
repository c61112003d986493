"""A field that `start` sets is applied or refused. `travels` moves whatever it must."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import UserError, envs
from tests.envs import mjcf

pytestmark = pytest.mark.usefixtures("quick_compilation")
CONTROLS = [1] * 5
SLIDER = f"""<mujoco><option timestep=".01"/><worldbody><site name="origin"/><body name="b">
<joint name="j" type="slide" axis="1 0 0"/><geom size=".1"/></body></worldbody>
<actuator>{mjcf.MOTOR}</actuator><sensor>SENSOR</sensor></mujoco>"""


def make_robot(xml, **fields):
    return mjcf.make_robot(xml, start=lambda key, rest: rest.replace(**fields))


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_model_fields_and_inputs_act_as_in_c(engine):
    xml = mjcf.make_arm(extra='<equality><joint joint1="j"/></equality>')
    model_fields = {
        "dof_damping": [0.3],
        "jnt_stiffness": [2],
        "actuator_gainprm": 3 * np.eye(1, 10),
    }
    inputs = {"eq_active": [0], "qfrc_applied": [0.5]}
    env = envs.make(make_robot(xml, **model_fields, **inputs), engine=engine)
    model = mujoco.MjModel.from_xml_string(xml)
    for name, value in model_fields.items():
        setattr(model, name, value)
    expected = mjcf.run_c_mujoco(model, CONTROLS, **inputs)
    np.testing.assert_allclose(mjcf.run_task(env, CONTROLS).obs, expected, atol=1e-4)


def test_a_field_that_only_c_can_apply_selects_c():
    env = envs.make(make_robot(mjcf.make_arm(), dof_frictionloss=[100.0]))
    assert mjcf.get_engine(env).name == "mujoco"
    assert abs(mjcf.run_task(env, CONTROLS).obs[0]) < 0.05


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_mass_scale_acts_on_a_body_whose_inertia_c_precomputes(engine):
    robot = mjcf.make_robot(SLIDER.replace("SENSOR", ""))
    speed = mjcf.run_task(envs.make(robot, engine=engine, mass_scale=(2, 2)), [1]).obs[1]
    assert speed == pytest.approx(0.1 / (2 * robot.model.body_mass[1]), rel=1e-5)


def test_the_first_control_and_time_reach_the_first_observation():
    robot = mjcf.make_robot(
        mjcf.make_arm(),
        ["actuator_force", "time"],
        start=lambda key, rest: rest.replace(ctrl=[0.5], time=3),
    )
    assert mjcf.run_task(envs.make(robot), []).obs.tolist() == [0.5, 3]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("geom_size", "field geom_size, which cannot differ"),
        ("xpos", "field xpos, which cannot differ"),
        ("gravity", "field gravity, which cannot differ"),
        ("qvell", "Did you mean 'qvel'"),
        ("Qpos", "Did you mean 'qpos'"),
        ("damping", "Did you mean 'dof_damping'"),
    ],
)
def test_a_field_that_would_be_ignored_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        envs.make(make_robot(mjcf.make_arm(), **{name: jnp.ones(1)}))


def test_a_field_that_the_task_reads_may_resemble_mujocos():
    robot = mjcf.make_robot(
        mjcf.make_arm(),
        ["qpos_goal", "wind"],
        start=lambda key, rest: rest.replace(qpos_goal=1.0, wind=2.0, label=3.0),
    )
    assert mjcf.run_task(envs.make(robot, engine="mujoco"), [0]).obs.tolist() == [1, 2]


def make_travelling_robot(sensor):
    return mjcf.make_robot(
        SLIDER.replace("SENSOR", sensor),
        start=lambda key, rest: rest.replace(qvel=[2.0]),
        reward=lambda before, action, after: (after.sensordata - before.sensordata)[0] / 0.1,
        travels=1,
    )


def test_a_position_sensor_travels_with_the_model():
    env = envs.make(make_travelling_robot('<framepos objtype="body" objname="b"/>'))
    assert mjcf.run_task(env, [0] * 4).reward == pytest.approx(2, abs=1e-4)


def test_a_sensor_that_depends_on_the_position_cannot_travel():
    sensor = '<framepos name="home" objtype="site" objname="origin" reftype="body" refname="b"/>'
    with pytest.raises(UserError, match=r"travels=1 .* sensor home"):
        envs.make(make_travelling_robot(sensor))


def test_a_robot_takes_a_spec_or_a_model_and_leaves_it_unchanged():
    spec = mujoco.MjSpec.from_string(mjcf.make_arm())
    spec.option.timestep, key = 0.01, jax.random.key(0)
    model = spec.compile()
    for source in (spec, model):
        robot = envs.Robot(source, observe=lambda x: x.time[None], reward=lambda *_: 0.0)
        env = envs.make(robot, engine="mujoco")
        assert env.step(key, env.reset(key)[0], jnp.zeros(1))[1].obs == pytest.approx([0.01])
    assert model.opt.disableflags == spec.option.disableflags == 0
