"""The particle tasks against reference values for single steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import envs
from jaxrl.envs.particles import Deception, Navigation, ParticleTask, PredatorPrey
from jaxrl.envs.particles.world import World

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
KEY = jax.random.key(0)
REST, RIGHT, LEFT, UP, DOWN = range(5)


def step(rules, position, landmarks, action, velocity=None, goal=None, scripted=False):
    task, position = ParticleTask(rules, scripted), jnp.array(position, jnp.float32)
    velocity = 0 * position if velocity is None else jnp.array(velocity, jnp.float32)
    world = World(position, velocity, jnp.array(landmarks, jnp.float32), goal and jnp.array(goal))

    @jax.jit
    def reset_and_step():
        return task.step(KEY, task.reset(KEY)[0]._replace(world=world), jnp.array(action))

    state, timestep = reset_and_step()
    return state.world, timestep


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_navigation_step_matches_reference_values():
    """Agents 1 and 2 overlap by 0.1, so each is pushed away with a force of 10."""
    landmarks = [[0.9, -0.9], [0.1, 0.0], [-0.5, 0.5]]
    position, velocity = [[0, 0], [-0.5, 0.9], [-0.7, 0.9]], [[0.4, 0], [0, 0], [0, 0]]
    world, timestep = step(Navigation(3), position, landmarks, [RIGHT, DOWN, REST], velocity)
    assert_close(world.velocity, [[0.8, 0], [1, -0.5], [-1, 0]])
    assert_close(world.position, [[0.08, 0], [-0.4, 0.85], [-0.8, 0.9]])  # By the new velocity.
    distances = np.array([0.02, np.hypot(0.1, 0.35), 0.5])
    assert_close(timestep.reward, -distances - [0, 1, 1])
    # The two nearest landmarks, in index order although landmark 2 is the nearer.
    landmarks_seen, agents_seen = [0.5, -0.85, -0.1, -0.35], [0.48, -0.85, -0.4, 0.05]
    assert_close(timestep.obs[1], [1, -0.5, -0.4, 0.85, *landmarks_seen, *agents_seen])
    expected = {"distance": distances.mean(), "collisions": 0, "landmarks_held": 1 / 3}
    assert timestep.measures == pytest.approx(expected, abs=1e-5)


def test_action_weights_sum_forces_and_coincident_agents_stay_finite():
    blends = [[0.1, 0.5, 0.1, 0.0, 0.3], [1, 0, 0, 0, 0]]
    world, timestep = step(Navigation(2), [[0, 0], [0, 0]], [[0, 0], [1, 1]], blends)
    assert_close(world.velocity, [[0.2, -0.15], [0, 0]])
    assert_close(timestep.reward, [-1.025, -1])  # Both hold a landmark, and they touch.
    assert_close(timestep.obs[1, -4:], [0.02, -0.015, 0, 0])  # A slot is empty.


def test_a_predator_prey_step_matches_reference_values():
    position = [[0, 0], [0.5, 0.25], [-0.5, 0], [-0.5, -0.5], [0.2, 0], [0.95, -1.5]]
    velocity = [[1, 0], *[[0, 0]] * 5]
    obstacles, action = [[-0.9, 0.9], [0.5, 0.5]], [RIGHT, REST, UP, REST, LEFT, REST]
    world, timestep = step(PredatorPrey(4, 2), position, obstacles, action, velocity)
    # Predator 0 would reach 1.05. Predator 1 is 0.025 deep in an obstacle.
    assert_close(world.velocity, [[1, 0], [0, -0.25], [0, 0.3], [0, 0], [-0.4, 0], [0, 0]])
    assert_close(timestep.reward, [10, 0, 0, 0, -10, -0.5 - np.e])
    assert timestep.measures == {"captures": 1}
    predators = [0.4, 0.225, -0.6, 0.03, -0.6, -0.5]
    assert_close(timestep.obs[0], [1, 0, 0.1, 0, 0.4, 0.5, *predators, 0.06, 0, -0.4, 0])
    assert_close(timestep.obs[4, -4:], [0.79, -1.5, 0, 0])  # The other prey, past four predators.


def test_three_predators_share_their_captures():
    position, velocity = [[0, 0], [-0.5, 0], [0.7, 0], [0.2, 0]], [[1, 0], *[[0, 0]] * 3]
    _, timestep = step(PredatorPrey(3, 1), position, [[0, 0.9]] * 2, [RIGHT, 0, 0, 0], velocity)
    assert_close(timestep.reward, [10, 10, 10, -10])


DECEPTION = {
    "rules": Deception(2, 1),
    "position": [[0.5, 0.35], [0.5, 0.3], [-0.25, 1.0]],
    "landmarks": [[0.5, 0.0], [-1.0, 1.0]],
    "goal": [0.5, 0.0],
}


def test_a_deception_step_matches_reference_values():
    world, timestep = step(**DECEPTION, action=[UP, REST, REST])
    assert_close(world.position[:2], [[0.5, 0.4], [0.5, 0.3]])  # Nothing is solid.
    assert_close(timestep.reward, [1.25 - 0.3, 1.25 - 0.3, -(1.25**2)])
    assert_close(timestep.obs[0], [0, -0.4, 0, -0.4, 0, -0.1, -0.75, 0.6])
    assert_close(timestep.obs[2], [-0.75, 0, 0.75, -0.6, 0.75, -0.7, 0, 0])
    assert timestep.measures == {"goal_hits_deceivers": 1, "goal_hits_seekers": 0}


def test_a_scripted_seeker_follows_the_deceivers_and_is_not_in_the_team():
    world, timestep = step(**DECEPTION, action=[REST, REST], scripted=True)
    assert_close(world.velocity[2], 0.5 * np.array([3, -4]) / 7)
    assert (timestep.obs.shape, timestep.reward.shape) == ((2, 8), (2,))


def test_the_curriculum_scales_the_force_of_scripted_prey_in_training_only():
    env = envs.make("predator_prey", num_agents=1, opponents="scripted")
    start = jax.jit(env.reset)(KEY)[0]

    def speed(task):
        return np.abs(
            jax.jit(task.step)(KEY, start, jnp.array([REST]))[0].task.world.velocity[1]
        ).sum()

    still, half, full = (speed(envs.at_progress(env, progress)) for progress in (0.0, 0.3, 0.9))
    assert_close([still, half, full, speed(env)], [0, 0.2, 0.4, 0.4])


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        (
            "navigation",
            {(3, None): 12, (6, None): 18, (10, None): 18, (20, None): 20, (1, None): 12},
        ),
        ("predator_prey", {(3, 1): 12, (6, 2): 16, (12, 4): 26, (15, 5): 20, (1, 3): 12}),
        ("deception", {(4, 1): 10, (4, 2): 16, (12, 4): 42, (1, 1): 8}),
    ],
)
def test_observations_have_the_published_sizes_and_other_teams_work(name, sizes):
    for (agents, opponents), size in sizes.items():
        spec = envs.make(name, num_agents=agents, num_opponents=opponents).spec
        assert (spec.obs_shape, spec.team_shape) == ((size,), (agents + (opponents or 0),))
        assert envs.Spec.from_json(spec.to_json()) == spec
