"""The checkpoint keys that were renamed or added, so that every stored run still loads.

A migration applies only where the state has a key that the checkpoint lacks. So it never affects a
custom environment or algorithm whose state happens to use one of the stored names.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

# Current key -> key in older checkpoints. An entry covers the whole subtree under its key.
RENAMED_ARRAYS = {
    "learner.optimizer_state.worker_params": "learner.optimizer_state.copies",
    "learner.optimizer_state.worker_versions": "learner.optimizer_state.copied_versions",
    "learner.optimizer_state.eigendecompositions": "learner.optimizer_state.spectra",
    "learner.optimizer_state.momentum_state": "learner.optimizer_state.mean_step",
    "rollout.env.task.cars.route_index": "rollout.env.task.cars.place",
}
# Key that older checkpoints lack -> the value that fills the array.
ADDED_ARRAYS: dict[str, float] = {
    "rollout.env.task.time": 0.0,  # Only a robot with a clock sensor has it.
}
# Current metadata key -> key in older checkpoints.
RENAMED_METADATA = {"pending_metrics": "unlogged"}


def find_array(
    arrays: Mapping[str, np.ndarray], key: str, template: jax.ShapeDtypeStruct
) -> np.ndarray | None:
    """Returns the array for `key` from a checkpoint of any age, or None if it has none."""
    if key in arrays:
        return arrays[key]
    for current_prefix, stored_prefix in RENAMED_ARRAYS.items():
        if f"{key}.".startswith(f"{current_prefix}."):
            return find_array(arrays, stored_prefix + key.removeprefix(current_prefix), template)
    if key in ADDED_ARRAYS:
        return np.full(template.shape, ADDED_ARRAYS[key], template.dtype)
    return None


def migrate_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    current_keys = {stored: current for current, stored in RENAMED_METADATA.items()}
    return {current_keys.get(key, key): value for key, value in metadata.items()}
