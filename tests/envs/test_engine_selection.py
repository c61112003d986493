"""`env.engine=auto` gives C MuJoCo's physics, and says why when that costs speed."""

import dataclasses
import logging
import re

import jax
import mujoco
import numpy as np
import pytest

from examples import tripod
from jaxrl import UserError, envs
from jaxrl.envs.robots import compatibility, gymnasium_v5, models, selection, verification
from jaxrl.envs.robots.engines.mujoco_c import MujocoEngine
from jaxrl.envs.robots.task import RobotTask
from jaxrl.settings.tasks import MUJOCO
from scripts.measure import reference
from tests.envs import mjcf
from tests.envs.mjcf import MOTOR, NO_COLLISION, make_arm, make_free_body

pytestmark = pytest.mark.usefixtures("quick_compilation")
CONTROLS = [1] * 12 + [-0.5] * 8
DAMPED_MOTOR = make_arm(actuator=MOTOR.replace("/>", ' damping="1"/>'))
NO_FLOOR = f'type="plane" size="0 0 1" {NO_COLLISION}'
LIGHT_FINGER = f"""<mujoco><worldbody><body><joint type="slide"  axis="1 0 0"/>
<geom size=".1" mass="30"/><body pos="0 0 .2"><joint name="j" range="-3 3" damping=".0005"/>
<geom type="capsule" fromto="0 0 0 .04 0 0" size=".005" mass=".02"/></body></body></worldbody>
<actuator>{MOTOR.replace("/>", ' gear=".001"/>')}</actuator></mujoco>"""
LIGHT_BALL = f"""<mujoco><worldbody><geom type="plane" size="0 0 1"/>
<body pos="0 0 1"><joint name="j" type="slide" axis="1 0 0"/><geom size=".2" mass="100"/></body>
<body pos="1 0 .02"><freejoint/><geom size=".02" mass=".0027"/></body></worldbody>
<actuator>{MOTOR}</actuator></mujoco>"""


def make_rangefinder(geom, asset='<material name="grey"/>'):
    return f"""<mujoco><asset>{asset}</asset><worldbody><geom name="target" {geom}/>
    <body pos=".1 .13 1"><joint name="j" type="slide" axis="1 0 0"/>
    <geom size=".05" {NO_COLLISION}/><site name="s" zaxis="0 0 -1"/></body></worldbody>
    <actuator>{MOTOR}</actuator><sensor><rangefinder name="ray" site="s"/></sensor></mujoco>"""


FAST_MODELS = {
    "accelerometer": make_arm(extra='<sensor><accelerometer site="tip"/><clock/></sensor>'),
    "spring flag": make_arm('<option><flag spring="disable"/></option>', 'damping="1"'),
    "energy flag": make_arm('<option><flag energy="enable"/></option>'),
    "unclamped servo": make_arm(
        actuator='<position joint="j" kp="5" ctrlrange="-1 1" ctrllimited="false"/>'
    ),
    "rangefinder": make_rangefinder('type="box" size=".5 .5 .3"'),
    "light finger": LIGHT_FINGER,
}
# Each model, and what the log line must name.
SLOW_MODELS = {
    "actuator damping": (DAMPED_MOTOR, "actuator_damping, which is set on actuator motor"),
    "polynomial damping": (make_arm(joint='damping="0 1 0"'), "dof_dampingpoly, .* joint j"),
    "noslip": (make_arm('<option noslip_iterations="3"/>'), "noslip_iterations"),
    "delay": (
        make_arm(actuator=MOTOR.replace("/>", ' nsample="8" delay=".014"/>')),
        "actuator_(delay|history)",
    ),
    "implicit": (make_arm('<option integrator="implicit"/>'), "IMPLICIT"),
    "sensor type": (make_arm(extra="<sensor><e_kinetic/></sensor>"), "E_KINETIC"),
    "elliptic cone without contacts": (
        make_arm('<option cone="elliptic"/>', 'range="-60 60"'),
        'cone="pyramidal"',
    ),
    "cylinder on box": (
        make_free_body(
            floor='type="box" size=".5 .5 .1" pos="0 0 -.1"', geom='type="cylinder" size=".08 .09"'
        ),
        "cylinder-box contacts .* geom floor, geom shape with capsules",
    ),
    "ray on cylinder": (make_rangefinder('type="cylinder" size=".5 .3"'), "through geom target"),
    "ray without material": (make_rangefinder(NO_FLOOR, ""), "sensor ray needs a <material>"),
    "gyroscopic term": (
        make_free_body(
            '<option integrator="implicitfast" timestep=".005" gravity="0 0 0"/>',
            *(NO_FLOOR, 'type="box" size=".05 .1 .2"', "0 0 0 .4 .6 .2"),
        ),
        'qvel of joint root differs .* joint root: use integrator="Euler"',
    ),
    "connect": (
        make_free_body(
            floor=NO_FLOOR,
            extra='<equality><connect name="pin" body1="b" anchor="-.2 0 0"/></equality>',
        ),
        "velocity term of equality pin",
    ),
}


def assert_trajectory_is_mujocos(robot, engine_name):
    env = envs.make(robot)
    assert mjcf.get_engine(env).name == engine_name
    expected = mjcf.run_c_mujoco(robot.model, CONTROLS)
    np.testing.assert_allclose(mjcf.run_task(env, CONTROLS).obs, expected, atol=5e-3)


@pytest.mark.parametrize("name", FAST_MODELS)
def test_a_supported_model_runs_on_lanes(name, caplog):
    assert_trajectory_is_mujocos(mjcf.make_robot(FAST_MODELS[name]), "lanes")
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


@pytest.mark.parametrize("name", SLOW_MODELS)
def test_an_unsupported_model_runs_in_c_and_the_log_names_the_feature(name, caplog):
    xml, message = SLOW_MODELS[name]
    assert_trajectory_is_mujocos(mjcf.make_robot(xml), "mujoco")
    (line,) = (x.getMessage() for x in caplog.records if x.name == selection.__name__)
    assert re.fullmatch(f"The physics engine is mujoco. Not lanes: .*{message}.*", line)


@pytest.mark.parametrize("engine", ["lanes", "vmap"])
def test_forcing_a_wrong_engine_is_an_error(engine):
    with pytest.raises(UserError, match=f"env.engine={engine} is wrong .* actuator_damping"):
        envs.make(mjcf.make_robot(DAMPED_MOTOR), engine=engine)


def test_an_unused_unsupported_sensor_does_not_reject_lanes():
    robot = mjcf.make_robot(SLOW_MODELS["sensor type"][0], fields=["qpos"])
    assert mjcf.get_engine(envs.make(robot)).name == "lanes"


def test_the_selection_is_cached_until_the_model_changes(monkeypatch):
    robot = mjcf.make_robot(make_arm(joint='damping=".125"'))
    envs.make(robot)
    monkeypatch.setattr(verification, "compute_reference", lambda *_: 1 / 0)
    assert mjcf.get_engine(envs.make(robot)).name == "lanes"
    robot.model.dof_damping = 0.25
    with pytest.raises(UserError, match="ZeroDivisionError"):
        envs.make(robot)


def test_a_task_can_be_made_while_tracing():
    robot = mjcf.make_robot(make_arm(joint='damping=".375"'))
    obs = jax.jit(lambda key: envs.make(robot).reset(key)[1].obs)(jax.random.key(0))
    assert obs.tolist() == [0, 0]


def test_reduced_solver_limits_are_used_only_where_results_are_unchanged():
    def get_limits(robot):
        options = mjcf.get_engine(envs.make(robot)).model.opt
        return options.iterations, options.tolerance

    assert get_limits(mjcf.make_robot(make_free_body())) == (8, 1e-4)
    assert get_limits(mjcf.make_robot(LIGHT_FINGER)) == (100, 1e-8)


def test_a_light_ball_rests_beside_a_heavy_body():
    robot = mjcf.make_robot(LIGHT_BALL)
    expected = mjcf.run_c_mujoco(robot.model, [0] * 200)
    np.testing.assert_allclose(mjcf.run_task(envs.make(robot), [0] * 200).obs, expected, atol=1e-3)


@pytest.mark.slow
def test_a_stiff_elliptic_cone_gets_the_iterations_that_it_needs():
    model = models.load_model(tripod.walk.model)
    model.opt.cone, model.opt.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 100
    task, generator = (
        RobotTask(dataclasses.replace(tripod.walk, model=model)),
        np.random.default_rng(1),
    )
    errors = reference.compute_errors_from_c(
        task, lambda obs: generator.uniform(-0.8, 0.8, 6), 1000
    )
    assert task.has_kernel
    assert np.mean(errors < 1e-2) > 0.995


def test_a_wrong_contact_is_found_and_its_geoms_are_named(monkeypatch, caplog):
    monkeypatch.setattr(compatibility, "EXACT_GEOM_PAIRS", {("sphere", "cylinder")})
    floor = 'type="cylinder" size=".7 1" pos="0 0 -1"'
    assert mjcf.get_engine(envs.make(mjcf.make_robot(make_free_body(floor=floor)))).name == "mujoco"
    assert "mostly where geom shape touches geom floor" in caplog.text


def test_sampled_states_reach_contacts_and_limits():
    task = reference.make_jaxrl_task("walker2d", "mujoco")
    requirements = selection.EngineRequirements(task.mj_model, 4, (), task._functions.sample_start)
    data, contacts, limits = mujoco.MjData(task.mj_model), set(), set()
    for data.qpos in requirements.reference.inputs["qpos"]:
        mujoco.mj_forward(task.mj_model, data)
        contacts.update(data.contact.geom2)
        limits.update(data.efc_id[data.efc_type == int(mujoco.mjtConstraint.mjCNSTR_LIMIT_JOINT)])
    assert contacts == set(range(1, 8))
    assert limits == set(range(3, 9))


def test_a_model_too_large_for_a_kernel_runs_in_c(caplog):
    balls = "".join(f'<body pos="{x} 1 1"><freejoint/><geom size=".1"/></body>' for x in range(12))
    robot = mjcf.make_robot(make_free_body().replace("</worldbody>", f"{balls}</worldbody>"))
    assert isinstance(mjcf.get_engine(envs.make(robot)), MujocoEngine)
    assert "the kernel would have about" in caplog.text


@pytest.mark.parametrize(("task", "is_small"), [("ant", True), ("humanoid", False)])
def test_a_gpu_gets_only_kernels_that_assemble_within_a_minute(task, is_small):
    """docs/benchmarks.md has the times of these two."""
    model = models.load_model(getattr(gymnasium_v5, task).model)
    rejection = selection._find_static_rejection(
        selection.EngineRequirements(model, 5, (), None), "lanes", "gpu"
    )
    assert (rejection is None) == is_small


@pytest.mark.parametrize("task", MUJOCO)
@pytest.mark.slow_cases("^(ant|humanoid|walker2d|halfcheetah)")
def test_built_in_tasks_pass_the_check_that_they_skip(task):
    checked = RobotTask(getattr(gymnasium_v5, task))
    assert checked.fingerprint == reference.make_jaxrl_task(task).fingerprint


def test_a_task_that_is_defined_on_mjx_keeps_it_where_c_mujoco_differs():
    xml = mjcf.make_free_body(floor='type="box" size="1 1 .01"', geom='type="box" size=".1 .1 .1"')
    task = envs.wrappers.unwrap_env(envs.make(mjcf.make_robot(xml)))
    assert task.simulator.engine.name == "mujoco"
    requirements = selection.EngineRequirements(
        task.mj_model, 1, (), task._functions.sample_start, is_defined_on_mjx=True
    )
    assert [selection.select_engine(requirements, x).name for x in ("auto", "vmap")] == [
        "lanes",
        "vmap",
    ]
