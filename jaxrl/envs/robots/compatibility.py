"""Static checks of whether MJX supports a model."""

import collections
import functools
from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from jaxrl.envs.robots import models, unread_fields

# For these, MJX with `mjx_patches` finds the contacts that C finds.
EXACT_GEOM_PAIRS = {
    *(("plane", x) for x in ("sphere", "capsule", "ellipsoid", "cylinder", "box")),
    *(("sphere", x) for x in ("sphere", "capsule", "box")),
    ("capsule", "capsule"),
}
_MAX_LISTED_ELEMENTS = 3
_MAX_MASS_RATIO = 1e4


def find_unsupported_feature(model: mujoco.MjModel) -> str | None:
    """Describes a feature that MJX lacks or computes wrongly, and how to avoid it."""
    from jaxrl.envs.robots import mjx_patches

    if unread_field := next(iter(unread_fields.find_unread_fields(model)), None):
        name, elements = unread_field
        element_names = _format_names(elements)
        return f"MJX ignores {name}, which is set on {element_names}; leave it at its default"
    is_vector = (model.actuator_ctrlnum != 1) | (model.actuator_outnum != 1)
    if is_vector.any():
        actuators = _describe_elements(model, "actuator", is_vector)
        return f"MJX gives {actuators} one control and one force; use scalar actuators"
    geom_types = [_get_enum_name(mujoco.mjtGeom, x) for x in model.geom_type]
    if (is_ray := model.sensor_type == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)).any():
        if (is_missed := np.isin(geom_types, ("cylinder", "hfield", "sdf"))).any():
            missed = _describe_elements(model, "geom", is_missed)
            return f"MJX's rangefinders see through {missed}; use capsules or boxes instead"
        if not model.nmat:
            return (
                f"MJX's {_describe_elements(model, 'sensor', is_ray)} needs a <material>; add one"
            )
    inexact_pairs = collections.defaultdict(list)
    for *geoms, _ in mjx_patches.list_geom_pairs(model):
        types = tuple(geom_types[x] for x in geoms)
        if types not in EXACT_GEOM_PAIRS:
            inexact_pairs[types].append(geoms)
    if inexact_pairs:
        return _describe_inexact_pairs(model, inexact_pairs)
    try:
        mjx_patches.put_model_and_data(model, {})
    except NotImplementedError as error:
        return f"MJX lacks a feature ({str(error).rstrip('.')}); remove it from the model"
    return None


def suggest_edits(model: mujoco.MjModel) -> Iterator[str]:
    """Edits that remove the model's features which MJX gets wrong under some conditions."""
    describe = functools.partial(_describe_elements, model)
    options = model.opt
    is_free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
    is_free &= ~np.isin(model.jnt_bodyid, model.body_parentid)
    if options.integrator == mujoco.mjtIntegrator.mjINT_IMPLICITFAST and is_free.any():
        joints = describe("joint", is_free)
        yield f'MJX\'s implicitfast lacks the gyroscopic term of {joints}: use integrator="Euler"'
    types = mujoco.mjtEq.mjEQ_CONNECT, mujoco.mjtEq.mjEQ_WELD
    if (is_spatial := np.isin(model.eq_type, list(map(int, types)))).any():
        yield f"MJX omits a velocity term of {describe('equality', is_spatial)}: use a joint"
    masses = np.where(model.body_dofnum > 0, model.body_subtreemass, np.nan)
    if (is_light := masses < np.nanmax(masses) / _MAX_MASS_RATIO).any():
        yield f"float32 resolves {describe('body', is_light)} poorly beside heavy ones: add mass"
    if options.cone == mujoco.mjtCone.mjCONE_ELLIPTIC:
        yield 'MJX\'s elliptic cone is less accurate, and needs a contact: use cone="pyramidal"'


def estimate_operation_count(model: mujoco.MjModel) -> int:
    """The lanes kernel's size, by an empirical fit. Actual counts were up to 1.6 times this."""
    from jaxrl.envs.robots import mjx_patches

    return model.nv * (33 * mjx_patches.count_constraint_rows(model) + model.nv**2 + 200)


def _describe_inexact_pairs(
    model: mujoco.MjModel, pairs: dict[tuple[str, ...], list[list[int]]]
) -> str:
    geoms = sorted(
        {
            geom
            for types, group in pairs.items()
            for pair in group
            for geom, kind in zip(pair, types, strict=True)
            if kind not in ("plane", "sphere", "capsule")
        }
    )
    types = _format_names(["-".join(x) for x in sorted(pairs)])
    names = _format_names([models.describe_element(model, "geom", x) for x in geoms])
    return (
        f"MJX's {types} contacts differ from MuJoCo's; replace {names} with capsules or spheres, "
        "or set contype and conaffinity so that these pairs cannot collide"
    )


def _describe_elements(model: mujoco.MjModel, kind: str, is_selected: np.ndarray) -> str:
    return _format_names(
        [models.describe_element(model, kind, x) for x in np.flatnonzero(is_selected)]
    )


def _get_enum_name(enum: type, value: int) -> str:
    return enum(value).name.partition("_")[2].lower()


def _format_names(names: Sequence[str]) -> str:
    listed = ", ".join(names[:_MAX_LISTED_ELEMENTS])
    omitted_count = len(names) - _MAX_LISTED_ELEMENTS
    return f"{listed} and {omitted_count} more" if omitted_count > 0 else listed
