"""FlashSAC's networks: residual MLPs with batch normalisation and weights of constant norm.

Their variables have the collections "params" and "batch_stats".
"""

import math
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.envs import Masks, Spec
from jaxrl.envs.spaces import Observation
from jaxrl.networks import layers
from jaxrl.networks.comm import Chance
from jaxrl.networks.modules import ActorOutput, Params
from jaxrl.networks.normalization import BatchNorm, RMSNorm
from jaxrl.networks.torso import Carry
from jaxrl.ops.distributions import Gaussian, TanhGaussian
from jaxrl.ops.return_scale import MAX_SCALED_RETURN
from jaxrl.settings.network import ResidualActorConfig, ResidualConfig, ResidualCriticConfig

_MIN_LOG_STD, _MAX_LOG_STD = -10.0, 2.0


class ResidualTorso(nn.Module):
    """Batch normalisation, a linear layer, inverted bottleneck blocks, and RMS normalisation."""

    config: ResidualConfig

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        config, leading_shape = self.config, x.shape[:-1]

        def apply_linear(x: jax.Array, width: int, name: str) -> jax.Array:
            return layers.dense(width, 1.0, name, dtype=config.dtype, use_bias=False)(x)

        x = apply_linear(
            BatchNorm(name="input_norm")(x.reshape(-1, x.shape[-1])), config.width, "input"
        )
        for block in range(config.blocks):
            y = x
            for name, width in (
                ("expand", config.expansion * config.width),
                ("reduce", config.width),
            ):
                y = apply_linear(y, width, f"{name}_{block}")
                y = nn.relu(BatchNorm(name=f"{name}_{block}_norm")(y))
            x = x + y
        return RMSNorm(name="output_norm")(x).reshape(*leading_shape, config.width)


class ResidualActor(nn.Module):
    """A tanh-Gaussian policy, behind the interface of `Actor`. A team's agents share it."""

    spec: Spec
    config: ResidualActorConfig

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Observation, masks: Masks = Masks(), chance: Chance | None = None
    ) -> ActorOutput:
        features = ResidualTorso(self.config, name="torso")(_flatten_obs(self.spec, obs))
        outputs = layers.dense(2 * self.spec.action_space.size, 1.0, "head")(features)
        mean, unbounded = jnp.split(outputs, 2, -1)
        log_std = _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * (jnp.tanh(unbounded) + 1) / 2
        return ActorOutput(carry, TanhGaussian(Gaussian(mean, log_std)), features, {})

    @nn.nowrap
    def initial_carry(self, leading_shape: tuple[int, ...]) -> Carry:
        return ()

    @nn.nowrap
    def split_key(self, key: Any, training: bool = False) -> tuple[Any, Chance]:
        return key, Chance()


class CategoricalCritic(nn.Module):
    """Outputs the logits [..., atoms] of the return's distribution, for one agent's action."""

    spec: Spec
    config: ResidualCriticConfig

    @property
    def atoms(self) -> jax.Array:
        limit = MAX_SCALED_RETURN
        return jnp.linspace(-limit, limit, self.config.atoms, dtype=jnp.float32)

    @nn.compact
    def __call__(self, obs: Observation, action: jax.Array) -> jax.Array:
        inputs = jnp.concatenate([_flatten_obs(self.spec, obs), action], -1)
        features = ResidualTorso(self.config, name="torso")(inputs)
        return layers.dense(self.config.atoms, 1.0, "head")(features)


@dataclass(frozen=True)
class ResidualActorAndCritics:
    spec: Spec
    actor: ResidualActor
    critic: CategoricalCritic
    critic_count: int

    def init(self, key: jax.Array) -> Params:
        actor_key, *keys = jax.random.split(key, 1 + self.critic_count)
        obs = self.spec.make_zero_obs()
        action = jnp.zeros((*self.spec.team_shape, self.spec.action_space.size), jnp.float32)
        return {
            "actor": normalize_weights(self.actor.init(actor_key, (), obs)),
            "critics": [normalize_weights(self.critic.init(x, obs, action)) for x in keys],
        }


def normalize_weights(variables: Any) -> Any:
    """Rescales each unit's incoming weights to norm 1, and each normalisation layer's scale and
    bias, together, to norm sqrt(width)."""

    def rescale(layer: dict[str, jax.Array]) -> dict[str, jax.Array]:
        if "kernel" in layer:
            squared_norm = jnp.square(layer["kernel"]).sum(0, keepdims=True)
            return layer | {"kernel": layer["kernel"] * jax.lax.rsqrt(squared_norm + 1e-16)}
        mean_square = sum(jnp.square(x).mean() for x in layer.values())
        return {name: x * jax.lax.rsqrt(mean_square + 1e-16) for name, x in layer.items()}

    params = jax.tree.map(
        rescale, variables["params"], is_leaf=lambda x: "kernel" in x or "scale" in x
    )
    return variables | {"params": params}


def _flatten_obs(spec: Spec, obs: Observation) -> jax.Array:
    leading_shape = spec.get_leading_shape(obs)
    fields = spec.map_obs(lambda field, x: x.reshape(*leading_shape, math.prod(field.shape)), obs)
    return jnp.concatenate(jax.tree.leaves(fields), -1, jnp.float32)
