"""The networks of MADDPG and SAC: an actor for each side, and one or two Q-networks."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp

from jaxrl.envs.spaces import Spec
from jaxrl.networks import comm, torso
from jaxrl.networks.action_values import MultiAgentQNetwork
from jaxrl.networks.comm import Channel
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.modules import Actor, Params
from jaxrl.networks.sides import Sides
from jaxrl.networks.torso import Carry
from jaxrl.settings.errors import UserError
from jaxrl.settings.off_policy import MultiAgentCriticsConfig, OpponentsConfig


@dataclass(frozen=True)
class ActorAndCritics:
    spec: Spec
    actor: Actor | Sides
    critic: MultiAgentQNetwork
    critic_count: int

    @classmethod
    def create(
        cls,
        spec: Spec,
        config: MultiAgentCriticsConfig,
        channel: Channel | None,
        actor_torso: CustomTorso | None = None,
        critic_torso: CustomTorso | None = None,
    ) -> Self:
        if spec.pixels:
            raise UserError(
                f"The critics of {config.name} have no convolutions, so they cannot learn from "
                "pixels. Use algo=ppo, or for discrete actions algo=dqn or algo=pqn."
            )
        if config.opponents != OpponentsConfig() and not spec.sides:
            raise UserError("algo.opponents requires an environment with two sides that learn.")
        critic_count = 2 if config.twin_critics else 1
        actor_spec = spec.get_actor_spec(config.network.critic_only)
        if not spec.sides:
            critic = MultiAgentQNetwork(spec, (config.critic,), critic_torso)
            return cls(
                spec, Actor(actor_spec, config.network, channel, actor_torso), critic, critic_count
            )

        opponent_channel, opponent_critic = channel, config.critic
        if config.opponents.comm != "same":
            opponent_channel = comm.make_like(channel, config.opponents.comm)
        if config.opponents.view != "same":
            opponent_critic = dataclasses.replace(config.critic, view=config.opponents.view)
        channels = (channel, *[opponent_channel] * (len(spec.groups) - 1))
        actors = tuple(
            (
                side,
                agents,
                Actor(actor_spec.select_agents(agents), config.network, side_channel, actor_torso),
            )
            for (side, agents), side_channel in zip(spec.groups.items(), channels, strict=True)
        )
        critics = (config.critic, *[opponent_critic] * (len(actors) - 1))
        return cls(
            spec, Sides(actors), MultiAgentQNetwork(spec, critics, critic_torso), critic_count
        )

    def init(self, key: jax.Array) -> Params:
        team_shape, obs = self.spec.team_shape, self.spec.make_zero_obs()
        actor_key, *keys = jax.random.split(key, 1 + self.critic_count)
        carry, critic_carries = self.initial_carry(team_shape)
        inputs = () if isinstance(self.actor, Sides) else (carry, obs)
        action = jnp.zeros((*team_shape, self.spec.action_space.size), jnp.float32)
        return {
            "actor": self.actor.init(actor_key, *inputs),
            "critics": [self.critic.init(x, critic_carries[0], obs, action, action) for x in keys],
        }

    def initial_carry(self, leading_shape: tuple[int, ...]) -> tuple[Carry, list[Carry]]:
        critic = torso.initial_carry(self.critic.configs[0], leading_shape, self.critic.body)
        return self.actor.initial_carry(leading_shape), [critic] * self.critic_count
