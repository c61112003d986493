"""Finds attributes that a model sets and that MJX's source never mentions.

A field counts unless it is listed as harmless, so one that MuJoCo adds later costs only speed.
"""

import fnmatch
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxrl.envs.robots import models

_HARMLESS_FIELDS = (
    # Names, user data, keyframes and drawing.
    *("name*", "*_pathadr", "*_user", "numeric_*", "text_*", "tuple_*", "key_*", "sensor_noise"),
    *("*_group", "*_rgba", "*_matid", "tendon_width", "light_*", "mat_*", "tex_*", "skin_*"),
    *("cam_ipd", "cam_output", "cam_projection", "site_dataid"),
    # Indices and bounds that the compiler derives from other fields.
    *("*adr", "*num", "*_colind", "*_rownnz", "*_treeid", "*_actuatorid", "*_sameframe", "*bvh*"),
    *("map*", "D_diag", "mesh_*", "oct_*", "tree_*", "body_con*", "body_margin", "body_simple"),
    *(
        "dof_M0",
        "dof_length",
        "geom_aabb",
        "pair_signature",
        "actuator_length0",
        "actuator_ctrlspec",
    ),
    # Read only when the data is made, or only with a flag or geom that is refused.
    *("eq_active0", "o_*", "ccd_*", "sdf_*", "sleep_tolerance", "noslip_tolerance"),
)
_ELEMENT_KINDS = {"jnt": "joint", "eq": "equality"} | {
    kind: kind for kind in ("body", "geom", "site", "pair", "tendon", "actuator", "sensor")
}
# One element of each kind, with the default value of every attribute.
_DEFAULT_MJCF = """
<mujoco>
  <worldbody>
    <geom name="a" size="1"/>
    <body><joint name="j"/><geom name="b" size="1"/><site/></body>
  </worldbody>
  <contact><pair geom1="a" geom2="b"/></contact>
  <equality><joint joint1="j"/></equality>
  <tendon><fixed><joint joint="j" coef="1"/></fixed></tendon>
  <actuator><motor joint="j"/></actuator>
  <sensor><jointpos joint="j"/></sensor>
</mujoco>
"""


def find_unread_fields(model: mujoco.MjModel) -> Iterator[tuple[str, list[str]]]:
    """Yields each such field's name, and the elements that set it."""
    defaults = mujoco.MjModel.from_xml_string(_DEFAULT_MJCF)
    for name in _list_unread_names(model.opt):
        if np.any(getattr(model.opt, name) != getattr(defaults.opt, name)):
            yield name, ["<option>"]
    for name in _list_unread_names(model):
        values, default = getattr(model, name), getattr(defaults, name)
        if isinstance(values, np.ndarray) and values.size:
            is_set = (values != (default[0] if len(default) else 0)).reshape(len(values), -1)
            if (indices := np.flatnonzero(is_set.any(1))).size:
                yield name, _describe_elements(model, name.partition("_")[0], indices)


def _describe_elements(model: mujoco.MjModel, prefix: str, indices: np.ndarray) -> list[str]:
    if prefix == "dof":
        prefix, indices = "jnt", np.unique(model.dof_jntid[indices])
    if prefix not in _ELEMENT_KINDS:
        return ["the model"]
    return [models.describe_element(model, _ELEMENT_KINDS[prefix], index) for index in indices]


def _list_unread_names(struct: Any) -> list[str]:
    return [
        name
        for name, member in vars(type(struct)).items()
        if isinstance(member, property)
        and not name.startswith("_")
        and name not in _read_mjx_attribute_names()
        and not any(fnmatch.fnmatchcase(name, pattern) for pattern in _HARMLESS_FIELDS)
    ]


@functools.cache
def _read_mjx_attribute_names() -> frozenset[str]:
    """Its modules `types` and `io` only declare and copy fields."""
    paths = (Path(mujoco.__file__).parent / "mjx" / "_src").glob("*.py")
    sources = (x for x in paths if x.stem not in ("types", "io") and not x.stem.endswith("_test"))
    return frozenset(re.findall(r"\.(\w+)", "".join(x.read_text("utf-8") for x in sources)))
