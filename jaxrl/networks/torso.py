"""The layers between an observation and an actor's or critic's head."""

import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.envs.spaces import Observation, ObservationField, Spec
from jaxrl.networks import layers
from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.networks.normalization import LayerNorm
from jaxrl.settings.errors import UserError
from jaxrl.settings.network import LayersConfig, TorsoConfig

Carry = Any
ConvLayers = tuple[tuple[int, ...], ...]

_GAIN = math.sqrt(2)
_DQN_LAYERS = ((16, 8, 4), (32, 4, 2))  # Mnih et al. 2013, arXiv:1312.5602.
_MIN_DQN_SIZE = 36


class Torso(nn.Module):
    """Convolutions over grids, an MLP over all fields together, then any recurrent layer."""

    spec: Spec
    config: TorsoConfig
    custom: CustomTorso | None = None  # In place of the convolutions and the MLP.

    @nn.compact
    def __call__(
        self, carry: Carry, obs: Observation, *messages: jax.Array
    ) -> tuple[Carry, jax.Array]:
        if self.custom:
            inputs, leading = (
                self.spec.map_obs(_convert_to_floats, obs),
                self.spec.get_leading_shape(obs),
            )
            return apply_layers(self.config, (), *self.custom(carry, inputs, leading), *messages)
        x = jnp.concatenate(jax.tree.leaves(self.spec.map_obs(self._encode, obs)), -1)
        return apply_layers(self.config, self.config.hidden_sizes, carry, x, *messages)

    @nn.nowrap
    def _encode(self, field: ObservationField, x: jax.Array) -> jax.Array:
        leading = x.shape[: x.ndim - len(field.shape)]
        conv_layers = select_conv_layers(self.spec, self.config).get(field.name, ())
        if conv_layers:
            x = jnp.moveaxis(x, -3, -1) if _has_channels_first(field) else x
        shape = _get_grid_shape(field) if conv_layers else (math.prod(field.shape),)
        x = x.reshape(math.prod(leading), *shape)
        x = (
            x
            if x.dtype == jnp.uint8 and not (field.pixels or conv_layers)
            else _convert_to_floats(field, x)
        )
        for depth, (channels, kernel, stride) in enumerate(conv_layers):
            name = f"conv_{depth}_of_{self.spec.obs_fields.index(field)}"
            x = layers.conv(channels, kernel, stride, _GAIN, name, self.config.dtype)(x)
            x = nn.relu(_apply_layer_norm(self.config, name, x))
        return x.reshape(*leading, math.prod(x.shape[1:]))


def apply_layers(
    config: LayersConfig, sizes: tuple[int, ...], carry: Carry, x: jax.Array, *messages: jax.Array
) -> tuple[Carry, jax.Array]:
    """Applies the hidden layers and any recurrent layer, in the scope of the calling module."""
    for depth, size in enumerate(sizes):
        x = apply_hidden_layer(config, size, f"hidden_{depth}", x)
    x = jnp.concatenate([x, *messages], -1, jnp.float32)
    if config.memory == "none":
        return carry, x
    cell = nn.GRUCell if config.memory == "gru" else layers.LSTM
    return cell(config.memory_size, name="memory")(carry, x)


def apply_hidden_layer(
    config: LayersConfig, size: int, name: str, x: jax.Array, agent_axis: int | None = None
) -> jax.Array:
    layer = layers.dense(size, _GAIN, name, agent_axis, x.dtype == jnp.uint8, config.dtype)
    return getattr(nn, config.activation)(_apply_layer_norm(config, name, layer(x), agent_axis))


def _apply_layer_norm(
    config: LayersConfig, name: str, x: jax.Array, agent_axis: int | None = None
) -> jax.Array:
    if not config.layer_norm:
        return x
    return layers.vmap_over_agents(LayerNorm, agent_axis)(name=f"{name}_norm")(x)


def initial_carry(
    config: LayersConfig, leading_shape: tuple[int, ...], custom: CustomTorso | None = None
) -> Carry:
    """Zeros are the start of an episode. A feed-forward network has an empty carry."""
    if custom and custom.is_recurrent:
        if config.memory != "none":
            raise UserError(
                "The custom torso is recurrent, so it requires the network's memory=none."
            )
        return custom.initial_carry(leading_shape)
    if config.memory == "none":
        return ()
    size = config.memory_size * (2 if config.memory == "lstm" else 1)
    return jnp.zeros((*leading_shape, size), jnp.float32)


def has_convolutions(spec: Spec, config: object) -> bool:
    """Whether an algorithm's `network` settings give it convolutions on this task."""
    return isinstance(config, TorsoConfig) and bool(select_conv_layers(spec, config))


def select_conv_layers(spec: Spec, config: TorsoConfig) -> dict[str, ConvLayers]:
    """The layers for each field of the observation that has any, or a `UserError`."""
    grids = [
        field
        for field in spec.obs_fields
        if len(field.shape) in (2, 3)
        and (config.torso == "cnn" or (config.torso == "auto" and field.pixels))
    ]
    if not grids and config.torso == "cnn":
        raise UserError("algo.network.torso=cnn needs a grid or an image, and this task has none.")
    if not grids and config.conv_layers:
        raise UserError("algo.network.conv_layers has no effect here. Set algo.network.torso=cnn.")
    return {field.name: _select_field_layers(field, config.conv_layers) for field in grids}


def _select_field_layers(field: ObservationField, requested: ConvLayers | None) -> ConvLayers:
    side = min(_get_grid_shape(field)[:2])
    chosen = requested or (_DQN_LAYERS if side >= _MIN_DQN_SIZE else ((16, min(3, side), 1),))
    for _, kernel, stride in chosen:
        if kernel > side:
            raise UserError(
                f"algo.network.conv_layers does not fit observations of shape {field.shape}: "
                f"a kernel of {kernel} meets a side of {side}."
            )
        side = (side - kernel) // stride + 1
    return chosen


def _convert_to_floats(field: ObservationField, x: jax.Array) -> jax.Array:
    return x.astype(jnp.float32) * (1 / 255 if field.pixels else 1)


def _has_channels_first(field: ObservationField) -> bool:
    """Whether it is a frame stack, [frames, height, width]."""
    return field.pixels and len(field.shape) == 3 and field.shape[0] < field.shape[-1]


def _get_grid_shape(field: ObservationField) -> tuple[int, ...]:
    """Height, width and channels."""
    return (
        (*field.shape[1:], field.shape[0]) if _has_channels_first(field) else (*field.shape, 1)[:3]
    )
