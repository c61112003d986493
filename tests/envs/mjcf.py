"""Small models, and their trajectories in a task and in C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs import Robot, wrappers

MOTOR = '<motor name="motor" joint="j" ctrlrange="-1 1"/>'
NO_COLLISION = 'contype="0" conaffinity="0"'
FRAME_COUNT = 10


def make_arm(option="", joint="", actuator=MOTOR, extra=""):
    return f"""<mujoco>{option}<worldbody><body name="arm"><joint name="j" axis="0 1 0" {joint}/>
    <geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/><site name="tip" pos=".3 0 0"/></body>
    </worldbody><actuator>{actuator}</actuator>{extra}</mujoco>"""


def make_free_body(
    option="", floor='type="plane" size="0 0 1"', geom='size=".1"', gear="1 0 0 0 0 0", extra=""
):
    return f"""<mujoco>{option}<worldbody><geom name="floor" {floor}/><body name="b" pos="0 0 .1">
    <freejoint name="root"/><geom name="shape" {geom}/><site name="s"/></body></worldbody>
    <actuator><motor site="s" gear="{gear}" ctrlrange="-1 1"/></actuator>{extra}</mujoco>"""


def make_robot(xml, fields=("qpos", "qvel", "sensordata"), **arguments):
    defaults = {
        "observe": lambda physics: jnp.concatenate([getattr(physics, x) for x in fields], None),
        "reward": lambda *_: 0.0,
        "start": lambda key, rest: rest,
        "frames": FRAME_COUNT,
    }
    return Robot(mujoco.MjModel.from_xml_string(xml), **defaults | arguments)


def get_engine(env):
    return wrappers.unwrap_env(env).simulator.engine


def run_task(env, controls):
    """The last time step under a sequence of scalar controls."""
    key, step = jax.random.key(0), jax.jit(env.step)
    state, timestep = jax.jit(env.reset)(key)
    for control in controls:
        state, timestep = step(key, state, np.float32([control]))
    return timestep


def run_c_mujoco(model, controls, **initial):
    """qpos, qvel and sensordata after the same sequence."""
    data = mujoco.MjData(model)
    for name, value in initial.items():
        setattr(data, name, value)
    for data.ctrl in controls:
        mujoco.mj_step(model, data, FRAME_COUNT)
    return np.r_[data.qpos, data.qvel, data.sensordata]
