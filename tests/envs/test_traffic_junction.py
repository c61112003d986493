"""Traffic Junction against its published rules and scores."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import envs
from jaxrl.envs.roads import ROADS

pytestmark = pytest.mark.usefixtures("strict")
KEY = jax.random.key(0)


def run_episodes(env, episodes, braking=0.0, steps=None):
    """Each step's cars, actions and time step, as [episodes, steps, ...]."""

    def step(state, key):
        action = jax.random.bernoulli(jax.random.fold_in(key, 9), braking, env.spec.team_shape)
        state, timestep = env.step(key, state, action)
        return state, (state.task.cars, action, timestep)

    def episode(key):
        keys = jax.random.split(key, steps or env.spec.max_steps)
        return jax.lax.scan(step, env.reset(key)[0], keys)[1]

    return jax.vmap(episode)(jax.random.split(KEY, episodes))


def test_routes_have_the_published_lengths_and_are_contiguous():
    lengths = {name: [len(route) for route in roads.routes] for name, roads in ROADS.items()}
    outer, inner = [18, 17, 27, 9, 19, 26, 20], [18, 25, 19, 17, 16, 26, 11]
    assert lengths["easy"] == [7, 7]
    assert lengths["medium"] == [14, 13, 15] * 4
    assert lengths["hard"] == outer + inner + inner + outer + inner + outer + outer + inner
    sixth = ROADS["hard"].routes[5]
    assert [sixth[n] for n in (0, 5, 13, 25)] == [(0, 4), (5, 4), (5, 12), (17, 12)]
    for roads in ROADS.values():
        for route in roads.routes:
            assert (np.abs(np.diff(route, axis=0)).sum(1) == 1).all()


def test_cell_ids_match_reference_values():
    easy, medium, hard = (roads.cell_ids for roads in ROADS.values())
    assert easy[3].tolist() == [0, 1, 2, 10, 4, 5, 6]
    assert easy[:, 3].tolist() == [7, 8, 9, 10, 11, 12, 13]
    assert (medium[7, 0], medium[0, 7], medium[7, 7], medium[0, 0]) == (14, 29, 43, 56)
    assert (hard[12, 0], hard[0, 12], hard[17, 13], hard[0, 0]) == (36, 108, 143, 144)


@pytest.mark.parametrize(
    ("level", "shape", "success"),
    [("easy", (5, 17), 0.28), ("medium", (10, 61), 0.034), ("hard", (20, 149), 0.165)],
)
def test_never_braking_has_the_published_success_rate(level, shape, success):
    env, episodes = envs.make("traffic_junction", level=level), 6000
    assert (*env.spec.team_shape, *env.spec.obs_shape) == shape
    rate = jax.jit(lambda: run_episodes(env, episodes)[2].measures["success_rate"][:, -1].mean())()
    assert rate == pytest.approx(success, abs=3.5 * np.sqrt(success * (1 - success) / episodes))


@pytest.mark.parametrize(("level", "vision"), [("easy", 1), ("medium", 0), ("hard", 2)])
def test_each_step_matches_a_reference_simulator(level, vision):
    """A plain simulator, car by car. It takes only the new cars from the one under test."""
    env, roads = envs.make("traffic_junction", level=level, vision=vision), ROADS[level]
    routes, ids, slots = roads.routes, roads.cell_ids, env.spec.team_shape[0]
    steps = jax.device_get(jax.jit(lambda: run_episodes(env, 1, 0.2, env.spec.max_steps - 1))())
    cars, finished, crashes = {}, 0, 0
    for time in range(env.spec.max_steps - 1):
        actual_cars, brakes, timestep = jax.tree.map(lambda x, time=time: x[0, time], steps)
        for slot, (route, position, age, _) in list(cars.items()):
            cars[slot] = route, position + (not brakes[slot]), age + 1, int(brakes[slot])
        departed_slots = [
            slot for slot, (route, position, *_) in cars.items() if position == len(routes[route])
        ]
        cars = {slot: car for slot, car in cars.items() if slot not in departed_slots}
        new = [slot for slot in np.flatnonzero(actual_cars.alive) if slot not in cars]
        assert len({routes[actual_cars.route[slot]][0] for slot in new}) == len(new)
        cars |= {slot: (actual_cars.route[slot], 0, 0, 0) for slot in new}

        occupancy = collections.Counter(
            routes[route][position] for route, position, *_ in cars.values()
        )
        obs, reward = np.zeros_like(timestep.obs), np.zeros(slots)
        for slot, (route, position, age, last_action) in cars.items():
            row, column = routes[route][position]
            reward[slot] = -0.01 * age - 10 * (occupancy[row, column] > 1)
            crashes += occupancy[row, column] > 1
            window = []
            for cell in itertools.product(
                *(range(x - vision, x + vision + 1) for x in (row, column))
            ):
                inside = min(cell) >= 0 and max(cell) < roads.grid_size
                window.append(np.eye(roads.off_road_id + 3)[ids[cell] if inside else -3])
                window[-1][-1] = occupancy[cell]
            obs[slot] = [last_action, route / (len(routes) - 1), *np.ravel(window)]
        finished += len(departed_slots)
        np.testing.assert_allclose(timestep.obs, obs, atol=1e-6)
        np.testing.assert_allclose(timestep.reward, reward, atol=1e-5)
        reward[departed_slots] = 0
        np.testing.assert_allclose(timestep.training_reward, reward, atol=1e-5)
        assert np.flatnonzero(timestep.departed).tolist() == sorted(departed_slots)
        assert np.flatnonzero(timestep.masks.alive).tolist() == sorted(cars)
        expected = {"success_rate": crashes == 0, "cars_finished": finished, "crashes": crashes}
        assert timestep.measures == expected
    assert finished > 0


def test_new_cars_take_slots_and_routes_evenly_and_early_entries_first():
    env = envs.make("traffic_junction", level="medium", num_agents=3, add_rate=1.0)
    cars, *_ = jax.device_get(jax.jit(lambda: run_episodes(env, 6000, steps=1))())
    assert cars.alive.all()
    for slot in range(3):  # The fourth entry, with routes 9 to 11, never finds a free slot.
        frequencies = np.bincount(cars.route[:, 0, slot], minlength=12) / 6000
        np.testing.assert_allclose(frequencies, [1 / 9] * 9 + [0] * 3, atol=0.015)


@pytest.mark.slow
def test_the_curriculum_raises_the_add_rate_in_one_compilation():
    env = envs.make("traffic_junction")

    @jax.jit
    def add_rate(progress):
        return (
            run_episodes(envs.at_progress(env, progress), 20_000, steps=1)[0].alive.sum() / 40_000
        )

    with jax.numpy_dtype_promotion("standard"):
        rates = [add_rate(jnp.float32(progress)) for progress in (0, 0.125, 0.375, 0.625, 1)]
    np.testing.assert_allclose(rates, [0.1, 0.1, 0.2, 0.3, 0.3], atol=0.01)
    assert add_rate._cache_size() == 1
    flat = envs.at_progress(envs.make("traffic_junction", curriculum=False), jnp.float32(0))
    assert run_episodes(flat, 20_000, steps=1)[0].alive.mean() == pytest.approx(
        2 * 0.3 / 5, abs=0.005
    )
