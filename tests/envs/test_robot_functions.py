"""The parts of a `Robot` that a locomotion task needs, on models with known answers."""

import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.algos import ppo
from jaxrl.settings.network import NetworkConfig
from tests.envs import mjcf

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)
KEYFRAME = '<keyframe><key name="home" qpos=".4" qvel="2" ctrl=".25"/></keyframe>'
ARM = mjcf.make_arm(extra=KEYFRAME)


def make_env(xml=ARM, fields=("qpos", "qvel"), engine="mujoco", **arguments):
    return envs.make(mjcf.make_robot(xml, fields, **arguments), engine=engine)


def test_an_episode_starts_from_the_keyframe():
    env = make_env(fields=("qpos", "qvel", "ctrl"), keyframe="home", start=envs.near_rest(0))
    assert mjcf.run_task(env, []).obs == pytest.approx([0.4, 2, 0.25])


def test_control_maps_actions_and_update_delays_them():
    env = make_env(
        start=lambda key, rest: rest.replace(last_action=jnp.zeros(1)),
        control=lambda physics, action: 0.1 + 0.2 * physics.last_action,
        update=lambda key, physics, action: physics.replace(last_action=action),
        action_space=envs.Box([-3], [3]),
    )
    assert env.spec.action_space == envs.Box([-3], [3])
    expected = mjcf.run_c_mujoco(mujoco.MjModel.from_xml_string(ARM), [0.1, 0.7, -0.3])
    np.testing.assert_allclose(mjcf.run_task(env, [3, -2, 0]).obs, expected, atol=1e-5)


def test_update_pushes_the_robot_and_gets_each_steps_key():
    def push(key, physics, action):
        return physics.replace(qvel=jax.random.normal(key, (1,)))

    env = make_env(mjcf.make_arm('<option gravity="0 0 0"/>'), update=push)
    state, _ = env.reset(KEY)
    state, first = env.step(jax.random.key(1), state, jnp.zeros(1))
    _, second = env.step(jax.random.key(2), state, jnp.zeros(1))
    assert second.obs[0] == pytest.approx(float(first.obs[1]) * 0.002 * mjcf.FRAME_COUNT, abs=1e-6)
    assert second.obs[1] != first.obs[1]


def test_elements_by_name_equal_mujocos():
    xml = mjcf.make_free_body(
        extra='<sensor><gyro site="s"/><velocimeter name="speed" site="s"/></sensor>'
    ).replace("<site", '<body name="c"><joint name="hinge"/><geom size=".01"/></body><site')

    def observe(data):
        views = data.body("c").xpos, data.geom("shape").xmat, data.site("s").xpos
        joints = data.joint("root").qpos, data.joint("hinge").qpos, data.joint("hinge").qvel
        return jnp.concatenate([*views, *joints, data.sensor("speed").data])

    env = make_env(xml, observe=observe, start=lambda key, rest: rest.replace(qvel=np.arange(7)))
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qvel, data.ctrl = np.arange(7), 1
    mujoco.mj_step(model, data, mjcf.FRAME_COUNT)
    np.testing.assert_allclose(mjcf.run_task(env, [1]).obs, observe(data), atol=1e-5)
    derived = ["geom_xmat", "sensordata", "site_xpos", "xpos"]
    assert mjcf.get_engine(env).derived == derived


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_in_contact_becomes_true_when_a_falling_ball_lands(engine):
    robot = mjcf.make_robot(
        mjcf.make_free_body(),
        ["in_contact"],
        start=lambda key, rest: rest.replace(qpos=rest.qpos.at[2].add(0.01)),
        contacts=["shape"],
    )
    spec = mujoco.MjSpec.from_string(mjcf.make_free_body())
    env = envs.make(dataclasses.replace(robot, model=spec), engine=engine)
    # It falls 1 cm in 45 ms, and a step is 20 ms.
    assert [mjcf.run_task(env, [0] * count).obs[0] for count in (0, 2, 3)] == [0, 0, 1]
    assert not spec.sensors


def test_reward_terms_are_summed_and_reported():
    env = make_env(reward=lambda before, action, after: {"alive": 2, "effort": -action[0]})
    timestep = mjcf.run_task(env, [0.5])
    assert (timestep.reward, timestep.reward_terms) == (1.5, {"alive": 2, "effort": -0.5})


def test_only_the_critic_gets_the_privileged_observation():
    env = make_env(observe_privileged=lambda physics: physics.site_xpos[0])
    obs = mjcf.run_task(env, []).obs
    assert obs["privileged_state"] == pytest.approx([0.3, 0, 0])
    state = ppo.init(KEY, env.spec, ppo.Config(), 1)
    kernels = {k: x["params"]["torso"]["hidden_0"]["kernel"] for k, x in state.params.items()}
    assert (len(kernels["actor"]), len(kernels["critic"])) == (2, 5)
    assert state.policy(obs["state"]) == state.policy(obs)
    with pytest.raises(UserError, match=r"requires algo\.network\.shared=false"):
        ppo.init(KEY, env.spec, ppo.Config(network=NetworkConfig(shared=True)), 1)


def test_a_curriculum_follows_the_progress_and_is_complete_by_default():
    env = make_env(
        fields=("qpos", "level"),
        start=lambda key, rest: rest.replace(qpos=rest.level[None]),
        curriculum=lambda progress: {"level": 2 * progress},
    )
    assert env.reset(KEY)[1].obs.tolist() == [2, 2]
    observe = jax.jit(lambda progress: envs.at_progress(env, progress).reset(KEY)[1].obs)
    assert observe(0.25).tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keyframe": "hom"}, "Unknown keyframe 'hom'. Did you mean 'home'"),
        ({"observe": lambda x: x.body("amr").xpos}, "Unknown body 'amr'. Did you mean 'arm'"),
        ({"observe": lambda x: x.site("tip").xquat}, "no field 'xquat'. It has xpos, xmat"),
        ({"observe": lambda x: x.in_contact}, r"requires Robot\(contacts"),
        ({"contacts": ["foot"]}, "requires a path or an MjSpec"),
        ({"control": lambda x, action: jnp.zeros(2)}, r"shape \(1,\).*got \(2,\)"),
        ({"action_space": envs.Box.unit(1)}, "requires a control function"),
        ({"update": lambda key, x, action: x.replace(count=1)}, "adds the field count"),
        ({"update": lambda key, x, action: x.replace(qvel=0.0)}, r"qvel the shape \(\)"),
        ({"update": lambda key, x, action: None}, "must return physics.replace"),
        ({"reward": lambda x, action, y: {"effort": action}}, "'effort' must be a scalar"),
        ({"start": lambda key, rest: rest.replace(jnt_range=[[-1, 1]])}, "joint j, set its range"),
        (
            {
                "curriculum": lambda progress: {"level": progress},
                "update": lambda key, x, action: x.replace(level=x.level + 1),
            },
            "cannot set level",
        ),
        ({"curriculum": lambda progress: {"mass_scale": 2}}, "cannot set MuJoCo's field mass"),
        (
            {
                "start": lambda key, rest: rest.replace(timer=0),
                "update": lambda key, x, action: x.replace(timer=x.timer + 0.5),
            },
            "timer the dtype float32, and start gives it int32",
        ),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        make_env(**arguments)
