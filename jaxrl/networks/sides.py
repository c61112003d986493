"""Opposing sides (agent groups): an actor for each, and cross-play between two runs."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation
from jaxrl.networks.comm import Chance
from jaxrl.networks.modules import Actor, ActorOutput, Params
from jaxrl.networks.policy import Policy
from jaxrl.networks.torso import Carry
from jaxrl.ops import trees


@dataclass(frozen=True)
class Sides:
    """One actor for each side, behind the interface of `Actor`. They share no weights or messages.

    Parameters and carries are dictionaries by side. A side's carry has rows for all agents, so that
    it is reset like any other.
    """

    actors: tuple[tuple[str, range, Actor], ...]  # Each side's name, agents and actor.

    def init(self, key: jax.Array) -> Params:
        keys = jax.random.split(key, len(self.actors))
        return {
            side: actor.init(
                keys[n], actor.initial_carry((len(agents),)), actor.spec.make_zero_obs()
            )
            for n, (side, agents, actor) in enumerate(self.actors)
        }

    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        return {side: actor.initial_carry(leading_shape) for side, _, actor in self.actors}

    def split_key(
        self, key: jax.Array | None, training: bool = False
    ) -> tuple[jax.Array | None, Chance]:
        actors_with_channel = [actor for *_, actor in self.actors if actor.channel]
        return (
            actors_with_channel[0].split_key(key, training)
            if actors_with_channel
            else (key, Chance())
        )

    def apply(
        self, params: Params, carry: Carry, obs: Observation, masks: Masks, chance: Chance
    ) -> ActorOutput:
        axis, agent_count = self.actors[0][2].spec.get_agent_axis(obs), self.actors[-1][1].stop
        records: dict[str, jax.Array] = {}
        carries, distributions = {}, []
        for n, (side, agents, actor) in enumerate(self.actors):
            local_inputs = _slice_agents((carry[side], obs), agents, axis)
            output: Any = actor.apply(
                params[side], *local_inputs, _slice_masks(masks, agents), chance.fork(n)
            )
            carries[side], side_records = _pad_to_all_agents(
                (output.carry, {**output.records}), agents, agent_count, axis
            )
            records |= {f"{side}/{name}": x for name, x in side_records.items()}
            distributions.append(output.distribution)
        distribution = jax.tree.map(lambda *parts: jnp.concatenate(parts, axis), *distributions)
        features = jnp.zeros(0)  # No critic reads them.
        return ActorOutput(carries, distribution, features, records)


class CrossPlayPolicy(struct.PyTreeNode):
    """Controls the first side with `policy`, and all other agents with `opponent_policy`."""

    policy: Policy
    opponent_policy: Policy

    def initial_carry(self) -> Carry:
        return self.policy.initial_carry(), self.opponent_policy.initial_carry()

    def observed_step(
        self, obs: Observation, carry: Carry, key: jax.Array | None, masks: Masks
    ) -> tuple[jax.Array, Carry, dict[str, jax.Array]]:
        spec = self.policy.spec
        is_first_side = jnp.asarray(np.array(spec.sides) == spec.sides[0])
        keys = (None, None) if key is None else jax.random.split(key)
        action, next_carry, first_records = self.policy.observed_step(obs, carry[0], keys[0], masks)
        opponent_action, opponent_carry, opponent_records = self.opponent_policy.observed_step(
            obs, carry[1], keys[1], masks
        )
        # One policy returns probabilities, and the other indices.
        if action.shape != opponent_action.shape:
            action, opponent_action = map(spec.action_space.as_vector, (action, opponent_action))
        records = trees.zero_where(~is_first_side, first_records)
        records |= {
            f"opponents/{x}": y
            for x, y in trees.zero_where(is_first_side, opponent_records).items()
        }
        return (
            trees.select(is_first_side, action, opponent_action),
            (next_carry, opponent_carry),
            records,
        )


def _slice_agents[Tree](tree: Tree, agents: range, axis: int) -> Tree:
    return jax.tree.map(lambda x: jax.lax.slice_in_dim(x, agents.start, agents.stop, 1, axis), tree)


def _pad_to_all_agents[Tree](tree: Tree, agents: range, agent_count: int, axis: int) -> Tree:
    def pad(x: jax.Array) -> jax.Array:
        padding = agents.start, agent_count - agents.stop
        return jnp.pad(x, [padding if n == axis else (0, 0) for n in range(x.ndim)])

    return jax.tree.map(pad, tree)


def _slice_masks(masks: Masks, agents: range) -> Masks:
    return Masks(
        actions=_slice_agents(masks.actions, agents, -2),
        alive=_slice_agents(masks.alive, agents, -1),
        hears=_slice_agents(_slice_agents(masks.hears, agents, -2), agents, -1),
    )
