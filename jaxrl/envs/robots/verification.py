"""Compares an engine with C MuJoCo, on states in which contacts and limits are active."""

import collections
import copy
from collections.abc import Callable
from typing import NamedTuple

import jax
import mujoco
import numpy as np

from jaxrl.envs.callback_errors import unwrap_callback_errors
from jaxrl.envs.robots import models
from jaxrl.envs.robots.engines.interface import HISTORY_STATE, STATE_FIELDS, Engine
from jaxrl.envs.robots.engines.mujoco_batch import Rows
from jaxrl.envs.robots.engines.mujoco_c import MujocoEngine

EPISODE_COUNT = 32
_SAMPLES_PER_EPISODE = 16
_SAMPLE_SECONDS, _MAX_SAMPLE_FRAMES = 0.1, 50
# Relative errors. Half of the states may exceed the first, and a few the second: rounding decides
# in which frame a contact begins.
_TYPICAL_ERROR, _LARGE_ERROR, _MAX_OUTLIER_FRACTION = 1e-3, 3e-2, 0.01


class Reference(NamedTuple):
    """Steps that C MuJoCo took, with the model's solver settings."""

    inputs: Rows
    outputs: Rows
    # How far these are from the solver's optimum. No engine need be closer to them than that.
    solver_errors: Rows


def compute_reference(engine: Engine, initial_states: Rows) -> Reference:
    """`engine` is C MuJoCo, and `initial_states` has `EPISODE_COUNT` rows of its inputs."""
    inputs = sample_states(engine.model, initial_states)
    outputs = _compile_step(engine)(inputs)
    model = copy.copy(engine.model)
    model.opt.solver, model.opt.tolerance = mujoco.mjtSolver.mjSOL_NEWTON, 1e-12
    model.opt.iterations = model.opt.ls_iterations = 100
    converged = _compile_step(MujocoEngine(model, engine.frame_count, engine.derived))(inputs)
    errors = {name: np.abs(x - converged[name]) for name, x in outputs.items()}
    # In a simulation that is diverging, no two integrators agree.
    speeds = np.nan_to_num(np.abs(outputs["qvel"]) + errors["qvel"], nan=np.inf).max(1)
    is_stable = speeds < max(100, 3 * np.median(speeds))
    return Reference(*jax.tree.map(lambda x: x[is_stable], (inputs, outputs, errors)))


def sample_states(model: mujoco.MjModel, initial_states: Rows) -> Rows:
    """Random rollouts that ignore termination, so that the robot falls and reaches its limits.

    Half of the episodes begin with random velocities, half hold extreme controls for long, and a
    quarter apply no control.
    """
    generator = np.random.default_rng(0)
    frame_count = int(np.clip(_SAMPLE_SECONDS / model.opt.timestep, 1, _MAX_SAMPLE_FRAMES))
    advance = _compile_step(MujocoEngine(model, frame_count, ()))
    low, high = model.actuator_ctrlrange.T
    state = {name: x.copy() for name, x in initial_states.items()}
    perturbed_qvel = state["qvel"][: EPISODE_COUNT // 2]
    perturbed_qvel += generator.normal(0, _get_velocity_scales(model), perturbed_qvel.shape)
    samples = []
    for step in range(_SAMPLES_PER_EPISODE):
        if step % 8 == 0:
            extremes = np.where(generator.random(state["ctrl"].shape) < 0.5, low, high)
        controls = generator.uniform(low, high, (2, *extremes.shape)).astype(np.float32)
        controls[0, ::2] = extremes[::2]
        controls[:, 1::4] = np.clip(0, low, high)
        samples.append(state | {"ctrl": controls[1]})
        state = state | advance(state | {"ctrl": controls[0]})
    return jax.tree.map(lambda *rows: np.concatenate(rows), *samples)


def _get_velocity_scales(model: mujoco.MjModel) -> np.ndarray:
    """[nv]: enough to tumble a free body, and to carry a joint to its limits."""
    joints, kinds = model.dof_jntid, mujoco.mjtJoint
    is_slide = model.jnt_type[joints] == int(kinds.mjJNT_SLIDE)
    is_free = model.jnt_type[joints] == int(kinds.mjJNT_FREE)
    is_linear = is_slide | is_free & (np.arange(model.nv) - model.jnt_dofadr[joints] < 3)
    return np.where(is_linear, model.stat.extent / 2, 5)


def _compile_step(engine: Engine) -> Callable[[Rows], Rows]:
    step = jax.jit(jax.vmap(engine.step))
    return unwrap_callback_errors()(lambda inputs: jax.device_get(step(inputs)))


def find_mismatch(engine: Engine, reference: Reference) -> str | None:
    """Describes the entry that differs most often, if too many states differ."""
    if len(reference.inputs["qpos"]) < EPISODE_COUNT:
        return "the model diverges in C MuJoCo, so nothing can be compared; reduce its timestep"
    outputs = _compile_step(engine)(reference.inputs)
    names = [x for x in outputs if outputs[x].size and x not in ("qacc_warmstart", HISTORY_STATE)]
    for name in sorted(names, key=lambda name: name != "qvel"):  # The cause of most other errors.
        errors, solver_errors = _compute_relative_errors(name, outputs[name], reference)
        # Where C's solver stops far from its optimum, rounding can change every entry.
        limits = (
            (_TYPICAL_ERROR + 2 * solver_errors, 0.5),
            (_LARGE_ERROR + 2 * solver_errors.max(1, keepdims=True), _MAX_OUTLIER_FRACTION),
        )
        for limit, max_fraction in limits:
            is_wrong = ~(errors <= limit)
            if (fraction := is_wrong.any(1).mean()) > max_fraction:
                entry = _describe_entry(engine.model, name, int(is_wrong.sum(0).argmax()))
                contact = _describe_contact(engine.model, reference.inputs, is_wrong.any(1))
                return f"{entry} differs from C MuJoCo's in {fraction:.0%} of states{contact}"
    return None


def _compute_relative_errors(
    name: str, actual: np.ndarray, reference: Reference
) -> tuple[np.ndarray, np.ndarray]:
    """[state, entry], of `actual` and of C's solver, over each entry's mean size or change."""
    expected = reference.outputs[name].astype(float)
    scale = np.abs(expected - (reference.inputs[name] if name in STATE_FIELDS else 0)).mean(0)
    scale += 1e-2 * scale.mean() + 1e-4  # An entry that is always 0 still has rounding errors.
    errors = np.abs(actual - expected) - 1e-6 * np.abs(expected)
    shape = len(expected), -1
    return (errors / scale).reshape(shape), (reference.solver_errors[name] / scale).reshape(shape)


def _describe_entry(model: mujoco.MjModel, field_name: str, index: int) -> str:
    addresses = {
        "qpos": ("joint", model.jnt_qposadr),
        "qvel": ("joint", model.jnt_dofadr),
        "sensordata": ("sensor", model.sensor_adr),
    }
    if field_name not in addresses:
        return field_name
    kind, offsets = addresses[field_name]
    element = models.describe_element(model, kind, offsets.searchsorted(index, "right") - 1)
    return f"{field_name} of {element}"


def _describe_contact(model: mujoco.MjModel, inputs: Rows, is_wrong: np.ndarray) -> str:
    """The pair of geoms that touches in most of the wrong states, and in few of the others."""
    data = mujoco.MjData(model)
    is_touching: dict[tuple[int, ...], np.ndarray] = collections.defaultdict(
        lambda: np.zeros_like(is_wrong)
    )
    for index, qpos in enumerate(inputs["qpos"]):
        data.qpos = qpos
        with models.suppress_warnings():
            mujoco.mj_fwdPosition(model, data)
        for pair in data.contact.geom:
            is_touching[tuple(pair)][index] = True
    for pair, states in is_touching.items():
        if (states & is_wrong).sum() > (states | is_wrong).sum() / 2:
            first, second = (models.describe_element(model, "geom", geom) for geom in pair)
            return f", mostly where {first} touches {second}"
    return ""
