"""C MuJoCo in float64 on the host's cores, called back from inside a compiled program."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs import callback_errors
from jaxrl.envs.robots import randomization
from jaxrl.envs.robots.engines.interface import (
    CONSTANT_FIELDS,
    HISTORY_STATE,
    STATE_FIELDS,
    Engine,
    Fields,
    disable_sleep,
)
from jaxrl.envs.robots.engines.mujoco_batch import HISTORY_SPEC, Rows, SimulationBatch
from jaxrl.jax_internals import make_buffer_callback
from jaxrl.settings.errors import RunError


class MujocoEngine(Engine):
    name = "mujoco"

    def __init__(self, model: mujoco.MjModel, frame_count: int, derived: Iterable[str]) -> None:
        super().__init__(disable_sleep(model), frame_count, derived)
        # Devices call back concurrently, and a batch serves one call at a time.
        self._idle_batches: defaultdict[Any, list[SimulationBatch]] = defaultdict(list)

    def get_extra_state(self) -> Fields:
        """Delays compare timestamps, so they are kept as the bits of their float64 values."""
        if not (self.model.nhistory or self.model.npluginstate):
            return {}
        state = np.empty(mujoco.mj_stateSize(self.model, HISTORY_SPEC))
        mujoco.mj_getState(self.model, self._default_data, state, HISTORY_SPEC)
        return {HISTORY_STATE: jnp.array(state.view(np.uint32))}

    def advance(self, inputs: Fields, frame_count: int, is_needed: jax.Array) -> Fields:
        outputs = self.get_defaults(self.get_output_names(inputs)) | self.get_extra_state()
        return self._call_back(inputs, outputs, frame_count, is_needed)

    def forward(self, inputs: Fields, is_needed: jax.Array) -> Fields:
        return self._call_back(inputs, self.get_defaults(self.derived), 0, is_needed)

    def _call_back(
        self, inputs: Fields, results_like: Fields, frame_count: int, is_needed: jax.Array
    ) -> Fields:
        types = {name: jax.ShapeDtypeStruct(x.shape, x.dtype) for name, x in results_like.items()}
        data_names = *STATE_FIELDS, *CONSTANT_FIELDS, HISTORY_STATE
        fields = {name: inputs[name] for name in data_names if name in inputs}
        fields |= self._get_model_fields(inputs)
        report_error = callback_errors.get_error_reporter()

        def write_results(_: Any, results: Mapping[str, Any], fields: Any, mask: Any) -> None:
            """Each array has the leading axes of `mask`, one for each enclosing `vmap`."""
            mask = np.asarray(mask)

            def to_rows(arrays: Mapping[str, Any]) -> Rows:
                return {
                    name: np.asarray(x).reshape(mask.size, *x.shape[mask.ndim :])
                    for name, x in arrays.items()
                }

            try:
                self._simulate(to_rows(fields), to_rows(results), frame_count, mask.ravel())
            except RunError as error:
                report_error(error)
                for result in to_rows(results).values():
                    result.view(np.float32).fill(np.nan)

        def return_results(fields: Any, mask: Any) -> Rows:
            results = {k: np.empty(mask.shape + x.shape, x.dtype) for k, x in types.items()}
            write_results(None, results, fields, mask)
            return results

        # Only a CPU's buffers can be read in place, which saves most of the cost of a call.
        return jax.lax.platform_dependent(
            fields,
            is_needed,
            cpu=make_buffer_callback(write_results, types, vmap_method="broadcast_all"),
            default=lambda *x: jax.pure_callback(
                return_results, types, *x, vmap_method="broadcast_all"
            ),
        )

    def _get_model_fields(self, inputs: Fields) -> Fields:
        fields = randomization.get_model_fields(self.model, inputs)
        if fields.keys() & {"body_mass", "body_inertia", "dof_armature"}:
            fields["dof_M0"] = _compute_simple_inertias(self.model, fields)
        if "body_ipos" in fields:  # With these flags, C would copy one frame to the other.
            for name in ("body_sameframe", "geom_sameframe", "site_sameframe"):
                fields[name] = jnp.zeros_like(getattr(self.model, name))
        return {name: x for name, x in fields.items() if x.size}

    def _simulate(self, inputs: Rows, results: Rows, frame_count: int, mask: np.ndarray) -> None:
        if not mask.any():
            for result in results.values():
                result.fill(0)
            return
        idle = self._idle_batches[len(mask), *inputs]
        try:
            batch = idle.pop()
        except IndexError:
            batch = SimulationBatch(self.model, len(mask), "cfrc_ext" in self.derived)
        batch.simulate(inputs, results, frame_count, mask)
        idle.append(batch)


def _compute_simple_inertias(model: mujoco.MjModel, fields: Fields) -> jax.Array:
    """`dof_M0` [nv], which C reads in place of the inertia matrix for a simple body: one without
    children, whose joints are aligned with its principal axes. Other entries are not read."""
    mass, inertia, armature = (
        fields.get(name, np.float32(getattr(model, name)))
        for name in ("body_mass", "body_inertia", "dof_armature")
    )
    weights = np.zeros((model.nv, 4), np.float32)  # Of the mass and the three principal moments.
    for joint in map(model.joint, range(model.njnt)):
        rows = {
            mujoco.mjtJoint.mjJNT_FREE: np.eye(4)[[0, 0, 0, 1, 2, 3]],
            mujoco.mjtJoint.mjJNT_BALL: np.eye(4)[1:],
            mujoco.mjtJoint.mjJNT_SLIDE: np.eye(4)[:1],
            mujoco.mjtJoint.mjJNT_HINGE: np.array([[0, *joint.axis**2]]),
        }[mujoco.mjtJoint(joint.type[0])]
        weights[joint.dofadr[0] : joint.dofadr[0] + len(rows)] = rows
    return armature + (weights * jnp.column_stack([mass, inertia])[model.dof_bodyid]).sum(1)
