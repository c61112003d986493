"""Traffic Junction (Sukhbaatar et al. 2016, arXiv:1605.07736), by the rules of IC3Net (Singh,
Jain and Sukhbaatar 2019, arXiv:1812.09755). Cars follow fixed routes, and choose gas or brake."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.batching import apply_engine
from jaxrl.envs.protocol import Env, Masks, TimeStep
from jaxrl.envs.roads import ROADS, Roads
from jaxrl.envs.spaces import Discrete, Spec
from jaxrl.envs.wrappers import wrap
from jaxrl.settings.env import EnvConfig

GAS = 0  # The other action brakes.
_AGE_PENALTY, _CRASH_PENALTY = 0.01, 10.0
_CURRICULUM_INTERVAL = (0.125, 0.625)  # The fractions of training between which the add rate rises.


class _Level(NamedTuple):
    slots: int
    steps: int
    initial_add_rate: float
    add_rate: float


_LEVELS = {
    "easy": _Level(5, 20, 0.1, 0.3),
    "medium": _Level(10, 40, 0.05, 0.2),
    "hard": _Level(20, 60, 0.02, 0.05),
}


class Cars(NamedTuple):
    """Arrays are [slots], and zero for a free slot."""

    alive: jax.Array
    route: jax.Array
    route_index: jax.Array  # The index of the car's cell in its route.
    age: jax.Array
    last_action: jax.Array


class State(NamedTuple):
    cars: Cars
    finished: jax.Array
    crashes: jax.Array  # The number of (car, step) pairs in which a car shared its cell.


@dataclass(frozen=True)
class TrafficJunction:
    roads: Roads
    slots: int
    steps: int
    vision: int
    initial_add_rate: float
    add_rate: float | jax.Array

    @classmethod
    def create(cls, config: EnvConfig) -> Self:
        name = config.level or "easy"
        level = _LEVELS[name]
        rate = level.add_rate if config.add_rate is None else config.add_rate
        initial_rate = rate if config.curriculum is False else min(level.initial_add_rate, rate)
        slots = config.num_agents or level.slots
        return cls(ROADS[name], slots, level.steps, config.vision or 0, initial_rate, rate)

    @property
    def spec(self) -> Spec:
        size = 2 + (2 * self.vision + 1) ** 2 * (self.roads.off_road_id + 3)
        return Spec((size,), Discrete(2), self.steps, (self.slots,), blank_is_absent=True)

    def at_progress(self, progress: jax.Array) -> Self:
        rates = jnp.array([self.initial_add_rate, self.add_rate])
        rate = jnp.interp(progress, jnp.array(_CURRICULUM_INTERVAL), rates)
        return dataclasses.replace(self, add_rate=rate)

    def reset(self, key: jax.Array) -> tuple[State, TimeStep]:
        all_false, zeros = jnp.zeros(self.slots, bool), jnp.zeros(self.slots, jnp.int32)
        state = State(Cars(all_false, zeros, zeros, zeros, zeros), zeros[0], zeros[0])
        obs = jnp.zeros((self.slots, *self.spec.obs_shape), jnp.float32)
        first = TimeStep.first(obs, (self.slots,), masks=Masks(alive=all_false), departed=all_false)
        return state, first.replace(
            training_reward=first.reward, measures=_get_episode_metrics(state)
        )

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        cars, action = state.cars, action.astype(jnp.int32)
        cars = cars._replace(
            route_index=cars.route_index + (action == GAS).astype(jnp.int32),
            age=cars.age + 1,
            last_action=action,
        )
        lengths = np.array([len(route) for route in self.roads.routes], np.int32)
        departed = cars.alive & (cars.route_index >= _gather(lengths, cars.route))
        is_active = cars.alive & ~departed
        cars = self._add_cars(
            key, Cars(*(jnp.where(is_active, x, jnp.zeros_like(x)) for x in cars))
        )

        obs, occupancy = self._observe(cars)
        crashed = cars.alive & (occupancy > 1)
        reward = -_AGE_PENALTY * cars.age.astype(jnp.float32)
        reward -= jnp.where(crashed, _CRASH_PENALTY, 0)
        state = State(
            cars, state.finished + _count_true(departed), state.crashes + _count_true(crashed)
        )
        return state, TimeStep(
            obs,
            reward,
            terminated=jnp.array(False),
            masks=Masks(alive=cars.alive),
            departed=departed,
            training_reward=jnp.where(departed, 0, reward),  # Its slot may now hold a new car.
            measures=_get_episode_metrics(state),
        )

    def _add_cars(self, key: jax.Array, cars: Cars) -> Cars:
        """Spawns cars. The nth entry with an arrival gets the nth free slot, in a random order."""
        entries = len(self.roads.entries)
        routes_per_entry = len(self.roads.routes) // entries
        uniform_samples = jax.random.uniform(key, (2 * entries + self.slots,))
        arrives, choice, priority = jnp.split(uniform_samples, (entries, 2 * entries))
        arrives = arrives < self.add_rate
        first_routes = jnp.arange(entries) * routes_per_entry
        routes = first_routes + (choice * routes_per_entry).astype(jnp.int32)

        free, slots = ~cars.alive, np.arange(self.slots)
        has_precedence = jnp.where(
            slots[:, None] < slots[None],  # The lower slot wins a tie.
            priority[:, None] <= priority[None],
            priority[:, None] < priority[None],
        )
        slot_rank = _count_true(has_precedence & free[:, None])
        entry_rank = _count_true(np.tri(entries, k=-1, dtype=bool).T & arrives[:, None])
        match = arrives[:, None] & free[None] & (entry_rank[:, None] == slot_rank[None])
        return cars._replace(
            alive=cars.alive | match.any(0),
            route=cars.route + jnp.where(match, routes[:, None], 0).sum(0),
        )

    def _observe(self, cars: Cars) -> tuple[jax.Array, jax.Array]:
        """Returns each slot's observation, and the number of cars in its cell."""
        roads, vision = self.roads, self.vision
        side, max_route_length = roads.grid_size + 2 * vision, max(map(len, roads.routes))
        paths = np.array(
            [route + route[-1:] * (max_route_length - len(route)) for route in roads.routes]
        )
        cells = (paths + vision) @ [side, 1]  # Indices into the grid, padded by `vision`.
        cell = _gather(cells.ravel(), cars.route * max_route_length + cars.route_index)
        window_offsets = np.arange(-vision, vision + 1)
        window = cell[:, None] + (window_offsets[:, None] * side + window_offsets).reshape(1, -1)
        counts = _count_true(cars.alive[:, None, None] & (cell[:, None, None] == window[None]))
        ids = _gather(np.pad(roads.cell_ids, vision, constant_values=roads.off_road_id), window)

        entry = np.arange(roads.off_road_id + 3).reshape(1, 1, -1)
        features = jnp.where(entry == ids[..., None], 1.0, 0.0)
        features = jnp.where(entry == entry.max(), counts[..., None].astype(jnp.float32), features)
        ego = jnp.stack([cars.last_action, cars.route], -1).astype(jnp.float32)
        ego /= np.array([[1, len(roads.routes) - 1]], np.float32)
        obs = jnp.concatenate([ego, features.reshape(self.slots, -1)], -1)
        return jnp.where(cars.alive[:, None], obs, 0), counts[:, counts.shape[1] // 2]


def _gather(table: np.ndarray, index: jax.Array) -> jax.Array:
    return jnp.asarray(table.ravel(), jnp.int32).at[index].get(mode="promise_in_bounds")


def _count_true(flags: jax.Array | np.ndarray) -> jax.Array:
    return jnp.where(flags, 1, 0).sum(0, dtype=jnp.int32)


def _get_episode_metrics(state: State) -> dict[str, jax.Array]:
    measures = {
        "success_rate": state.crashes == 0,
        "cars_finished": state.finished,
        "crashes": state.crashes,
    }
    return {name: x.astype(jnp.float32) for name, x in measures.items()}


def make_env(task: str, config: EnvConfig) -> Env:
    env = wrap(TrafficJunction.create(config), config.max_steps)
    return apply_engine(env, config, prefers_kernel=False)
