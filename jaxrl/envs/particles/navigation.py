"""Cooperative navigation: each agent must cover a landmark without collisions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.particles import world
from jaxrl.envs.particles.task import EpisodeMetrics, get_row_for_team_size
from jaxrl.envs.particles.world import Bodies, World


class _Parameters(NamedTuple):
    radius: float
    visible_landmarks: int
    visible_agents: int
    holding_distance: float


_PARAMETERS_BY_TEAM_SIZE = {
    3: _Parameters(0.15, 2, 2, 0.1),
    6: _Parameters(0.15, 4, 3, 0.1),
    10: _Parameters(0.09, 4, 3, 0.06),
    20: _Parameters(0.045, 4, 4, 0.03),
}


class Navigation:
    sides: tuple[str, ...] = ()

    def __init__(self, agents: int) -> None:
        self._agent_count = agents
        self._parameters = get_row_for_team_size(agents, _PARAMETERS_BY_TEAM_SIZE)
        ones = np.ones(agents, np.float32)
        self.bodies = Bodies(self._parameters.radius * ones, 5 * ones)

    def sample_world(self, key: jax.Array) -> World:
        return world.sample_positions(key, self._agent_count, self._agent_count)

    def observe(self, world_state: World) -> jax.Array:
        parameters, others = self._parameters, world.make_off_diagonal_mask(self._agent_count)
        to_landmarks, to_agents = (
            world.compute_offsets(world_state.position, positions)
            for positions in (world_state.landmarks, world_state.position)
        )
        landmarks = world.observe_nearest(to_landmarks, parameters.visible_landmarks, by_index=True)
        agents = world.observe_nearest(to_agents, parameters.visible_agents, others, by_index=True)
        return jnp.concatenate([world_state.velocity, world_state.position, landmarks, agents], -1)

    def score(self, world_state: World) -> tuple[jax.Array, EpisodeMetrics]:
        to_landmarks = world.compute_offsets(world_state.position, world_state.landmarks)
        distance = world.compute_norm(to_landmarks).min(-1)
        held = jnp.where(distance < self._parameters.holding_distance, 1.0, 0.0)
        collisions = world.find_contacts(self.bodies, world_state).sum(-1)
        measures = {"distance": distance, "collisions": collisions, "landmarks_held": held}
        return held - 1 - distance - collisions, jax.tree.map(jnp.mean, measures)

    def compute_scripted_action(self, world_state: World) -> jax.Array:
        to_landmarks = world.compute_offsets(world_state.position, world_state.landmarks)
        return world.steer_to_target(world.assign_landmarks(to_landmarks), world_state.velocity)
