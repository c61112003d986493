"""Checks the fields that a `Robot` sets, so that each one is either applied or refused."""

import difflib
from collections.abc import Callable, Collection

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.robots import randomization
from jaxrl.envs.robots.engines.interface import CONSTANT_FIELDS, DERIVED_FIELDS, STATE_FIELDS
from jaxrl.envs.robots.physics import Physics
from jaxrl.ops import trees
from jaxrl.settings.errors import UserError

_DATA_FIELDS = *STATE_FIELDS, *CONSTANT_FIELDS
APPLIED_FIELDS = *_DATA_FIELDS, *randomization.MODEL_FIELDS, *randomization.SCALE_NAMES


def convert_fields(model: mujoco.MjModel, physics: Physics) -> Physics:
    """The fields that an engine applies become float32 arrays, and must have MuJoCo's shapes."""
    data = mujoco.MjData(model)
    shapes = randomization.get_scale_shapes(model)
    shapes |= {name: np.shape(getattr(data, name)) for name in _DATA_FIELDS}
    shapes |= {name: np.shape(getattr(model, name)) for name in randomization.MODEL_FIELDS}
    fields = {k: jnp.asarray(x, jnp.float32) for k, x in vars(physics).items() if k in shapes}
    for name, x in fields.items():
        if x.shape != shapes[name]:
            raise UserError(f"The start gives {name} the shape {x.shape}, not {shapes[name]}.")
    return trees.remove_weak_types(physics.replace(**fields))


def match_fields(updated: Physics, previous: Physics) -> Physics:
    """`updated` with the dtypes of `previous`, whose fields and shapes it must have."""
    if names := sorted(vars(updated).keys() ^ vars(previous).keys()):
        raise UserError(f"A robot's update adds the field {names[0]}: set it in start as well.")
    for name, value in vars(updated).items():
        expected = getattr(previous, name)
        shapes = [jax.tree.map(jnp.shape, x) for x in (value, expected)]
        if shapes[0] != shapes[1]:
            raise UserError(f"The update gives {name} the shape {shapes[0]}, not {shapes[1]}.")
        for new, old in zip(*map(jax.tree.leaves, (value, expected)), strict=True):
            new_dtype, old_dtype = jnp.result_type(new), jnp.result_type(old)
            if new_dtype != old_dtype and not np.can_cast(new_dtype, old_dtype, "same_kind"):
                raise UserError(
                    f"The update gives {name} the dtype {new_dtype}, and start gives it "
                    f"{old_dtype}, which would lose values."
                )
    return trees.cast_like(updated, previous)


def check_curriculum_names(names: Collection[str]) -> None:
    """A curriculum's fields reach only the task's functions, so MuJoCo's would have no effect."""
    if reserved := sorted(set(names) & {*APPLIED_FIELDS, *DERIVED_FIELDS}):
        raise UserError(
            f"A robot's curriculum cannot set MuJoCo's field {reserved[0]}. Return a field of "
            "your own, and apply it in start or update."
        )


def check_field_names(names: Collection[str], is_unread: Callable[[str], bool]) -> None:
    """Refuses MuJoCo's fields that no engine applies, and unread fields that resemble one."""
    known = [x for kind in (mujoco.MjData, mujoco.MjModel, mujoco.MjOption) for x in dir(kind)]
    for name in sorted(set(names) - set(APPLIED_FIELDS)):
        # A plain word, such as "contact" or "wind", may be a field that the task itself reads.
        is_qualified = "_" in name or name in DERIVED_FIELDS
        if name in known and (is_qualified or is_unread(name)):
            raise UserError(
                f"The start sets MuJoCo's field {name}, which cannot differ between episodes. "
                f"It may set {', '.join(APPLIED_FIELDS)}."
            )
        matches = [x for x in APPLIED_FIELDS if name.lower() in x.split("_")]
        matches += difflib.get_close_matches(name.lower(), [*APPLIED_FIELDS, *known], cutoff=0.75)
        if matches and is_unread(name):
            raise UserError(
                f"The start sets {name}, which is no field of MuJoCo's and which the task's "
                f"functions never read. Did you mean '{matches[0]}'?"
            )
