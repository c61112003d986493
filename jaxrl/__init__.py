"""Reinforcement learning in JAX, compiled end to end.

Importing this package loads nothing else: each name below is imported on first access.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxrl import algos, envs, lanes, networks, ops, viz
    from jaxrl.runner.inference.loading import load_policy
    from jaxrl.runner.training.fitting import fit
    from jaxrl.settings.errors import Diverged, UserError

__version__ = "0.1.0"
__all__ = [
    "Diverged",
    "UserError",
    "algos",
    "envs",
    "fit",
    "lanes",
    "load_policy",
    "networks",
    "ops",
    "viz",
]

_DEFINING_MODULES = {
    "fit": "runner.training.fitting",
    "load_policy": "runner.inference.loading",
    "Diverged": "settings.errors",
    "UserError": "settings.errors",
}


def __getattr__(name: str) -> Any:
    if name in _DEFINING_MODULES:
        return getattr(importlib.import_module(f"jaxrl.{_DEFINING_MODULES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxrl.{name}")
    raise AttributeError(f"module 'jaxrl' has no attribute '{name}'")
