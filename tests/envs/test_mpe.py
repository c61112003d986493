"""The particle scenarios against mpe2, the maintained form of the originals."""

import importlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs.adapters import mpe

pytestmark = pytest.mark.usefixtures("quick_compilation")
KEY = jax.random.key(0)


def copy_goal(world, state, scenario):
    goals = {
        "simple_adversary": lambda: world.landmarks.index(world.agents[0].goal_a),
        "simple_push": lambda: world.landmarks.index(world.agents[0].goal_a),
        "simple_speaker_listener": lambda: world.landmarks.index(world.agents[0].goal_b),
        "simple_reference": lambda: [world.landmarks.index(x.goal_b) for x in world.agents[::-1]],
    }
    if scenario == "simple_crypto":
        speaker = world.agents[2]
        return state.replace(goal_colour=speaker.goal_a.color, private_key=speaker.key)
    return state.replace(goal=jnp.array(goals[scenario]())) if scenario in goals else state


@pytest.mark.parametrize("scenario", mpe.SCENARIOS)
def test_each_step_matches_mpe2(scenario):
    version = 4 if scenario in ("simple_speaker_listener", "simple_spread", "simple_tag") else 3
    reference = importlib.import_module(f"mpe2.{scenario}_v{version}").parallel_env(max_cycles=30)
    task, generator = mpe.MPEEnv(scenario), np.random.default_rng(0)
    reference.reset(seed=0)
    world, names = reference.unwrapped.world, task.agents
    state = copy_goal(world, jax.jit(task.reset)(KEY)[0], scenario)
    limits = [reference.action_space(name).n for name in names]
    assert limits == list(task.spec.action_space.limits or [limits[0]] * len(names))

    step = jax.jit(task.step)
    for _ in range(25):
        positions, speeds = (
            np.array([getattr(x.state, name) for x in world.entities])
            for name in ("p_pos", "p_vel")
        )
        actions = generator.integers(limits)
        state, timestep = step(KEY, state.replace(p_pos=positions, p_vel=speeds), actions)
        obs, rewards, *_ = reference.step(dict(zip(names, actions, strict=True)))
        for agent, name in enumerate(names):
            padded = np.pad(obs[name], (0, task.spec.obs_shape[0] - len(obs[name])))
            np.testing.assert_allclose(timestep.obs[agent], padded, atol=1e-4)
            assert timestep.reward[agent] == pytest.approx(rewards[name], abs=1e-4)


def test_the_no_op_return_matches_jaxmarl():
    env = envs.make("mpe/simple_spread", engine="vmap")

    def episode(key):
        def step(state, _):
            state, timestep = env.step(key, state, jnp.zeros(3, int))
            return state, (timestep.episode_return.mean(), timestep.truncated, timestep.terminated)

        return jax.lax.scan(step, env.reset(key)[0], length=26)[1]

    returns, truncated, terminated = jax.jit(jax.vmap(episode))(jax.random.split(KEY, 8000))
    assert returns[:, -1].mean() == pytest.approx(-25.1, abs=0.4)
    assert truncated.all(0).tolist() == truncated.any(0).tolist() == [False] * 25 + [True]
    assert not terminated.any()


def test_crypto_secrets_have_the_scale_of_messages():
    task = mpe.MPEEnv("simple_crypto")
    state, first = jax.jit(task.reset)(KEY)
    assert first.obs.max() == 1
    assert np.abs(jax.jit(task.step)(KEY, state, jnp.arange(3))[1].reward).max() <= 2


@pytest.mark.parametrize("speech", [True, False])
def test_listener_metrics_and_the_speech_setting(speech):
    task = mpe.MPEEnv("simple_speaker_listener", speech=speech)
    state, step = jax.jit(task.reset)(KEY)[0], jax.jit(task.step)
    for distance, arrived in ((0.14, 1), (0.16, 0)):
        positions = state.p_pos.at[1].set(state.p_pos[2 + state.goal] + jnp.array([0, distance]))
        _, timestep = step(KEY, state.replace(p_pos=positions), jnp.array([2, 0]))
        expected = {"distance": distance, "success_rate": arrived}
        assert timestep.measures == pytest.approx(expected, abs=1e-5)
        assert timestep.reward[1] == pytest.approx(-(distance**2), abs=1e-5)
    assert timestep.obs[1, -3:].tolist() == [0, 0, speech]


def test_specs_have_the_expected_teams_and_actions():
    assert envs.make("mpe/simple_spread", num_agents=5).spec.team_shape == (5,)
    assert mpe.MPEEnv("simple_tag").spec.sides == ("adversary",) * 3 + ("good",)
    assert mpe.MPEEnv("simple_speaker_listener").spec.action_space == envs.Discrete(5, (3, 5))


def test_loading_prints_nothing_and_leaves_no_jaxmarl_module():
    script = """
import sys, jaxrl
jaxrl.envs.make("mpe/simple")
print([name for name in sys.modules if name.startswith(("jaxmarl", "brax"))])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout + done.stderr == "[]\n"


def test_an_unknown_scenario_and_a_missing_extra_are_reported(monkeypatch):
    with pytest.raises(UserError, match="Did you mean 'simple_spread'"):
        envs.make("mpe/simple_sprad")
    monkeypatch.setitem(sys.modules, "jaxmarl", None)
    with pytest.raises(UserError, match=r"jaxrl\[marl\]"):
        envs.make("mpe/simple_spread")
