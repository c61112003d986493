"""Selects the fastest engine that simulates a task as C MuJoCo does."""

import copy
import functools
import hashlib
import importlib.util
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import mujoco

from jaxrl.envs.robots import cache_key, compatibility, verification
from jaxrl.envs.robots.engines.interface import Engine
from jaxrl.envs.robots.engines.jax_mjx import LanesEngine, VmapEngine
from jaxrl.envs.robots.engines.mujoco_batch import Rows
from jaxrl.envs.robots.engines.mujoco_c import MujocoEngine
from jaxrl.envs.robots.robot import Physics
from jaxrl.envs.robots.simulator import get_inputs
from jaxrl.lanes import cache
from jaxrl.settings.errors import RunError, UserError, make_missing_extra_error

_log = logging.getLogger(__name__)
# In order of speed. `mujoco` follows them.
_ENGINES = {"cpu": ("lanes",), "gpu": ("lanes", "warp", "vmap"), "tpu": ("vmap",)}
# Past these, a kernel takes minutes to build on a CPU, or over 60 s to assemble for a GPU.
_MAX_OPERATION_COUNTS = {"cpu": 700_000, "gpu": 75_000}
# MuJoCo's defaults (100 and 50 iterations, tolerance 1e-8) are made for float64.
_REDUCED_ITERATIONS, _REDUCED_TOLERANCE = 8, 1e-4


class Selection(NamedTuple):
    engine_name: str
    has_reduced_limits: bool
    rejections: dict[str, str]  # Why each faster engine was rejected.


@dataclass(frozen=True)
class EngineRequirements:
    """A task's requirements on a physics engine, and the reference results to check one against."""

    model: mujoco.MjModel
    frame_count: int  # Physics steps for each control step (frame skip).
    derived: Sequence[str]  # The fields of `mjData`, beyond the state, that the task reads.
    sample_start: Callable[[jax.Array], Physics]
    is_built_in: bool = False  # If so, the test suite replaces the run-time check on a CPU.
    is_defined_on_mjx: bool = False  # If so, MJX is right for it even where C MuJoCo differs.

    def make_engine(self, name: str, has_reduced_limits: bool = False) -> Engine:
        model = prepare_model(self.model, name, has_reduced_limits, "sensordata" in self.derived)
        return _get_engine_class(name)(model, self.frame_count, self.derived)

    @functools.cached_property
    def initial_states(self) -> Rows:
        engine = self.make_engine("mujoco")

        def sample_inputs(key: jax.Array) -> dict[str, jax.Array]:
            return get_inputs(engine, self.sample_start(key)) | engine.get_extra_state()

        keys = jax.random.split(jax.random.key(0), verification.EPISODE_COUNT)
        return jax.device_get(jax.jit(jax.vmap(sample_inputs))(keys))

    @functools.cached_property
    def reference(self) -> verification.Reference:
        try:
            return verification.compute_reference(self.make_engine("mujoco"), self.initial_states)
        except RunError as error:
            raise UserError(str(error)) from None


def select_engine(requirements: EngineRequirements, requested: str) -> Engine:
    """`requested` is a value of `env.engine`. One that is wrong for the model is an error."""
    if requested == "mujoco":
        return requirements.make_engine("mujoco")
    platform = jax.default_backend()
    names = _ENGINES.get(platform, ("vmap",)) if requested == "auto" else (requested,)
    if requirements.is_built_in and platform == "cpu" and names[0] != "warp":
        return requirements.make_engine(names[0], has_reduced_limits=True)
    auto_platform = platform if requested == "auto" else None
    with jax.core.eval_context():  # The caller may be tracing.
        selection = _load_or_check(requirements, names, auto_platform)
        if selection.rejections and _accepts_mjx(requirements, names[0], auto_platform):
            _log.info("The physics engine is %s. It runs MJX, as the task itself does.", names[0])
            return requirements.make_engine(names[0])
    reasons = " ".join(f"Not {name}: {reason}." for name, reason in selection.rejections.items())
    if requested == "auto" and reasons:
        _log.warning("The physics engine is %s. %s", selection.engine_name, reasons)
    elif reasons:
        raise UserError(
            f"env.engine={requested} is wrong for this model: {selection.rejections[requested]}. "
            "env.engine=auto selects one that is right."
        )
    else:
        _log.info("The physics engine is %s, which agrees with C MuJoCo.", selection.engine_name)
    return requirements.make_engine(selection.engine_name, selection.has_reduced_limits)


def _accepts_mjx(requirements: EngineRequirements, name: str, auto_platform: str | None) -> bool:
    """Whether the engine `name` may differ from C MuJoCo. On a GPU, `auto` has other engines."""
    if not requirements.is_defined_on_mjx or name == "warp" or auto_platform == "gpu":
        return False
    return _find_size_excess(requirements, name, auto_platform) is None


def prepare_model(
    model: mujoco.MjModel, engine_name: str, has_reduced_limits: bool, reads_sensors: bool
) -> mujoco.MjModel:
    """A copy, without the work that changes no field which the task reads."""
    model = copy.copy(model)
    options, flags, enable_flags = model.opt, mujoco.mjtDisableBit, mujoco.mjtEnableBit
    options.enableflags &= ~int(enable_flags.mjENBL_ENERGY | enable_flags.mjENBL_FWDINV)
    if not reads_sensors:
        options.disableflags |= int(flags.mjDSBL_SENSOR)
    if engine_name != "mujoco":
        # All solvers have the same optimum. MJX lacks PGS, and CG needs many more iterations.
        options.solver = mujoco.mjtSolver.mjSOL_NEWTON
        # MJX rejects the types of sensors and geom pairs that it lacks, even if they are disabled.
        if not reads_sensors:
            model.sensor_type = int(mujoco.mjtSensor.mjSENS_CLOCK)
        if options.disableflags & int(flags.mjDSBL_CONTACT | flags.mjDSBL_CONSTRAINT):
            model.geom_contype = model.geom_conaffinity = 0
    if has_reduced_limits:
        options.iterations = min(options.iterations, _REDUCED_ITERATIONS)
        options.ls_iterations = min(options.ls_iterations, _REDUCED_ITERATIONS)
        options.tolerance = max(options.tolerance, _REDUCED_TOLERANCE)
    return model


def _get_engine_class(name: str) -> type[Engine]:
    if name != "warp":
        return {"lanes": LanesEngine, "vmap": VmapEngine, "mujoco": MujocoEngine}[name]
    if not importlib.util.find_spec("warp"):
        raise make_missing_extra_error("warp", "env.engine=warp")
    from jaxrl.envs.robots.engines.warp_mjx import WarpEngine

    return WarpEngine


def _load_or_check(
    requirements: EngineRequirements, names: Sequence[str], auto_platform: str | None
) -> Selection:
    """`_check_engines`, with its result cached on disk."""
    initial_states = [
        (name, hashlib.sha256(x.tobytes()).digest())
        for name, x in requirements.initial_states.items()
    ]
    key = repr((
        *(cache_key.hash_physics(requirements.model), cache_key.describe_jax_options()),
        *(requirements.frame_count, requirements.derived, initial_states, names, auto_platform),
        *(jax.local_devices()[0].device_kind, cache_key.get_version("warp-lang")),
    ))  # fmt: skip
    if stored := cache.load("checks", key):
        return Selection(*json.loads(stored))
    selection = _check_engines(requirements, names, auto_platform)
    cache.store("checks", key, json.dumps(selection).encode())
    return selection


def _check_engines(
    requirements: EngineRequirements, names: Sequence[str], auto_platform: str | None
) -> Selection:
    """Selects the first engine in `names` that passes its checks, or else C MuJoCo."""
    rejections: dict[str, str] = {}
    for name in names:
        reason, has_reduced_limits = _check_engine(requirements, name, auto_platform)
        if reason is None:
            return Selection(name, has_reduced_limits, rejections)
        if reason not in rejections.values():  # The MJX engines often fail for the same reason.
            rejections[name] = reason
    return Selection("mujoco", False, rejections)


def _check_engine(
    requirements: EngineRequirements, name: str, auto_platform: str | None
) -> tuple[str | None, bool]:
    """Returns the reason to reject the engine or None, and whether reduced limits suffice."""
    if reason := _find_static_rejection(requirements, name, auto_platform):
        return reason, False
    if _tolerates_reduced_limits(requirements) and not _find_mismatch(requirements, name, True):
        return None, True
    return _find_mismatch(requirements, name, False), False


def _find_static_rejection(
    requirements: EngineRequirements, name: str, auto_platform: str | None
) -> str | None:
    """A reason to reject an engine without compiling it, or None.

    `auto_platform` is the platform if `env.engine=auto`, and None if the user named the engine.
    Only an automatic selection rejects an oversized kernel or a missing package.
    """
    if name == "warp":
        is_missing = auto_platform and not importlib.util.find_spec("warp")
        return "it is not installed; pip install 'jaxrl[warp]'" if is_missing else None
    reason = compatibility.find_unsupported_feature(requirements.make_engine(name).model)
    return reason or _find_size_excess(requirements, name, auto_platform)


def _find_size_excess(
    requirements: EngineRequirements, name: str, auto_platform: str | None
) -> str | None:
    if name == "lanes" and auto_platform:
        count = compatibility.estimate_operation_count(requirements.make_engine(name).model)
        if count > (limit := _MAX_OPERATION_COUNTS[auto_platform]):
            return (
                f"the kernel would have about {count:,} operations, and the limit is {limit:,}; "
                "let fewer geoms collide, with contype and conaffinity"
            )
    return None


def _tolerates_reduced_limits(requirements: EngineRequirements) -> bool:
    """Whether C MuJoCo matches its reference with reduced solver limits. It compiles no kernel."""
    model = requirements.make_engine("vmap", has_reduced_limits=True).model
    engine = MujocoEngine(model, requirements.frame_count, requirements.derived)
    return verification.find_mismatch(engine, requirements.reference) is None


def _find_mismatch(
    requirements: EngineRequirements, name: str, has_reduced_limits: bool
) -> str | None:
    reference = requirements.reference
    try:
        engine = requirements.make_engine(name, has_reduced_limits)
        mismatch = verification.find_mismatch(engine, reference)
    except UserError:
        raise
    except Exception as error:  # MJX fails in many ways on a model that it does not support.
        cause = str(error).partition("\n")[0].rstrip(".")
        mismatch = f"it fails with {type(error).__name__} ({cause})"
    if mismatch and name != "warp":
        return "; ".join([mismatch, *compatibility.suggest_edits(requirements.model)])
    return mismatch
