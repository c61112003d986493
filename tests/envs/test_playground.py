"""The Playground adapter's options, on a toy task with known answers, and dead state leaves."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs import imports, wrappers
from jaxrl.envs.adapters import liveness

pytestmark = pytest.mark.usefixtures("quick_compilation")
ROBOT = "playground/Go1JoystickFlatTerrain"
KEY = jax.random.key(0)


def test_a_leaf_is_live_if_a_later_step_outputs_it():
    def shift(state, increment):
        following = {"a": state["a"] + increment, "b": state["a"], "c": state["b"]}
        return following | {"dead": state["dead"] + state["c"], "kept": increment}, state["c"]

    state = dict.fromkeys(("a", "b", "c", "dead", "kept"), jnp.ones(2))
    required = dict.fromkeys(state, False) | {"kept": True}
    live = liveness.find_live_leaves(shift, required, state, jnp.ones(2))
    assert live == {"a": True, "b": True, "c": True, "dead": False, "kept": True}
    restored = liveness.fill_dead_leaves(liveness.drop_dead_leaves(state, live), state)
    np.testing.assert_equal(jax.device_get(restored), jax.device_get(state) | {"dead": [0, 0]})


SLIDER = """<mujoco><option timestep=".25" gravity="0 0 0"/><worldbody><body>
<joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="1"/></body></worldbody>
<actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.fixture
def toy_robot(monkeypatch):
    """A unit mass under a force. Its reward terms are the action and -3, clipped at 0 in sum."""
    with imports.suppress_output():
        playground = pytest.importorskip("mujoco_playground")
        from mujoco import mjx
    model, mjx_env = mujoco.MjModel.from_xml_string(SLIDER), playground._src.mjx_env

    class Slider:
        action_size, dt, mj_model, _mjx_model = 1, 0.5, model, mjx.put_model(model, impl="jax")
        mjx_model = property(lambda self: self._mjx_model)

        def reset(self, key):
            data = mjx.forward(self.mjx_model, mjx_env.make_data(model, impl="jax"))
            return self.make_state(data, jnp.zeros(1))

        def step(self, state, action):
            return self.make_state(mjx_env.step(self.mjx_model, state.data, action, 2), action)

        def make_state(self, data, action):
            terms = {"reward/tracking": action[0], "reward/cost": jnp.float32(-3)}
            privileged = jnp.r_[data.xpos[1, 0], self.mjx_model.body_mass[1]]
            obs = {"state": data.qvel, "privileged_state": privileged}
            reward = jnp.maximum(sum(terms.values()) * self.dt, 0)
            metrics = terms | {"height": data.geom_xpos[0, 2]}
            return playground.State(data, obs, reward, jnp.float32(0), metrics, {})

    def randomize(model, keys):
        masses = jax.vmap(lambda key: jax.random.uniform(key, (2,), minval=1, maxval=2))(keys)
        axes = jax.tree.map(lambda _: None, model)
        return model.replace(body_mass=masses), axes.replace(body_mass=0)

    monkeypatch.setattr(playground.registry, "load", lambda *_: Slider())
    monkeypatch.setattr(playground.registry, "get_domain_randomizer", lambda name: randomize)


def step_twice(env):
    state, _ = env.reset(KEY)
    state, _ = env.step(KEY, state, jnp.ones(1))
    return env.step(KEY, state, jnp.ones(1))


def test_by_default_it_observes_one_entry_and_trains_on_the_tasks_reward(toy_robot):
    state, timestep = step_twice(envs.make(ROBOT))
    assert (timestep.obs.tolist(), timestep.reward, timestep.training_reward) == ([1], 0, None)
    # A checkpoint of the whole state holds these under the same names, so it still resumes.
    paths = [path for path, _ in jax.tree.leaves_with_path(wrappers.unwrap_state(state))]
    names = {jax.tree_util.keystr(path, simple=True, separator=".") for path in paths}
    fields = "qpos", "qvel", "qacc_warmstart", "mocap_pos", "mocap_quat"
    assert names == {f"data.{name}" for name in fields}
    assert timestep.reward_terms == {"tracking": 0.5, "cost": -1.5}


@pytest.mark.parametrize("engine", ["lanes", "mujoco"])
def test_the_randomiser_gives_each_episode_a_mass_that_the_physics_uses(toy_robot, engine):
    env = envs.make(ROBOT, privileged_obs=True, randomize=True, engine=engine)
    keys = jax.random.split(KEY, 4)
    _, timestep = jax.vmap(env.step)(keys, jax.vmap(env.reset)(keys)[0], jnp.ones((4, 1)))
    masses = timestep.obs["privileged_state"][:, 1]
    assert len(set(masses.tolist())) == 4
    np.testing.assert_allclose(timestep.obs["state"][:, 0], 0.5 / masses, rtol=1e-5)


def test_shaping_changes_the_training_reward_only(toy_robot):
    _, timestep = step_twice(
        envs.make(ROBOT, privileged_obs=True, alive_bonus=1.5, reward_weights={"tracking": 4})
    )
    # xpos is from the last forward pass: three Euler steps give (1 + 2 + 3) / 16.
    assert timestep.obs["privileged_state"].tolist() == [6 / 16, 1]
    assert (timestep.reward, timestep.episode_return) == (0, 0)
    assert timestep.training_reward == (4 * 1 - 3 + 1.5) * 0.5


def test_reward_weights_decay_to_one(toy_robot):
    env = envs.make(ROBOT, reward_weights={"cost": 0}, reward_weight_decay=0.5)
    rewards = [step_twice(envs.at_progress(env, x))[1].training_reward for x in (0, 0.25, 0.9)]
    assert rewards == [0.5, (1 - 1.5) * 0.5, (1 - 3) * 0.5]
    with pytest.raises(UserError, match="Did you mean 'tracking'"):
        envs.make(ROBOT, reward_weights={"traking": 2})


@pytest.mark.parametrize(
    ("name", "setting", "message"),
    [
        ("hopper", {"alive_bonus": 1}, "for playground/ tasks only"),
        ("playground/CartpoleBalance", {"alive_bonus": 1}, "require a locomotion task"),
        ("playground/CartpoleBalance", {"randomize": True}, "has no domain randomiser"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(name, setting, message):
    with imports.suppress_output():
        pytest.importorskip("mujoco_playground")
    with pytest.raises(UserError, match=message):
        envs.make(name, **setting)


def test_kwargs_override_the_config(toy_robot):
    overrides = {"episode_length": 12, "action_repeat": 3, "noise_config": {"level": 0}}
    assert envs.make(ROBOT, engine="vmap", kwargs=overrides).spec.max_steps == 4
    with pytest.raises(UserError, match=r"Did you mean 'noise_config\.level'"):
        envs.make(ROBOT, kwargs={"noise_config": {"levl": 0}})
    with pytest.raises(UserError, match=r"Cannot set env\.kwargs\.episode_length"):
        envs.make(ROBOT, kwargs={"episode_length": "long"})


def test_only_the_fields_that_the_task_reads_are_computed(toy_robot):
    task = wrappers.unwrap_env(envs.make(ROBOT, privileged_obs=True, engine="mujoco"))
    assert (task.engine.derived, task.engine.frame_count) == (["xpos"], 2)
    assert task.spec.privileged == ("privileged_state",)


def test_reacher_loads_with_a_two_digit_mujoco_minor_version():
    with imports.suppress_output():
        pytest.importorskip("mujoco_playground")
    assert envs.make("playground/ReacherEasy").spec.obs_shape == (6,)
