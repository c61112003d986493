"""Each MuJoCo task against Gymnasium's own."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.envs import Physics
from jaxrl.lanes.backend.cfg import linearize
from jaxrl.lanes.kernel import Kernel
from jaxrl.settings.tasks import MUJOCO
from scripts.measure import reference

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The policy from the main command, as it comes."""
    directory = tmp_path_factory.mktemp("hopper")
    command = [
        sys.executable,
        "-m",
        "jaxrl.train",
        "algo=ppo",
        "env=hopper",
        f"run_dir={directory}",
    ]
    done = subprocess.run(command, check=True, capture_output=True)
    assert done.stdout == b""
    assert b"Warning" not in done.stderr
    return jaxrl.load_policy(directory)


def test_the_main_command_learns_to_hop_in_gymnasium(trained):
    assert np.mean(reference.evaluate_in_gymnasium("hopper", trained, episodes=5)) > 2500


def test_steps_agree_under_a_trained_policy(trained):
    errors = reference.compute_step_errors(
        "hopper", reference.collect_transitions("hopper", 3000, trained)
    )
    assert np.mean(errors < 1e-3) >= 0.99


@pytest.mark.parametrize("task", MUJOCO)
@pytest.mark.slow_cases("^(humanoid|walker2d|halfcheetah)|^ant")
def test_steps_agree_under_a_random_policy(task):
    assert (
        np.mean(
            reference.compute_step_errors(task, reference.collect_transitions(task, 3000)) < 1e-3
        )
        >= 0.99
    )


@pytest.mark.parametrize("task", MUJOCO)
def test_starts_and_bounds_are_gymnasiums(task):
    env, ours = reference.make_gymnasium_env(task), reference.make_jaxrl_task(task)
    theirs = np.array([env.reset(seed=seed)[0] for seed in range(2000)])
    states, first = jax.jit(jax.vmap(ours.reset))(jax.random.split(KEY, 2000))
    quantiles = [np.quantile(obs, [0.1, 0.3, 0.5, 0.7, 0.9], 0) for obs in (first.obs, theirs)]
    assert (np.abs(np.subtract(*quantiles)) <= 0.25 * theirs.std(0) + 1e-5).all()

    env.unwrapped.set_state(np.array(states.qpos[0]), np.array(states.qvel[0]))
    np.testing.assert_allclose(first.obs[0], env.unwrapped._get_obs(), atol=1e-5)
    assert ours.spec.max_steps == env.spec.max_episode_steps
    bounds = ours.spec.action_space
    np.testing.assert_allclose(
        [bounds.low, bounds.high], [env.action_space.low, env.action_space.high]
    )


def test_a_step_far_from_home_is_as_precise_as_one_at_home():
    task, visited = (
        reference.make_jaxrl_task("halfcheetah"),
        reference.collect_transitions("halfcheetah", 3000),
    )
    step = jax.jit(jax.vmap(task.step, (None, 0, 0)))
    far = visited.physics.replace(qpos=jnp.asarray(visited.physics.qpos).at[:, 0].add(1e5))
    (_, at_home), (moved, away) = (step(KEY, x, visited.action) for x in (visited.physics, far))
    np.testing.assert_array_equal(away.obs, at_home.obs)
    np.testing.assert_array_equal(away.reward, at_home.reward)
    assert (moved.qpos[:, 0] > 99_000).all()


@pytest.mark.parametrize("where", ["action", "qvel"])
def test_nan_survives_the_kernel_and_is_caught(where):
    env = jaxrl.envs.make("hopper")
    state, _ = env.reset(KEY)
    action = jnp.array([0, np.nan if where == "action" else 0, 0], jnp.float32)
    if where == "qvel":
        state = state._replace(task=state.task.replace(qvel=state.task.qvel.at[4].set(np.nan)))
    state, timestep = env.step(KEY, state, action)
    assert timestep.diverged
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((state, timestep)))


def test_the_kernel_stays_below_its_size_budget():
    """LLVM's time follows the size. With RK4's stages unrolled, the program is twice as long."""
    simulator = reference.make_jaxrl_task("hopper", "vmap").simulator
    shapes = [jax.ShapeDtypeStruct((size,), np.float32) for size in (6, 6, 6, 3)]

    def advance(qpos, qvel, warmstart, control):
        physics = Physics(qpos=qpos, qvel=qvel, qacc_warmstart=warmstart)
        return jax.tree.leaves(simulator.advance(physics, control))

    blocks = linearize(Kernel("hopper", advance, shapes, shapes[:3]).build_program())
    assert sum(len(block.instructions) for block in blocks) < 26_000


def test_physics_asks_for_full_float32_products():
    env = reference.make_jaxrl_task("inverted_pendulum", "vmap")
    text = jax.jit(env.step).lower(KEY, env.reset(KEY)[0], jnp.zeros(1)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


def test_hoppers_state_keeps_the_names_that_checkpoints_hold():
    state = jax.eval_shape(reference.make_jaxrl_task("hopper").reset, KEY)[0]
    names = {jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(state)}
    assert names == {".qpos", ".qvel", ".qacc_warmstart"}
