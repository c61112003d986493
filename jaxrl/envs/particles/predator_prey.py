"""Predator-prey: a predator gets 10 for each step in contact with a prey, which is faster."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.particles import world
from jaxrl.envs.particles.task import EpisodeMetrics, get_row_for_team_size
from jaxrl.envs.particles.world import Bodies, World

_CAPTURE_REWARD = 10.0


class _Parameters(NamedTuple):
    obstacles: int
    scale: float
    visible_obstacles: int
    visible_predators: int
    visible_prey: int
    shared_reward: bool = False


_PARAMETERS_BY_TEAM_SIZE = {
    3: _Parameters(2, 1.0, 1, 1, 1, shared_reward=True),
    6: _Parameters(2, 1.0, 1, 3, 1),
    12: _Parameters(4, 0.75, 2, 3, 3),
    15: _Parameters(4, 0.65, 2, 2, 2),
}


class PredatorPrey:
    def __init__(self, predators: int, prey: int) -> None:
        self._predator_count = predators
        self._parameters = get_row_for_team_size(predators, _PARAMETERS_BY_TEAM_SIZE)
        self._is_predator = np.arange(predators + prey) < predators
        self.sides: tuple[str, ...] = ("predators",) * predators + ("prey",) * prey
        radius, acceleration, top_speed = (
            np.where(self._is_predator, predator_value, prey_value).astype(np.float32)
            for predator_value, prey_value in ((0.075, 0.05), (3, 4), (1, 1.3))
        )
        self.bodies = Bodies(self._parameters.scale * radius, acceleration, top_speed, True, 0.2)

    def sample_world(self, key: jax.Array) -> World:
        return world.sample_positions(
            key, len(self.sides), self._parameters.obstacles, landmark_range=0.9
        )

    def observe(self, world_state: World) -> jax.Array:
        parameters, others = self._parameters, world.make_off_diagonal_mask(len(self.sides))
        to_obstacles, to_agents = (
            world.compute_offsets(world_state.position, positions)
            for positions in (world_state.landmarks, world_state.position)
        )
        prey = world.select_nearest(to_agents, parameters.visible_prey, others & ~self._is_predator)
        parts = [
            world_state.velocity,
            world_state.position,
            world.observe_nearest(to_obstacles, parameters.visible_obstacles, by_index=True),
            world.observe_nearest(
                to_agents, parameters.visible_predators, others & self._is_predator
            ),
            world.gather_vectors(prey, to_agents),
            world.gather_vectors(prey, world_state.velocity[None]),
        ]
        return jnp.concatenate(parts, -1)

    def score(self, world_state: World) -> tuple[jax.Array, EpisodeMetrics]:
        first_prey = self._predator_count
        captures = world.find_contacts(self.bodies, world_state)[:first_prey, first_prey:]
        capture_counts = captures.sum(1)
        if self._parameters.shared_reward:
            capture_counts = jnp.broadcast_to(capture_counts.sum(), capture_counts.shape)
        prey_penalty = _CAPTURE_REWARD * captures.sum(0)
        prey_penalty += _compute_boundary_penalty(world_state.position[first_prey:]).sum(-1)
        reward = jnp.concatenate([_CAPTURE_REWARD * capture_counts, -prey_penalty])
        return reward, {"captures": captures.sum()}

    def compute_scripted_action(self, world_state: World) -> jax.Array:
        """Predators chase the nearest prey. Prey flee from nearby predators and from the
        boundary."""
        predators = world_state.position[: self._predator_count]
        prey = world_state.position[self._predator_count :]
        chase = world.observe_nearest(world.compute_offsets(predators, prey), 1)
        to_predators = world.compute_offsets(prey, predators)
        escape = -(to_predators / (world.compute_norm(to_predators)[..., None] ** 3 + 1e-6)).sum(1)
        escape -= jnp.sign(prey) / jnp.square(jnp.maximum(1 - jnp.abs(prey), 0.01))
        return world.convert_force_to_action(1e3 * jnp.concatenate([chase, escape]))


def _compute_boundary_penalty(position: jax.Array) -> jax.Array:
    distance = jnp.abs(position)
    outside_penalty = jnp.minimum(jnp.exp(2 * distance - 2), 10)
    return jnp.where(distance < 1, 10 * jnp.maximum(distance - 0.9, 0), outside_penalty)
