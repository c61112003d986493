"""Builds an environment from a particle task's rules."""

import dataclasses
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from jaxrl.envs.particles import world
from jaxrl.envs.particles.world import Bodies, World
from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.spaces import Discrete, Spec

EpisodeMetrics = dict[str, jax.Array]

_ACTIONS = Discrete(5, blends=True)
_MAX_STEPS = 100
_CURRICULUM_FRACTION = 0.6  # Of training, over which scripted opponents reach full force.


class Rules(Protocol):
    """A particle task. Arrays cover the agents of both sides."""

    bodies: Bodies
    sides: tuple[str, ...]

    def sample_world(self, key: jax.Array) -> World: ...

    def observe(self, world_state: World) -> jax.Array: ...

    def score(self, world_state: World) -> tuple[jax.Array, EpisodeMetrics]:
        """Returns the rewards [agents], and this step's increment of each episode metric."""

    def compute_scripted_action(self, world_state: World) -> jax.Array:
        """Returns a scripted policy's action weights [agents, 5], computed from the full state."""


class State(NamedTuple):
    world: World
    measures: EpisodeMetrics


@dataclass(frozen=True)
class ParticleTask:
    """With `scripted` opponents, the team is the first side, and a script controls the second."""

    rules: Rules
    scripted: bool = False
    curriculum: bool = False
    force_scale: float | jax.Array = 1.0  # The fraction of its force that a scripted opponent uses.

    @functools.cached_property
    def spec(self) -> Spec:
        world_state = jax.eval_shape(self.rules.sample_world, jax.eval_shape(jax.random.key, 0))
        agents, size = jax.eval_shape(self.rules.observe, world_state).shape
        sides = self.rules.sides
        if self.scripted:
            agents, sides = sides.count(sides[0]), ()
        return Spec((size,), _ACTIONS, _MAX_STEPS, (agents,), sides=sides)

    def at_progress(self, progress: jax.Array) -> Self:
        if not self.curriculum:
            return self
        return dataclasses.replace(
            self, force_scale=jnp.minimum(progress / _CURRICULUM_FRACTION, 1)
        )

    def reset(self, key: jax.Array) -> tuple[State, TimeStep]:
        world_state = self.rules.sample_world(key)
        zeros = dict.fromkeys(self.rules.score(world_state)[1], jnp.zeros((), jnp.float32))
        obs = self.rules.observe(world_state)[self._team_slice]
        return State(world_state, zeros), TimeStep.first(obs, self.spec.team_shape, measures=zeros)

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        weights = _ACTIONS.as_vector(action)
        if self.scripted:
            opponent_weights = (
                self.force_scale * self.rules.compute_scripted_action(state.world)[len(weights) :]
            )
            weights = jnp.concatenate([weights, opponent_weights])
        world_state = world.step(self.rules.bodies, state.world, weights)
        reward, increments = self.rules.score(world_state)
        measures = jax.tree.map(jnp.add, state.measures, increments)
        obs, reward = self.rules.observe(world_state)[self._team_slice], reward[self._team_slice]
        timestep = TimeStep(obs, reward, jnp.array(False), measures=measures)
        return State(world_state, measures), timestep

    def compute_scripted_action(self, state: State) -> jax.Array:
        return self.rules.compute_scripted_action(state.world)[self._team_slice]

    @property
    def _team_slice(self) -> slice:
        return slice(*self.spec.team_shape)


def get_row_for_team_size[Row](agents: int, table: Mapping[int, Row]) -> Row:
    """Returns the row of the smallest team size that is at least `agents`, or else of the
    largest."""
    return table[min((size for size in table if size >= agents), default=max(table))]
