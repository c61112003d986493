"""Discs on an unbounded plane (Mordatch and Abbeel 2018, arXiv:1703.04908): dynamics,
nearest-neighbour observations and scripted controllers."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_DT, _DAMPING = 0.1, 0.25
_STIFFNESS, _SOFTNESS = 100.0, 1e-3
_ACTION_DIRECTIONS = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)


class World(NamedTuple):
    position: jax.Array  # [agents, 2]
    velocity: jax.Array  # [agents, 2]
    landmarks: jax.Array  # [landmarks, 2]
    goal: jax.Array | None = None  # [2]


class Bodies(NamedTuple):
    """The agents' constant properties. Arrays are [agents]."""

    radius: np.ndarray
    acceleration: np.ndarray
    top_speed: np.ndarray | None = None
    solid: bool = True
    obstacle_radius: float | None = None  # Set if the landmarks are solid.


def sample_positions(
    key: jax.Array, agent_count: int, landmark_count: int, landmark_range: float = 1
) -> World:
    positions = jax.random.uniform(key, (agent_count + landmark_count, 2), jnp.float32, -1, 1)
    position, velocity = positions[:agent_count], jnp.zeros((agent_count, 2))
    return World(position, velocity, landmark_range * positions[agent_count:])


def step(bodies: Bodies, world: World, weights: jax.Array) -> World:
    """One semi-implicit Euler step. `weights` is [agents, 5], over no-op, +x, -x, +y and -y."""
    force = bodies.acceleration[:, None] * (weights[..., None] * _ACTION_DIRECTIONS[None]).sum(1)
    radius = bodies.radius[:, None]
    if bodies.solid:
        force += _compute_contact_force(
            compute_offsets(world.position, world.position), radius + radius.T
        )
    if bodies.obstacle_radius:
        contact_distance = radius + bodies.obstacle_radius
        force += _compute_contact_force(
            compute_offsets(world.position, world.landmarks), contact_distance
        )
    velocity = (1 - _DAMPING) * world.velocity + _DT * force
    if bodies.top_speed is not None:
        velocity /= jnp.maximum(compute_norm(velocity) / bodies.top_speed, 1)[:, None]
    return world._replace(position=world.position + _DT * velocity, velocity=velocity)


def compute_offsets(origins: jax.Array, positions: jax.Array) -> jax.Array:
    """Returns the vectors [origins, positions, 2] from each origin to each position."""
    return positions[None] - origins[:, None]


def compute_norm(vectors: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.square(vectors[..., 0]) + jnp.square(vectors[..., 1]))


def find_contacts(bodies: Bodies, world: World) -> jax.Array:
    """Returns [agents, agents], which is 1 where two different agents overlap."""
    off_diagonal = make_off_diagonal_mask(len(bodies.radius))
    contact_distance = (bodies.radius[:, None] + bodies.radius[None]) * off_diagonal
    distance = compute_norm(compute_offsets(world.position, world.position))
    return jnp.where(distance < contact_distance, 1.0, 0.0)


def make_off_diagonal_mask(size: int) -> np.ndarray:
    return ~np.eye(size, dtype=bool)


def select_nearest(
    offset: jax.Array,
    slot_count: int,
    candidate_mask: np.ndarray | bool = True,
    by_index: bool = False,
) -> jax.Array:
    """Returns a one-hot assignment [observers, slots, candidates] of the nearest candidates.

    Slots are ordered by distance, or with `by_index` by the candidates' indices.
    """
    distance = jnp.where(candidate_mask, compute_norm(offset), jnp.inf)
    # The lower index wins a tie.
    has_lower_index = np.tri(distance.shape[1], k=-1, dtype=bool)[None]
    candidate, other = distance[:, :, None], distance[:, None, :]
    # For so few candidates, ranking by pairwise comparison is faster than sorting.
    is_nearer = jnp.where(has_lower_index, other <= candidate, other < candidate)
    slot = jnp.where(is_nearer, 1, 0).sum(-1)
    is_selected = (slot < slot_count) & np.broadcast_to(candidate_mask, slot.shape)
    if by_index:
        slot = jnp.where(has_lower_index & is_selected[:, None, :], 1, 0).sum(-1)
    return is_selected[:, None] & (slot[:, None] == np.arange(slot_count).reshape(1, -1, 1))


def gather_vectors(slots: jax.Array, vectors: jax.Array) -> jax.Array:
    """Gathers `vectors` [observers or 1, candidates, 2] into [observers, 2 * slots]. Empty slots
    are 0."""
    return jnp.where(slots[..., None], vectors[:, None], 0).sum(2).reshape(len(slots), -1)


def observe_nearest(
    offset: jax.Array,
    slot_count: int,
    candidate_mask: np.ndarray | bool = True,
    by_index: bool = False,
) -> jax.Array:
    """Returns the offsets of the nearest candidates, as [observers, 2 * slot_count]."""
    return gather_vectors(select_nearest(offset, slot_count, candidate_mask, by_index), offset)


def convert_force_to_action(force: jax.Array) -> jax.Array:
    """Returns the action weights [agents, 5] that give `force` [agents, 2], or the largest force in
    its direction."""
    force /= jnp.maximum(jnp.abs(force).sum(-1, keepdims=True), 1)
    weights = jnp.maximum((force[:, None] * _ACTION_DIRECTIONS[None, 1:]).sum(-1), 0)
    return jnp.concatenate([1 - weights.sum(-1, keepdims=True), weights], -1)


def steer_to_target(offset: jax.Array, velocity: jax.Array) -> jax.Array:
    """Returns the action weights of a PD controller towards the target at `offset` [agents, 2]."""
    return convert_force_to_action(5 * offset - velocity)


def assign_landmarks(offset: jax.Array) -> jax.Array:
    """Matches agents to landmarks greedily by distance, and returns the offsets [agents, 2]."""
    distance = compute_norm(offset)
    agents, landmarks = np.indices(distance.shape)

    def match(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        distance, targets = carry
        agent, landmark = jnp.divmod(distance.argmin(), distance.shape[1])
        is_assigned = (agents == agent) | (landmarks == landmark)
        distance = jnp.where(is_assigned, jnp.inf, distance)
        return distance, targets.at[agent].set(offset[agent, landmark])

    return jax.lax.fori_loop(0, min(distance.shape), match, (distance, 0 * offset[:, 0]))[1]


def _compute_contact_force(offset: jax.Array, contact_distance: np.ndarray) -> jax.Array:
    distance = compute_norm(offset)
    depth = _SOFTNESS * jax.nn.softplus((contact_distance - distance) / _SOFTNESS)
    # At distance zero, as between a body and itself, the force is zero.
    return -_STIFFNESS * (offset * (depth / jnp.maximum(distance, 1e-9))[..., None]).sum(1)
