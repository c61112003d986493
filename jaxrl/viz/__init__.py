"""Learning curves and videos of episodes. `plot` and `play` make them from a run."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxrl.runner.inference.rendering import play
    from jaxrl.runner.reporting.plotting import plot

__all__ = ["play", "plot"]

# These two read runs, so they live in the runner. All else here draws arrays.
_MODULES = {"play": "jaxrl.runner.inference.rendering", "plot": "jaxrl.runner.reporting.plotting"}


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'jaxrl.viz' has no attribute '{name}'")
