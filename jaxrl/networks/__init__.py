"""Flax actors and critics, and the policy that joins an actor to its weights."""

from jaxrl.networks import comm
from jaxrl.networks.modules import Actor, ActorCritic, Critic, Params
from jaxrl.networks.policy import Policy
from jaxrl.networks.torso import Carry, Torso
from jaxrl.settings.network import CriticConfig, DeterministicConfig, NetworkConfig

__all__ = [
    "Actor", "ActorCritic", "Carry", "Critic", "CriticConfig", "DeterministicConfig",
    "NetworkConfig", "Params", "Policy", "Torso", "comm",
]  # fmt: skip
