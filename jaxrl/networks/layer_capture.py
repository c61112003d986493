"""Represents a network's dense and convolutional layers as matrices, for K-FAC.

A layer is named by its path in the parameters, such as "actor/params/torso/hidden_0".
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.networks.modules import Params
from jaxrl.ops import convolution
from jaxrl.settings.errors import UserError

Layers = dict[str, jax.Array]


@contextmanager
def capture_activations(
    leading_shape: tuple[int, ...], perturbations: Layers | None
) -> Iterator[tuple[Layers, Layers]]:
    """Records each layer's inputs and outputs, as [*leading, positions, features].

    `perturbations` are added to the outputs, so their gradient is that of the outputs. The
    inputs of a convolution are its patches, and those of a layer with a bias end in 1.
    """
    inputs: Layers = {}
    outputs: Layers = {}

    def reshape_by_position(x: jax.Array) -> jax.Array:
        positions = math.prod(x.shape[:-1]) // math.prod(leading_shape)
        return x.reshape(*leading_shape, positions, x.shape[-1])

    def intercept(
        call: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, object],
        context: nn.module.InterceptorContext,
    ) -> Any:
        layer, y = context.module, call(*args, **kwargs)
        if not isinstance(layer, nn.Dense | nn.Conv) or context.method_name != "__call__":
            return y
        x, name = args[0].astype(y.dtype), _get_layer_path(layer)  # Sums of uint8 would overflow.
        if isinstance(layer, nn.Conv):
            x = _extract_patches(layer, x)
        if layer.use_bias:
            x = jnp.concatenate([x, jnp.ones_like(x[..., :1])], -1)
        inputs[name], outputs[name] = reshape_by_position(x), reshape_by_position(y)
        return y if perturbations is None else y + perturbations[name].reshape(y.shape)

    with nn.intercept_methods(intercept):
        yield inputs, outputs


def as_matrices(params: Params) -> tuple[Layers, Layers]:
    """Returns each layer as [inputs, outputs] with its bias as the last row, and the other
    parameters."""
    other_params = flatten_dict(params, sep="/")
    matrices = {}
    for name in [path.removesuffix("/kernel") for path in other_params if path.endswith("/kernel")]:
        rows = [
            other_params.pop(path)
            for path in (f"{name}/kernel", f"{name}/bias")
            if path in other_params
        ]
        matrices[name] = jnp.concatenate([x.reshape(-1, x.shape[-1]) for x in rows])
    return matrices, other_params


def from_matrices(matrices: Layers, other_params: Layers, template: Params) -> Params:
    """The inverse of `as_matrices`. `template` gives the structure and shapes."""
    flat = flatten_dict(template, sep="/") | other_params
    for name, matrix in matrices.items():
        if f"{name}/bias" in flat:
            matrix, flat[f"{name}/bias"] = matrix[:-1], matrix[-1]
        flat[f"{name}/kernel"] = matrix.reshape(flat[f"{name}/kernel"].shape)
    return unflatten_dict(flat, sep="/")


def _extract_patches(layer: Any, x: jax.Array) -> jax.Array:
    kernel, strides = (np.unique(sizes) for sizes in (layer.kernel_size, layer.strides))
    is_standard = (
        layer.padding == "VALID" and layer.kernel_dilation == layer.feature_group_count == 1
    )
    if not (is_standard and np.size(layer.kernel_size) == 2 and len(kernel) == len(strides) == 1):
        raise UserError(
            f"acktr requires {layer.name} to have a square kernel, equal strides, "
            "padding='VALID', and no dilation or groups."
        )
    return convolution.extract_patches(x, kernel.item(), strides.item())


def _get_layer_path(module: nn.Module) -> str:
    if isinstance(module.parent, nn.Module):
        return f"{_get_layer_path(module.parent)}/{module.name}"
    return f"{module.name}/params"
