"""One contract for every adapter, and each against its own suite."""

import gymnasium
import gymnax
import jax
import numpy as np
import pytest

from jaxrl import UserError, envs
from jaxrl.envs import imports
from tests.lanes.compare import assert_same, count_kernels

pytestmark = pytest.mark.usefixtures("quick_compilation")
NAMES = [
    "hopper",
    "cartpole",
    "pendulum",
    "brax/hopper",
    "brax/inverted_pendulum",
    "gymnax/Acrobot-v1",
    "minatar/breakout",
    "mpe/simple_speaker_listener",
    "mpe/simple_tag",
]
KEYS = jax.random.split(jax.random.key(0), 5)


def sample_actions(spec):
    if isinstance(spec.action_space, envs.Discrete):
        return jax.random.randint(KEYS[0], (len(KEYS), *spec.team_shape), 0, 2)
    noise = jax.random.normal(KEYS[0], (len(KEYS), len(spec.action_space.low)))
    return spec.action_space.from_policy(noise)


@pytest.mark.parametrize("name", NAMES)
def test_an_adapter_satisfies_the_protocol(name, capfd):
    env = envs.make(name, max_steps=2)
    first = jax.jit(jax.vmap(env.reset))(KEYS)
    step, outputs = jax.jit(jax.vmap(env.step)), [first]
    for key in jax.random.split(KEYS[0], 12):
        outputs.append(
            step(jax.random.split(key, len(KEYS)), outputs[-1][0], sample_actions(env.spec))
        )
    steps = jax.tree.map(lambda *x: np.stack(x), *(timestep for _, timestep in outputs))

    assert jax.tree.map(jax.typeof, outputs[1]) == jax.tree.map(jax.typeof, first)
    assert steps.obs.shape == (13, len(KEYS), *env.spec.team_shape, *env.spec.obs_shape)
    done = steps.terminated | steps.truncated
    np.testing.assert_array_equal(steps.truncated, steps.episode_length == 2)
    np.testing.assert_array_equal(
        steps.episode_length[1:], 1 + steps.episode_length[:-1] * ~done[:-1]
    )
    assert not steps.diverged.any()
    starts = steps.obs[done[:, 0], 0]
    assert len(np.unique(starts, axis=0)) == (2 if "minatar" in name else len(starts))
    assert envs.Spec.from_json(env.spec.to_json()) == env.spec
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["inverted_pendulum", "cartpole", "pendulum", "deception"])
@pytest.mark.slow_cases("^inverted_pendulum")
def test_lanes_and_vmap_give_the_same_step(name):
    kernel_env, vmap_env = envs.make(name), envs.make(name, engine="vmap")
    arguments = KEYS, jax.vmap(kernel_env.reset)(KEYS)[0], sample_actions(kernel_env.spec)
    assert count_kernels(jax.vmap(kernel_env.step), *arguments) == 1
    assert count_kernels(jax.vmap(vmap_env.step), *arguments) == 0
    actual, expected = (
        jax.jit(jax.vmap(env.step))(*arguments)[1] for env in (kernel_env, vmap_env)
    )
    assert_same(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "gymnasium_id", "physical_state"),
    [
        ("cartpole", "CartPole-v1", lambda s: [s.x, s.x_dot, s.theta, s.theta_dot]),
        ("pendulum", "Pendulum-v1", lambda s: [s.theta, s.theta_dot]),
    ],
)
def test_classic_tasks_match_gymnasium_step_by_step(name, gymnasium_id, physical_state):
    env, reference = envs.make(name), gymnasium.make(gymnasium_id)
    assert env.spec.max_steps == reference.spec.max_episode_steps
    reference.reset(seed=0)
    reference.action_space.seed(0)
    state, timestep = env.reset(KEYS[0])
    while not timestep.done:
        reference.unwrapped.state = np.array(physical_state(state.task), float)
        action = reference.action_space.sample()
        state, timestep = env.step(KEYS[1], state, action)
        obs, reward, terminated, truncated, _ = reference.step(action)
        np.testing.assert_allclose(timestep.final_obs, obs, atol=1e-5)
        assert timestep.reward == pytest.approx(reward, abs=1e-4)
        assert (timestep.terminated, timestep.truncated) == (terminated, truncated)


@pytest.mark.parametrize(
    ("task", "backend"),
    [
        ("hopper", "positional"),
        *(("inverted_pendulum", x) for x in ("spring", "generalized", "mjx")),
    ],
)
@pytest.mark.slow_cases("^inverted_pendulum-mjx")
def test_brax_tasks_match_brax(task, backend):
    env = envs.make(f"brax/{task}", backend=backend)
    from brax.envs import get_environment

    reference, actions = get_environment(task, backend=backend), sample_actions(env.spec)
    expected = jax.jit(jax.vmap(lambda key, a: reference.step(reference.reset(key), a)))(
        KEYS, actions
    )
    _, actual = jax.jit(jax.vmap(lambda key, a: env.step(key, env.reset(key)[0], a)))(KEYS, actions)
    # Positional dynamics find velocities by differencing, which magnifies rounding.
    np.testing.assert_allclose(actual.final_obs, expected.obs, atol=5e-3, rtol=5e-3)
    np.testing.assert_allclose(actual.reward, expected.reward, atol=5e-3)
    np.testing.assert_array_equal(actual.terminated, expected.done)


@pytest.mark.slow
def test_a_playground_task_matches_playground_and_resets_to_a_new_state():
    with imports.suppress_output():
        registry = pytest.importorskip("mujoco_playground").registry
    env = envs.make("playground/CartpoleSwingup", max_steps=1)
    reference = registry.load("CartpoleSwingup", None, {"impl": "jax"})
    actions = sample_actions(env.spec)
    reset_and_step = jax.jit(
        jax.vmap(lambda key, action: reference.step(reference.reset(key), action))
    )
    expected, (states, first) = reset_and_step(KEYS, actions), jax.vmap(env.reset)(KEYS)
    _, actual = jax.vmap(env.step)(KEYS, states, actions)
    assert_same((actual.final_obs, actual.reward), (expected.obs, expected.reward), atol=1e-5)
    assert not np.isclose(actual.obs, first.obs).all(1).any()
    assert all(np.asarray(x).dtype.kind in "biuf" for x in jax.tree.leaves(states))  # To be saved.


@pytest.mark.parametrize("env_id", sorted(set(gymnax.registered_envs) - {"MNISTBandit-bsuite"}))
def test_every_gymnax_task_steps_and_truncates_at_its_time_limit(env_id):
    short, long = (envs.make(f"gymnax/{env_id}", max_steps=n, engine="vmap") for n in (2, 9))

    def run_two_steps(env):
        def step(state, key):
            return jax.vmap(env.step)(jax.random.split(key, 5), state, sample_actions(env.spec))

        timesteps = jax.lax.scan(step, jax.vmap(env.reset)(KEYS)[0], KEYS[:2])[1]
        return jax.tree.map(lambda x: x[1], timesteps)

    truncated, untruncated = jax.jit(lambda: (run_two_steps(short), run_two_steps(long)))()
    assert truncated.obs.shape == (5, *short.spec.obs_shape)
    assert not truncated.diverged.any()
    np.testing.assert_array_equal(truncated.truncated, truncated.episode_length == 2)
    np.testing.assert_array_equal(truncated.terminated, untruncated.terminated)


def test_a_deferred_module_loads_on_first_use(tmp_path, monkeypatch, capsys):
    (tmp_path / "slow_plotter.py").write_text("print('loaded')\nanswer = 42\n")
    monkeypatch.syspath_prepend(tmp_path)
    with imports.defer_imports("slow_plotter"):
        import slow_plotter
    assert capsys.readouterr().out == ""
    assert slow_plotter.answer == 42


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("hoper", {}, "Did you mean 'hopper'"),
        ("gymnax/Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("brax/antt", {}, "Did you mean 'ant'"),
        ("minatar/spaceinvaders", {}, "Did you mean 'space_invaders'"),
        ("gymnax/MNISTBandit-bsuite", {}, "downloads"),
        ("hopper", {"backend": "spring"}, "brax/ tasks only"),
        ("hopper", {"max_steps": 0}, "at least 1"),
    ],
)
def test_an_invalid_name_or_setting_is_rejected(name, settings, message):
    with pytest.raises(UserError, match=message):
        envs.make(name, **settings)
