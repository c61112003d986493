"""Adapts a user's Flax module to replace the layers below an actor's or a critic's head."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl.settings.errors import UserError

if TYPE_CHECKING:
    from jaxrl.envs.spaces import Observation
    from jaxrl.networks.torso import Carry


@dataclass(frozen=True)
class CustomTorso:
    """`module(x)` maps [batch, ...] to [batch, features].

    A recurrent one has `initial_carry(leading_shape)` and maps `(carry, x)` to `(carry, features)`.
    """

    module: Any  # An `nn.Module`, which may also have `initial_carry`.

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise UserError(f"A torso must be an instance of flax.linen.Module, not {self.module}.")

    def __hash__(self) -> int:
        return hash(type(self.module))  # Its fields may be lists, as those of `nn.Sequential` are.

    @property
    def is_recurrent(self) -> bool:
        return hasattr(self.module, "initial_carry")

    def initial_carry(self, leading_shape: tuple[int, ...]) -> "Carry":
        """Returns zeros in the shapes of the module's carry, which an episode's end also
        restores."""
        single_carry = jax.eval_shape(lambda: self.module.initial_carry((1,)))
        return jax.tree.map(
            lambda x: jnp.zeros((*leading_shape, *x.shape[1:]), x.dtype), single_carry
        )

    def __call__(
        self, carry: "Carry", x: "Observation", leading_shape: tuple[int, ...]
    ) -> tuple["Carry", jax.Array]:
        """Applies the module in the caller's scope, with `leading_shape` flattened to one batch
        axis."""
        module, batch_size = self.module.copy(name="own"), math.prod(leading_shape)
        carry, x = jax.tree.map(
            lambda x: x.reshape(batch_size, *x.shape[len(leading_shape) :]), (carry, x)
        )
        carry, features = module(carry, x) if self.is_recurrent else (carry, module(x))
        if not isinstance(features, jax.Array) or features.shape[:-1] != (batch_size,):
            raise UserError(
                f"{type(module).__name__} must return features as [batch, size]. For a batch of "
                f"{batch_size}, it returned {jax.tree.map(jnp.shape, features)}."
            )
        return jax.tree.map(lambda x: x.reshape(*leading_shape, *x.shape[1:]), (carry, features))
