"""The partially observable particle tasks of SARNet (Rangwala and Williams, NeurIPS 2020)."""

import math

from jaxrl.envs.batching import apply_engine
from jaxrl.envs.particles.deception import Deception
from jaxrl.envs.particles.navigation import Navigation
from jaxrl.envs.particles.predator_prey import PredatorPrey
from jaxrl.envs.particles.task import ParticleTask
from jaxrl.envs.protocol import Env
from jaxrl.envs.wrappers import wrap
from jaxrl.settings.env import EnvConfig

__all__ = ["Deception", "Navigation", "ParticleTask", "PredatorPrey", "make"]

_MAX_KERNEL_AGENTS = 20  # A kernel's size is quadratic in the number of agents.


def make(config: EnvConfig) -> ParticleTask:
    agents = config.num_agents or (4 if config.name == "deception" else 6)
    if config.name == "navigation":
        return ParticleTask(Navigation(agents))
    opponents = config.num_opponents or math.ceil(agents / 3)
    scripted = config.opponents == "scripted"
    if config.name == "deception":
        return ParticleTask(Deception(agents, opponents), scripted)
    curriculum = scripted and config.curriculum is not False
    return ParticleTask(PredatorPrey(agents, opponents), scripted, curriculum)


def make_env(task: str, config: EnvConfig) -> Env:
    agent_count = (config.num_agents or 0) + (config.num_opponents or 0)
    env = wrap(make(config), config.max_steps)
    return apply_engine(env, config, prefers_kernel=agent_count <= _MAX_KERNEL_AGENTS)
