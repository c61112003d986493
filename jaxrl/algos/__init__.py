"""One module for each algorithm, with `Config`, `State`, `init`, `act`, `loss` and `update`.

The runner uses only a module's `ALGORITHM`. `jaxrl.settings.algorithms` lists the modules.
"""

import importlib
from typing import Any

from jaxrl.algos import rollout
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.learner import Learner
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.fields import setting
from jaxrl.settings.learner import LearnerConfig

__all__ = [
    "ALGORITHMS", "Algorithm", "Learner", "get_algorithm", "rollout", "setting",
    "without_replay",
]  # fmt: skip

# Keyed by settings class. Importing a module also makes it an attribute, as in `algos.ppo`.
ALGORITHMS: dict[type, Algorithm[Any]] = {
    variant.config_type: importlib.import_module(f"jaxrl.algos.{variant.module}").ALGORITHM
    for variant in VARIANTS.values()
}


def get_algorithm(config: LearnerConfig) -> Algorithm[Any]:
    """Returns the built-in or custom algorithm that `config` configures."""
    return config.custom_algorithm or ALGORITHMS[type(config)]
