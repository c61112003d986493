"""The shape of actors and critics."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import Validated, inherit_setting, setting

MAX_WIDTH = 4096  # Orthogonal initialisation takes time cubic in the width.
Activation = Literal["tanh", "relu", "swish", "elu"]
View = Literal["own", "central", "attention"]


@dataclass(frozen=True)
class LayersConfig(metaclass=Validated):
    hidden_sizes: tuple[int, ...] = setting(
        (64, 64), "Widths of the hidden layers.", low=1, high=MAX_WIDTH, is_layer_width=True
    )
    activation: Activation = setting("tanh", "The activation function of the hidden layers.")
    dtype: Literal["float32", "bfloat16"] = setting(
        "float32",
        "The dtype of the products in hidden and convolutional layers. Weights stay float32.",
        affects_weights=False,
    )
    memory: Literal["none", "gru", "lstm"] = setting(
        "none", "A recurrent layer after the hidden ones."
    )
    memory_size: int = setting(
        64, "Width of the recurrent layer.", low=1, high=MAX_WIDTH, is_layer_width=True
    )
    separate_weights: bool = setting(False, "Each agent of a team has weights of its own.")
    layer_norm: bool = setting(
        False, "Layer normalisation before each activation of a hidden or convolutional layer."
    )


@dataclass(frozen=True)
class TorsoConfig(LayersConfig):
    torso: Literal["auto", "mlp", "cnn"] = setting(
        "auto", "cnn convolves every grid, auto only pixels, and mlp nothing."
    )
    conv_layers: tuple[tuple[int, ...], ...] | None = setting(
        None,
        "[channels,kernel,stride] of each convolution; null suits the grid's size.",
        low=1,
        high=MAX_WIDTH,
        is_layer_width=True,
    )
    critic_only: tuple[str, ...] = setting(
        (), "Privileged critic: entries of a dictionary observation hidden from the actor."
    )

    def __post_init__(self) -> None:
        if self.conv_layers is not None and {len(layer) for layer in self.conv_layers} != {3}:
            raise UserError(
                "algo.network.conv_layers needs [channels,kernel,stride] for each layer, "
                "such as [[16,8,4],[32,4,2]]."
            )


@dataclass(frozen=True)
class NetworkConfig(TorsoConfig):
    """An on-policy learner's actor and critic."""

    shared: bool = setting(False, "The critic is a second head on the actor's layers.")
    central_critic: bool = setting(
        False, "A centralised critic: it gets the observations of all agents."
    )
    critic_hidden_sizes: tuple[int, ...] | None = setting(
        None,
        "Widths of the critic's hidden layers; null is hidden_sizes.",
        low=1,
        high=MAX_WIDTH,
        is_layer_width=True,
    )
    distribution: Literal["gaussian", "tanh_gaussian", "beta"] = setting(
        "gaussian",
        "The distribution of continuous actions; tanh_gaussian's std depends on the state.",
    )
    initial_std: float = setting(
        0.6,
        "A Gaussian's initial standard deviation, where the bounds are -1 and 1.",
        low=1e-6,
        affects_weights=False,
    )
    min_std: float | None = setting(
        None, "Lower bound on a Gaussian's standard deviation.", low=1e-6, affects_weights=False
    )
    max_std: float | None = setting(
        None, "Upper bound on a Gaussian's standard deviation.", low=1e-6, affects_weights=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shared and (self.central_critic or self.critic_only):
            raise UserError(
                "algo.network.central_critic and critic_only give the critic inputs that the "
                "actor lacks: set algo.network.shared=false."
            )
        if self.shared and self.critic_hidden_sizes is not None:
            raise UserError("algo.network.critic_hidden_sizes requires algo.network.shared=false.")
        if self.distribution == "beta" and (self.min_std or self.max_std):
            raise UserError("algo.network.min_std and max_std do not apply to distribution=beta.")
        if not (self.min_std or 0) <= self.initial_std <= (self.max_std or math.inf):
            raise UserError(
                f"algo.network.initial_std={self.initial_std} must lie between "
                f"min_std={self.min_std} and max_std={self.max_std}."
            )


@dataclass(frozen=True)
class DeterministicConfig(TorsoConfig):
    """The off-policy learner's actor."""

    activation: Activation = inherit_setting(LayersConfig, "activation", "relu")
    noise: float = setting(
        0.1,
        "Standard deviation of the exploration noise, where the bounds are -1 and 1.",
        low=0,
        affects_weights=False,
    )
    temperature: float = setting(
        1.0,
        "The temperature of the Gumbel-softmax over discrete actions.",
        low=1e-3,
        affects_weights=False,
    )


@dataclass(frozen=True)
class StochasticConfig(TorsoConfig):
    """SAC's actor: a tanh-Gaussian for continuous actions, and a categorical for discrete ones."""

    distribution: ClassVar[str] = "tanh_gaussian"
    initial_std: ClassVar[float] = 1.0
    min_std: ClassVar[float] = 1e-4
    max_std: ClassVar[float] = math.exp(2)

    activation: Activation = inherit_setting(LayersConfig, "activation", "relu")


@dataclass(frozen=True)
class CriticConfig(LayersConfig):
    """The off-policy learner's critics."""

    activation: Activation = inherit_setting(LayersConfig, "activation", "relu")
    separate_weights: bool = inherit_setting(LayersConfig, "separate_weights", True)
    view: View = setting(
        "central", "A critic sees its own agent, or all agents, or attends to the others."
    )
    linear_in_choices: bool = setting(
        True, "The head has a value for each discrete action. Otherwise the action is an input."
    )
    attention_size: int = setting(
        32, "Width of that attention's keys and values.", low=1, high=MAX_WIDTH, is_layer_width=True
    )

    def __post_init__(self) -> None:
        if not self.hidden_sizes:
            raise UserError("algo.critic.hidden_sizes needs a layer, such as [64].")


@dataclass(frozen=True)
class ResidualConfig(metaclass=Validated):
    """A residual MLP with batch normalisation."""

    width: int = setting(
        32, "Width of the residual stream.", low=1, high=MAX_WIDTH // 4, is_layer_width=True
    )
    blocks: int = setting(1, "The number of residual blocks.", low=0, high=64)
    expansion: int = setting(4, "A block's hidden layer is this many times wider.", low=1, high=4)
    dtype: Literal["float32", "bfloat16"] = inherit_setting(LayersConfig, "dtype", "float32")


@dataclass(frozen=True)
class ResidualActorConfig(ResidualConfig):
    """FlashSAC's actor."""

    critic_only: tuple[str, ...] = inherit_setting(TorsoConfig, "critic_only", ())


@dataclass(frozen=True)
class ResidualCriticConfig(ResidualConfig):
    """FlashSAC's critics."""

    width: int = inherit_setting(ResidualConfig, "width", 64)
    atoms: int = setting(
        51,
        "Atoms of the return's distribution, from -5 to 5.",
        low=2,
        high=1024,
        is_layer_width=True,
    )
