"""Communication channels between agents, one in each module."""

import dataclasses
import pkgutil

from jaxrl.networks.comm.chance import Chance
from jaxrl.networks.comm.channel import Channel, Heard
from jaxrl.networks.comm.commnet import CommNet
from jaxrl.networks.comm.ic3net import IC3Net
from jaxrl.networks.comm.sarnet import SARNet
from jaxrl.networks.comm.tarmac import TarMAC
from jaxrl.settings.comm import CommConfig, NoCommConfig
from jaxrl.settings.errors import UserError

__all__ = [
    "Chance",
    "Channel",
    "CommNet",
    "Heard",
    "IC3Net",
    "SARNet",
    "TarMAC",
    "make",
    "make_like",
]

_CHANNELS: dict[str, type[Channel]] = {
    "commnet": CommNet,
    "ic3net": IC3Net,
    "sarnet": SARNet,
    "tarmac": TarMAC,
}


def make(config: CommConfig) -> Channel | None:
    """Creates the channel that `comm=` names. A name of the form `module:Class` imports that
    module."""
    if isinstance(config, NoCommConfig):
        return None
    if config.name in _CHANNELS:
        return _CHANNELS[config.name](config)
    try:
        channel = pkgutil.resolve_name(config.name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot load comm={config.name}: {error}") from None
    if not (isinstance(channel, type) and issubclass(channel, Channel)):
        raise UserError(f"comm={config.name} is not a subclass of jaxrl.networks.comm.Channel.")
    return channel(dataclasses.replace(channel.config, size=config.size, delay=config.delay))


def make_like(other: Channel | None, name: str) -> Channel | None:
    """Creates the built-in channel `name`, with the size and delay of `other` if that is given."""
    if name == "none":
        return None
    shared = {"size": other.config.size, "delay": other.config.delay} if other else {}
    return make(dataclasses.replace(_CHANNELS[name].config, **shared))
