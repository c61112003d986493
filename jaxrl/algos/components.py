"""The components of an algorithm that a user can replace. docs/python_api.md specifies them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import chex
import flax.linen as nn
import optax

from jaxrl.networks.custom_torso import CustomTorso
from jaxrl.settings.errors import UserError

type Optimizer = optax.GradientTransformation


@dataclass(frozen=True)
class Components:
    """The keyword arguments of each algorithm's `init`. None keeps the built-in component.

    Attributes:
        actor_torso: The actor's layers below its head.
        critic_torso: The critic's layers below its head.
        optimizer: An Optax optimiser, or a function from the scheduled learning rate to one.
        loss: A function with the signature of the algorithm's `loss`.
    """

    actor_torso: nn.Module | None = None
    critic_torso: nn.Module | None = None
    optimizer: Optimizer | Callable[[chex.Numeric], Optimizer] | None = None
    loss: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not (self.optimizer is None or self.has_fixed_learning_rate or callable(self.optimizer)):
            raise UserError(
                "optimizer must be an Optax optimiser such as optax.adam(1e-3), or a function of "
                f"the learning rate such as optax.adam, not {self.optimizer!r}."
            )

    def __hash__(self) -> int:
        return hash((self.torsos, self.optimizer, self.loss))

    @property
    def torsos(self) -> tuple[CustomTorso | None, ...]:
        return tuple(
            x if x is None else CustomTorso(x) for x in (self.actor_torso, self.critic_torso)
        )

    @property
    def has_fixed_learning_rate(self) -> bool:
        return isinstance(self.optimizer, optax.GradientTransformation)

    def make_optimizer(self, lr: chex.Numeric) -> Optimizer | None:
        """Returns the custom optimiser for the learning rate `lr`, or None if there is none."""
        return self.optimizer(lr) if callable(self.optimizer) else self.optimizer
