"""The settings of the communication channels between agents."""

from dataclasses import dataclass
from typing import Literal

from jaxrl.settings import tasks
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import Validated, inherit_setting, setting
from jaxrl.settings.network import MAX_WIDTH

DESCRIPTIONS = {
    "none": "Agents send no messages",
    "commnet": "CommNet: the mean of the others' messages",
    "ic3net": "IC3Net: CommNet with a learned gate on each sender",
    "tarmac": "TarMAC: attention, in one or more rounds",
    "sarnet": "SARNet: attention, read through a memory",
}


@dataclass(frozen=True, kw_only=True)
class NoCommConfig(metaclass=Validated):
    name: Literal["none"] = setting("none", "The communication channel; choose it with comm=.")


@dataclass(frozen=True, kw_only=True)
class ChannelConfig(metaclass=Validated):
    name: str = inherit_setting(NoCommConfig, "name", "")
    size: int = setting(32, "Width of a message.", low=1, high=MAX_WIDTH, is_layer_width=True)
    delay: int = setting(
        0,
        "0: a message affects this step's action. 1: it is an input at the next step.",
        low=0,
        high=1,
    )


@dataclass(frozen=True, kw_only=True)
class CommNetConfig(ChannelConfig):
    name: Literal["commnet"] = inherit_setting(ChannelConfig, "name", "commnet")


@dataclass(frozen=True, kw_only=True)
class IC3NetConfig(ChannelConfig):
    name: Literal["ic3net"] = inherit_setting(ChannelConfig, "name", "ic3net")
    first_openness: float = setting(
        0.9, "The initial probability that a gate is open.", low=1e-6, high=0.999999
    )


@dataclass(frozen=True, kw_only=True)
class TarMACConfig(ChannelConfig):
    name: Literal["tarmac"] = inherit_setting(ChannelConfig, "name", "tarmac")
    rounds: int = setting(1, "Communication rounds in each step.", low=1, high=64)


@dataclass(frozen=True, kw_only=True)
class SARNetConfig(ChannelConfig):
    name: Literal["sarnet"] = inherit_setting(ChannelConfig, "name", "sarnet")
    dropout: float = setting(
        0.15,
        "Dropout rate of the memory unit, in training.",
        low=0,
        high=0.99,
        affects_weights=False,
    )
    scores: Literal["learned", "dot"] = setting(
        "learned", "Attention scores: a dot product with learned weights, or a plain one."
    )
    recall: Literal["inside", "residual", "none"] = setting(
        "inside", "The read is W(m*v + v), or W(m*v) + v, or W(v) with no memory."
    )
    rewrite_from_memory: bool = setting(
        False, "The old memory is also an input of the memory write."
    )
    keys_from_memory: bool = setting(False, "The memory is also an input of the keys.")
    rectify: bool = setting(False, "Queries, keys and values pass through a ReLU.")
    memory_limit: float = setting(
        10.0, "The memory is clipped to ± this, since it is recurrent.", low=1e-6
    )


@dataclass(frozen=True, kw_only=True)
class CustomChannelConfig(ChannelConfig):
    """The settings of a custom channel, whose `name` is `module:Class`."""

    def __post_init__(self) -> None:
        if not tasks.is_import_path(self.name):
            raise UserError(f"Expected comm=<module>:<Class>, not '{self.name}'.")


CommConfig = (
    NoCommConfig | CommNetConfig | IC3NetConfig | TarMACConfig | SARNetConfig | CustomChannelConfig
)
