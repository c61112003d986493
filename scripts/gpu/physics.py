"""Control steps per second of one engine on one model, and its error from C MuJoCo.

usage: python -m gpu.physics MODEL lanes|vmap|warp BATCH,BATCH,... [CUDA_OPTIONS_AS_JSON]
"""

import dataclasses
import json
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from measure import reference, stepping
from measure.stepping import STEPS_PER_CALL

from gpu import scheduler
from jaxrl.envs import Physics, imports
from jaxrl.envs.robots import selection
from jaxrl.envs.robots.engines.jax_mjx import LanesEngine
from jaxrl.envs.robots.simulator import Simulator
from jaxrl.lanes import kernel
from jaxrl.lanes.backend import cuda

_STATE_COUNT, _CHECKED_COUNT = 2048, 256
_STATE_FIELDS = "qpos", "qvel", "qacc_warmstart"
# Playground's task, and the keyframe that the robot stands in.
_ROBOTS = {"go1": ("Go1JoystickFlatTerrain", "home"), "g1": ("G1JoystickFlatTerrain", "knees_bent")}
# MuJoCo Warp's contacts and constraint rows for each world. Smaller buffers are faster.
_WARP_BUFFERS = {
    **{"hopper": (8, 24), "halfcheetah": (12, 48), "ant": (12, 48), "humanoid": (24, 64)},
    **{"go1": (4, 40), "g1": (8, 90)},
}

Rows = dict[str, np.ndarray]  # Each of `_STATE_FIELDS`, and "ctrl", as [batch, size].
Rollout = Callable[[], np.ndarray]  # Takes `STEPS_PER_CALL` steps; returns the first one's qvel.


def load_workload(name: str) -> tuple[Simulator, Rows]:
    """The model without its sensors, and states that random actions visit in C MuJoCo."""
    if name in _ROBOTS:
        model, frames, rows = _load_robot(*_ROBOTS[name])
    else:
        task, transitions = (
            reference.make_jaxrl_task(name, "mujoco"),
            reference.collect_transitions(name, _STATE_COUNT),
        )
        model, frames = task.mj_model, task.robot.frames
        rows = {field: getattr(transitions.physics, field) for field in _STATE_FIELDS}
        rows["ctrl"] = transitions.action
    model = selection.prepare_model(model, "lanes", has_reduced_limits=True, reads_sensors=False)
    return Simulator(LanesEngine(model, frames, ())), rows


def _load_robot(task: str, keyframe_name: str) -> tuple[mujoco.MjModel, int, Rows]:
    with imports.suppress_output():
        from mujoco_playground import registry

        env = registry.load(task, config_overrides={"impl": "jax"})
    model, generator, states = env.mj_model, np.random.default_rng(0), []
    data, keyframe = mujoco.MjData(model), model.keyframe(keyframe_name)
    for step in range(_STATE_COUNT):
        if step % 100 == 0 or data.qpos[2] < keyframe.qpos[2] / 2:
            mujoco.mj_resetDataKeyframe(model, data, keyframe.id)
        data.ctrl = keyframe.qpos[7:] + generator.uniform(-0.25, 0.25, model.nu)
        states.append({x: np.float32(getattr(data, x)) for x in (*_STATE_FIELDS, "ctrl")})
        mujoco.mj_step(model, data, env.n_substeps)
    order = generator.permutation(_STATE_COUNT)
    return model, env.n_substeps, jax.tree.map(lambda *x: np.stack(x)[order], *states)


def step_in_c(simulator: Simulator, rows: Rows) -> np.ndarray:
    """qvel after one control step from each of the first `_CHECKED_COUNT` states."""
    data, velocities = mujoco.MjData(simulator.engine.model), []
    for index in range(_CHECKED_COUNT):
        for field, values in rows.items():
            setattr(data, field, values[index])
        mujoco.mj_step(simulator.engine.model, data, simulator.engine.frame_count)
        velocities.append(data.qvel.copy())
    return np.array(velocities)


def build_jax_rollout(advance: Callable[..., Physics], rows: Rows) -> Rollout:
    @jax.jit
    def run(physics: Physics, control: jax.Array) -> tuple[Physics, jax.Array]:
        def step(physics: Physics, shift: jax.Array) -> tuple[Physics, jax.Array]:
            physics = jax.vmap(advance)(physics, jnp.roll(control, shift, axis=0))
            return physics, physics.qvel[:_CHECKED_COUNT]

        return jax.lax.scan(step, physics, jnp.arange(STEPS_PER_CALL))

    inputs = jax.device_put((Physics(**{x: rows[x] for x in _STATE_FIELDS}), rows["ctrl"]))
    return lambda: np.asarray(jax.block_until_ready(run(*inputs))[1])[0]


class WarpRollout:
    """MuJoCo Warp called directly, with each control step captured as one CUDA graph."""

    def __init__(self, name: str, simulator: Simulator, rows: Rows) -> None:
        import warp
        from mujoco.mjx.third_party import mujoco_warp

        self._warp, (contact_count, row_count) = warp, _WARP_BUFFERS[name]
        self._model = mujoco_warp.put_model(simulator.engine.model)
        self._data = mujoco_warp.make_data(
            simulator.engine.model, nworld=len(rows["ctrl"]), nconmax=contact_count, njmax=row_count
        )
        self._start = {field: warp.array(rows[field]) for field in _STATE_FIELDS}
        self._controls = [warp.array(np.roll(rows["ctrl"], n, 0)) for n in range(STEPS_PER_CALL)]
        self._first_qvel = warp.zeros((_CHECKED_COUNT, simulator.engine.model.nv), dtype=float)
        mujoco_warp.step(self._model, self._data)  # Compiles, which a capture cannot.
        with warp.ScopedCapture() as self._capture:
            for _ in range(simulator.engine.frame_count):
                mujoco_warp.step(self._model, self._data)

    def __call__(self) -> np.ndarray:
        for field, values in self._start.items():
            self._warp.copy(getattr(self._data, field), values)
        for index, control in enumerate(self._controls):
            self._warp.copy(self._data.ctrl, control)
            self._warp.capture_launch(self._capture.graph)
            if index == 0:
                self._warp.copy(self._first_qvel, self._data.qvel[:_CHECKED_COUNT])
        self._warp.synchronize()
        return self._first_qvel.numpy()


def main(name: str, engine: str, batch_sizes: str, cuda_options: str = "{}") -> None:
    cuda.TARGET = dataclasses.replace(cuda.TARGET, **json.loads(cuda_options))
    simulator, rows = load_workload(name)
    expected = step_in_c(simulator, rows)
    advance = (
        jax.jit(stepping.make_unpatched_mjx_step(simulator))
        if engine == "vmap"
        else simulator.advance
    )
    rollouts = {}
    for size in map(int, batch_sizes.split(",")):
        batch = {field: x[np.arange(size) % _STATE_COUNT] for field, x in rows.items()}
        rollouts[size] = (
            WarpRollout(name, simulator, batch)
            if engine == "warp"
            else build_jax_rollout(advance, batch)
        )
        errors = np.abs(rollouts[size]() - expected).max(1)
    if kernel.fallbacks:
        sys.exit(f"{name} has no kernel.")
    scheduler.wait_for_exclusive_use()
    scheduler.report_result(
        steps_per_second={
            size: round(size * STEPS_PER_CALL / stepping.measure_median_seconds(rollout, 0.2))
            for size, rollout in rollouts.items()
        },
        median_qvel_error=float(f"{np.median(errors):.1e}"),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
