"""Physical deception: a deceiver must reach the goal without revealing to the seekers which
landmark it is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.particles import world
from jaxrl.envs.particles.task import EpisodeMetrics
from jaxrl.envs.particles.world import Bodies, World

_GOAL_SQUARED_DISTANCE = 0.6  # An agent within this has reached the goal.


class _VisibleCounts(NamedTuple):
    landmarks: int
    teammates: int
    seekers: int


class Deception:
    def __init__(self, deceivers: int, seekers: int) -> None:
        self._deceiver_count = deceivers
        small = _VisibleCounts(1, 1, 1) if seekers == 1 else _VisibleCounts(3, 2, 1)
        self._visible = small if deceivers <= 4 else _VisibleCounts(6, 4, 2)
        self.sides: tuple[str, ...] = ("deceivers",) * deceivers + ("seekers",) * seekers
        ones = np.ones(len(self.sides), np.float32)
        self.bodies = Bodies(0.15 * ones, 5 * ones, solid=False)

    def sample_world(self, key: jax.Array) -> World:
        position_key, goal_key = jax.random.split(key)
        world_state = world.sample_positions(position_key, len(self.sides), self._deceiver_count)
        return world_state._replace(goal=jax.random.choice(goal_key, world_state.landmarks))

    def observe(self, world_state: World) -> jax.Array:
        deceiver_count, visible, agents = self._deceiver_count, self._visible, len(self.sides)
        to_agents = world.compute_offsets(world_state.position, world_state.position)
        others = world.make_off_diagonal_mask(agents)
        to_landmarks = world.compute_offsets(world_state.position, world_state.landmarks)
        landmarks = world.observe_nearest(to_landmarks, visible.landmarks, by_index=True)
        deceivers = [
            self._compute_goal_offsets(world_state)[:deceiver_count],
            landmarks[:deceiver_count],
            world.observe_nearest(
                to_agents[:deceiver_count, :deceiver_count],
                visible.teammates,
                others[:deceiver_count, :deceiver_count],
            ),
            world.observe_nearest(to_agents[:deceiver_count, deceiver_count:], visible.seekers),
        ]
        seekers = [
            landmarks[deceiver_count:],
            to_agents[deceiver_count:][others[deceiver_count:]].reshape(
                agents - deceiver_count, -1
            ),
        ]
        sides = [jnp.concatenate(parts, -1) for parts in (deceivers, seekers)]
        size = max(x.shape[1] for x in sides)
        return jnp.concatenate([jnp.pad(x, ((0, 0), (0, size - x.shape[1]))) for x in sides])

    def score(self, world_state: World) -> tuple[jax.Array, EpisodeMetrics]:
        deceivers, seekers = jnp.split(
            world.compute_norm(self._compute_goal_offsets(world_state)), [self._deceiver_count]
        )
        shared_reward = jnp.broadcast_to(seekers.sum() - deceivers.min(), deceivers.shape)
        hits = {
            f"goal_hits_{side}": jnp.where(
                jnp.square(distance) <= _GOAL_SQUARED_DISTANCE, 1.0, 0.0
            ).mean()
            for side, distance in (("deceivers", deceivers), ("seekers", seekers))
        }
        return jnp.concatenate([shared_reward, -jnp.square(seekers)]), hits

    def compute_scripted_action(self, world_state: World) -> jax.Array:
        """Deceivers cover every landmark. Seekers go to the one that the deceivers are nearest to,
        on average."""
        offset = world.compute_offsets(world_state.position, world_state.landmarks)
        deceivers, seekers = jnp.split(offset, [self._deceiver_count])
        guess = world.compute_norm(deceivers).sum(0).argmin()
        targets = jnp.concatenate([world.assign_landmarks(deceivers), seekers[:, guess]])
        return world.steer_to_target(targets, world_state.velocity)

    def _compute_goal_offsets(self, world_state: World) -> jax.Array:
        assert world_state.goal is not None
        return world_state.goal[None] - world_state.position
