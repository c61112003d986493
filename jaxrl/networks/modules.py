"""Actors and critics. Each maps `(carry, obs)` to `(carry, output)`, over any leading axes."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.envs import Masks
from jaxrl.envs.spaces import Composite, Discrete, Observation, Spec
from jaxrl.networks import team, torso
from jaxrl.networks.comm import Chance, Channel
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.layers import dense
from jaxrl.networks.team import TeamTorso
from jaxrl.networks.torso import Carry, Torso
from jaxrl.ops.distributions import (
    Beta,
    Categorical,
    Distribution,
    Gaussian,
    TanhGaussian,
    bound_log_std,
)
from jaxrl.ops.exploration import GumbelSoftmax, TanhDeterministic
from jaxrl.ops.factored import Factored
from jaxrl.settings.errors import UserError
from jaxrl.settings.network import DeterministicConfig, NetworkConfig, StochasticConfig

Params = dict[str, Any]  # The variables of "actor", and of "critic" or "critics".


class ActorOutput(NamedTuple):
    carry: Carry
    distribution: Distribution | TanhDeterministic | GumbelSoftmax
    features: jax.Array  # The input of the head.
    records: Mapping[str, jax.Array]  # The channel's attention weights, gates and memories.


class Actor(nn.Module):
    """Outputs an action distribution. Continuous actions are scaled to bounds of -1 and 1."""

    spec: Spec
    config: NetworkConfig | DeterministicConfig | StochasticConfig = NetworkConfig()
    channel: Channel | None = None
    custom: CustomTorso | None = None

    def __post_init__(self) -> None:
        if self.channel and not self.spec.team_shape:
            raise UserError("A channel needs a team, and this task has one agent. Set comm=none.")
        super().__post_init__()

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Observation, masks: Masks = Masks(), chance: Chance | None = None
    ) -> ActorOutput:
        if self.spec.team_shape:
            carry, features, records = TeamTorso(
                self.spec, self.config, self.channel, custom=self.custom, name="torso"
            )(carry, obs, masks, chance or Chance())
        else:
            body = Torso(self.spec, self.config, self.custom, name="torso")
            (carry, features), records = body(carry, obs), {}
        axis = team.agent_axis(self.spec, self.config, obs)
        return ActorOutput(
            carry, self._build_head(features, masks.actions, axis), features, records
        )

    @nn.nowrap
    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        if self.spec.team_shape:
            return team.initial_carry(self.config, self.channel, leading_shape, self.custom)
        return torso.initial_carry(self.config, leading_shape, self.custom)

    @nn.nowrap
    def split_key(self, key: Any, training: bool = False) -> tuple[Any, Chance]:
        """Splits a step's key into the action's key and the channel's noise sampler."""
        if key is None or self.channel is None:
            return key, Chance()
        action_key, channel_key = jax.random.split(key)
        return action_key, Chance(channel_key, training=training)

    @nn.nowrap
    def _build_head(self, x: jax.Array, allowed: jax.Array | None, axis: int | None) -> Any:
        space = self.spec.action_space
        if isinstance(space, Composite):
            return self._build_factored_head(x, space, axis)
        if isinstance(space, Discrete):
            choice = Categorical(dense(space.choices, 0.01, "head", axis)(x))
            for mask in (space.allowed, allowed):
                choice = choice if mask is None else choice.masked(mask)
            return self._build_choice(choice.logits, space.blends)
        return self._build_continuous_head(x, space.size, axis)

    @nn.nowrap
    def _build_factored_head(self, x: jax.Array, space: Composite, axis: int | None) -> Factored:
        size, choices = space.continuous_size, []
        for index, (entries, count) in enumerate(space.choice_shapes):
            logits = dense(entries * count, 0.01, f"choice_head_{index}", axis)(x)
            choices.append(self._build_choice(logits.reshape(*x.shape[:-1], entries, count)))
        continuous = self._build_continuous_head(x, size, axis) if size else None
        return Factored(continuous, tuple(choices))

    @nn.nowrap
    def _build_choice(self, logits: jax.Array, blends: bool = False) -> Any:
        if isinstance(self.config, DeterministicConfig):
            return GumbelSoftmax(logits, self.config.temperature, blends)
        return Categorical(logits)

    @nn.nowrap
    def _build_continuous_head(self, x: jax.Array, size: int, axis: int | None) -> Any:
        config = self.config
        if isinstance(config, DeterministicConfig):
            return TanhDeterministic(dense(size, 0.01, "head", axis)(x), config.noise)
        if config.distribution == "beta":
            shapes = 1 + nn.softplus(dense(2 * size, 0.01, "head", axis)(x))
            return Beta(*jnp.split(shapes, 2, -1))
        bounds, initial_log_std = (config.min_std, config.max_std), math.log(config.initial_std)
        if config.distribution == "tanh_gaussian":
            mean, offset = jnp.split(dense(2 * size, 0.01, "head", axis)(x), 2, -1)
            return TanhGaussian(Gaussian(mean, bound_log_std(initial_log_std + offset, *bounds)))
        mean = dense(size, 0.01, "head", axis)(x)
        shape = mean.shape[-1 if axis is None else axis :]
        log_std = self.param(
            "log_std", nn.initializers.constant(initial_log_std), shape, jnp.float32
        )
        return Gaussian(mean, jnp.broadcast_to(bound_log_std(log_std, *bounds), mean.shape))


class Critic(nn.Module):
    """Outputs one value for each observation. If it is `shared`, it reads the actor's features."""

    spec: Spec
    config: NetworkConfig = NetworkConfig()
    custom: CustomTorso | None = None

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Observation, masks: Masks, actor_features: jax.Array
    ) -> tuple[Carry, jax.Array]:
        spec, config = self.spec, self.config
        if config.shared:
            x = actor_features
        elif spec.team_shape:
            body = TeamTorso(
                spec, config, central=config.central_critic, custom=self.custom, name="torso"
            )
            carry, x, _ = body(carry, obs, masks, Chance())
        else:
            carry, x = Torso(spec, config, self.custom, name="torso")(carry, obs)
        return carry, dense(1, 1.0, "head", team.agent_axis(spec, config, obs))(x)[..., 0]

    @nn.nowrap
    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        without_channel = Actor(self.spec, self.config, custom=self.custom, parent=None)
        return () if self.config.shared else without_channel.initial_carry(leading_shape)


@dataclass(frozen=True)
class ActorCritic:
    """The actor and the critic as one function. XLA eliminates the outputs that are unused."""

    spec: Spec
    config: NetworkConfig
    channel: Channel | None = None
    actor_torso: CustomTorso | None = None
    critic_torso: CustomTorso | None = None

    def __post_init__(self) -> None:
        if self.critic_torso and self.config.shared:
            raise UserError("critic_torso needs algo.network.shared=false.")
        if self.spec.privileged and self.config.shared:
            raise UserError(
                f"The critic's privileged observation '{self.spec.privileged[0]}' requires "
                "algo.network.shared=false."
            )

    @property
    def actor(self) -> Actor:
        actor_spec = self.spec.get_actor_spec(self.config.critic_only)
        return Actor(actor_spec, self.config, self.channel, self.actor_torso, name="actor")

    @property
    def critic(self) -> Critic:
        config = self.config
        if config.critic_hidden_sizes is not None:
            config = dataclasses.replace(config, hidden_sizes=config.critic_hidden_sizes)
        return Critic(self.spec, config, self.critic_torso, name="critic")

    def init(self, key: jax.Array) -> Params:
        keys, obs = jax.random.split(key), self.spec.make_zero_obs()
        carry = self.initial_carry(self.spec.team_shape)
        output, actor = self.actor.init_with_output(keys[0], carry[0], obs)
        critic = self.critic.init(keys[1], carry[1], obs, Masks(), output.features)
        return {"actor": actor, "critic": critic}

    def initial_carry(self, leading_shape: tuple[int, ...]) -> tuple[Carry, Carry]:
        return self.actor.initial_carry(leading_shape), self.critic.initial_carry(leading_shape)

    def apply(
        self,
        params: Params,
        carry: Carry,
        obs: Observation,
        masks: Masks = Masks(),
        chance: Chance | None = None,
    ) -> tuple[Carry, Distribution, jax.Array]:
        """The next carries, the distribution of the action, and the value."""
        actor: Any = self.actor.apply(params["actor"], carry[0], obs, masks, chance)
        critic: Any = self.critic.apply(params["critic"], carry[1], obs, masks, actor.features)
        critic_carry, value = critic
        return (actor.carry, critic_carry), actor.distribution, value
