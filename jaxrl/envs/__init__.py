"""Environments: the protocol, the wrappers, and an adapter for each suite."""

from jaxrl.envs.host import HostEnv
from jaxrl.envs.protocol import Env, Masks, TimeStep, at_progress
from jaxrl.envs.registry import from_config, make
from jaxrl.envs.robots.physics import Physics
from jaxrl.envs.robots.robot import Robot, near_rest
from jaxrl.envs.spaces import Box, Discrete, Spec
from jaxrl.envs.wrappers import wrap

__all__ = [
    "Box",
    "Discrete",
    "Env",
    "HostEnv",
    "Masks",
    "Physics",
    "Robot",
    "Spec",
    "TimeStep",
    "at_progress",
    "from_config",
    "make",
    "near_rest",
    "wrap",
]
