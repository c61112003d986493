"""The host's side of the `mujoco` engine: NumPy arrays in and out of MuJoCo's thread pool."""

import mujoco
import mujoco.batch
import numpy as np

from jaxrl.envs.robots import models
from jaxrl.envs.robots.engines.interface import HISTORY_STATE, STATE_FIELDS
from jaxrl.settings.errors import RunError
from jaxrl.system import count_cores

Rows = dict[str, np.ndarray]  # [row, *shape] of each field.

_STATE, _WARNING = mujoco.mjtState, mujoco.mjtWarning
HISTORY_SPEC = int(_STATE.mjSTATE_TIME | _STATE.mjSTATE_HISTORY | _STATE.mjSTATE_PLUGIN)
_HISTORY_FIELDS = "time", "history", "plugin_state"  # In the order of `mj_getState`.
_OVERFLOW_WARNINGS = np.int32([_WARNING.mjWARN_CONTACTFULL, _WARNING.mjWARN_CNSTRFULL])
_DIVERGENCE_WARNINGS = np.int32(
    [getattr(_WARNING, f"mjWARN_BAD{name}") for name in ("QPOS", "QVEL", "QACC", "CTRL")]
)


class SimulationBatch:
    """Keeps no state between calls, provided that each has inputs with the same names."""

    def __init__(self, model: mujoco.MjModel, row_count: int, needs_forces: bool) -> None:
        """With `needs_forces`, each row keeps its contacts, from which `cfrc_ext` is computed."""
        self._batch = mujoco.batch.Batch(model, row_count, count_cores(), persistent=needs_forces)
        self._default_data, self._scratch_data = mujoco.MjData(model), mujoco.MjData(model)

    def simulate(self, inputs: Rows, results: Rows, frame_count: int, mask: np.ndarray) -> None:
        """Fills `results` where `mask` is set: after `frame_count` steps, or 0 for `mj_forward`."""
        self._load_inputs(inputs)
        outputs = {name: self._batch.bind(name) for name in results if name != HISTORY_STATE}
        is_diverged = self._run(frame_count, mask)
        if "cfrc_ext" in outputs and frame_count:
            outputs["cfrc_ext"] = self._compute_external_forces()
        with np.errstate(over="ignore"):
            for name, output in outputs.items():
                np.copyto(results[name], output)
                results[name][is_diverged] = np.nan
        if HISTORY_STATE in results:
            state = np.column_stack([self._batch.bind(name) for name in _HISTORY_FIELDS])
            np.copyto(results[HISTORY_STATE], state.view(np.uint32))

    def _load_inputs(self, inputs: Rows) -> None:
        batch = self._batch
        batch.warning.fill(0)
        for name in set(STATE_FIELDS) - inputs.keys():
            batch.bind(name)[:] = getattr(self._default_data, name)
        for name, rows in inputs.items():
            if name != HISTORY_STATE:
                is_model_field = name in mujoco.batch.MODEL_FIELDS
                np.copyto(batch.expand(name) if is_model_field else batch.bind(name), rows)
        if HISTORY_STATE in inputs:
            state = np.ascontiguousarray(inputs[HISTORY_STATE]).view(np.float64)
            time, history_end = state[:, 0], 1 + batch.model.nhistory
            batch.history, batch.plugin_state = state[:, 1:history_end], state[:, history_end:]
            is_edited = inputs.get("time", np.float32(time)) != np.float32(time)
            batch.time = np.where(is_edited, batch.time, time)

    def _run(self, frame_count: int, mask: np.ndarray) -> np.ndarray:
        """Returns which rows diverged. MuJoCo itself resets these and goes on."""
        batch, is_out_of_memory = self._batch, False
        try:
            with models.suppress_warnings():
                batch.step(mask, frame_count) if frame_count else batch.forward(mask)
        except mujoco.batch.SimulationError as error:
            is_out_of_memory = any("overflow" in batch.error(index) for index in error.ids)
        warning_counts = batch.warning[:, :, 1]
        if is_out_of_memory or warning_counts[:, _OVERFLOW_WARNINGS].any():
            raise RunError(
                "MuJoCo has too little memory for this model's contacts: in the MJCF, set "
                f'<size memory="{2 * batch.model.narena}"/> or more.'
            )
        return mask & ((batch.status != 0) | warning_counts[:, _DIVERGENCE_WARNINGS].any(1))

    def _compute_external_forces(self) -> np.ndarray:
        """`cfrc_ext`, which `mj_step` does not compute."""
        batch, data = self._batch, self._scratch_data
        forces = np.empty(batch.cfrc_ext.shape)
        for index in range(batch.nsim):
            mujoco.mj_rnePostConstraint(batch.model, batch.get_data(index, data))
            forces[index] = data.cfrc_ext
        return forces
