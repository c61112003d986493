"""A randomised field of the model acts as it does in a C MuJoCo model that is edited."""

import mujoco
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs.robots.randomization import MODEL_FIELDS
from tests.envs import mjcf

pytestmark = pytest.mark.usefixtures("quick_compilation")
CONTROLS, TOLERANCE = [3, 3, 3, -3, -3, -3, 0.5, 0], 1e-4
# Each field affects this model: an arm at its limits, a driven pendulum and two sliding balls.
XML = """<mujoco><compiler angle="radian"/><worldbody><geom name="floor" type="plane" size="0 0 1"/>
<body pos="0 0 1"><joint name="j" axis="0 1 0" range="-.05 .05" ref=".01"/>
  <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03" contype="0" conaffinity="0"/>
  <body pos=".3 0 0"><joint name="k" axis="0 1 0"/>
  <geom pos=".1 0 0" size=".03" contype="0" conaffinity="0"/></body></body>
<body pos="0 1 1"><joint name="m" axis="0 1 0" springref=".2" stiffness="1" damping=".1"
  armature=".01" frictionloss=".3" actuatorfrcrange="-3 1"/>
  <geom pos="0 0 -.2" size=".03" contype="0" conaffinity="0"/></body>
<body pos="1 0 .1"><freejoint/><geom size=".1"/></body>
<body pos="2 0 .1"><freejoint/><geom name="paired" size=".1" contype="0" conaffinity="0"/></body>
</worldbody>
<contact><pair geom1="floor" geom2="paired"/></contact>
<equality><joint joint1="k" joint2="j"/></equality>
<tendon><fixed stiffness="2" damping=".1" springlength=".02" range="-.04 .04">
  <joint joint="k" coef="1"/></fixed></tendon>
<actuator><general joint="m" dyntype="filter" dynprm=".02" biastype="affine" biasprm=".1 -1 0"
  ctrlrange="-2 2" forcerange="-1 3"/></actuator></mujoco>"""
QVEL = np.r_[0, 0, 0, 2, 0, -0.5, 1, 0, 0, 2, 0, -0.5, 0, 1, 0]


def edit_model(names):
    model = mujoco.MjModel.from_xml_string(XML)
    for name in names:
        values = getattr(model, name)
        if name.startswith("qpos"):
            values[:3] *= 0.8
        else:
            values *= np.where(np.arange(5) < 2, 0.8, 1) if name.endswith("solimp") else 0.8
    # Of the constants that this derives, the engines keep those that set a constraint's softness.
    weights = {k: getattr(model, k).copy() for k in dir(model) if k.endswith("_invweight0")}
    mujoco.mj_setConst(model, mujoco.MjData(model))
    for name, values in weights.items():
        setattr(model, name, values)
    return model


def run_edited(names):
    return mjcf.run_c_mujoco(edit_model(names), CONTROLS, qvel=QVEL, qpos=edit_model([]).qpos0)


@pytest.mark.slow_cases("lanes")
@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_all_fields_at_once_act_as_in_c(engine):
    model = edit_model(MODEL_FIELDS)
    fields = {name: getattr(model, name) for name in MODEL_FIELDS}
    robot = mjcf.make_robot(XML, start=lambda key, rest: rest.replace(qvel=QVEL, **fields))
    actual = mjcf.run_task(envs.make(robot, engine=engine), CONTROLS).obs
    np.testing.assert_allclose(actual, run_edited(MODEL_FIELDS), atol=TOLERANCE)


@pytest.mark.parametrize("name", MODEL_FIELDS)
def test_that_comparison_would_detect_an_ignored_field(name):
    others = [x for x in MODEL_FIELDS if x != name]
    assert np.abs(run_edited(others) - run_edited(MODEL_FIELDS)).max() > 2 * TOLERANCE


def test_moving_the_center_of_mass_of_a_simple_body_is_refused():
    robot = mjcf.make_robot(
        mjcf.make_free_body(), start=lambda key, rest: rest.replace(body_ipos=np.full((2, 3), 0.01))
    )
    with pytest.raises(UserError, match='body_ipos of the body b, set its simple="false"'):
        envs.make(robot)
