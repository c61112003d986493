"""The state that a `Robot`'s functions read, with access by name as in MuJoCo's bindings."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

import jax

from jaxrl.settings.errors import make_unknown_name_error

if TYPE_CHECKING:
    import mujoco

_BODY_FIELDS = "xpos", "xquat", "xmat", "xipos", "subtree_com", "cvel", "cinert", "cfrc_ext"
_DOF_FIELDS = "qvel", "qacc", "qfrc_actuator", "qfrc_constraint"


@jax.tree_util.register_pytree_with_keys_class
class Physics(SimpleNamespace):
    """Arrays with the names and shapes that they have in `mujoco.MjData`, and a task's own.

    As with `MjData`, `physics.body("trunk").xpos` is that body's row of `physics.xpos`.
    """

    __slots__ = ("_model",)  # A slot is not one of the fields, which `vars` lists.

    def __init__(self, model: "mujoco.MjModel | None" = None, /, **fields: Any) -> None:
        super().__init__(**fields)
        self._model = model

    def replace(self, **fields: Any) -> Self:
        """A copy in which these fields are changed or added."""
        return type(self)(self._model, **vars(self) | fields)

    def body(self, name: str) -> "Element":
        """Has xpos, xquat, xmat, xipos, subtree_com, cvel, cinert and cfrc_ext."""
        index = self._find_element("body", name).id
        return Element(self, {field: (field, index) for field in _BODY_FIELDS})

    def geom(self, name: str) -> "Element":
        """Has xpos [3] and xmat [9]."""
        index = self._find_element("geom", name).id
        return Element(self, {field: (f"geom_{field}", index) for field in ("xpos", "xmat")})

    def site(self, name: str) -> "Element":
        """Has xpos [3] and xmat [9]."""
        index = self._find_element("site", name).id
        return Element(self, {field: (f"site_{field}", index) for field in ("xpos", "xmat")})

    def joint(self, name: str) -> "Element":
        """Has qpos, qvel, qacc, qfrc_actuator and qfrc_constraint, each a vector."""
        joint = self._find_element("joint", name)
        positions = slice(joint.qposadr[0], joint.qposadr[0] + len(joint.qpos0))
        dofs = slice(joint.dofadr[0], joint.dofadr[0] + len(joint.damping))
        sources = {field: (field, dofs) for field in _DOF_FIELDS}
        return Element(self, {"qpos": ("qpos", positions), **sources})

    def sensor(self, name: str) -> "Element":
        """Has data, a vector."""
        sensor = self._find_element("sensor", name)
        entries = slice(sensor.adr[0], sensor.adr[0] + sensor.dim[0])
        return Element(self, {"data": ("sensordata", entries)})

    def _find_element(self, kind: str, name: str) -> Any:
        """The model's view of the element. Only a `Robot`'s functions get a `Physics` with one."""
        if self._model is None:
            raise TypeError(f"Physics.{kind} requires a model: use Physics(model, **fields).")
        get_view = getattr(self._model, kind)
        count = getattr(self._model, "njnt" if kind == "joint" else f"n{kind}")
        names = [get_view(index).name for index in range(count)]
        if not name or name not in names:
            raise make_unknown_name_error(kind, name, filter(None, names))
        return get_view(name)

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[Any, tuple[str, ...]]]:
        names = tuple(sorted(vars(self)))
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in names]
        return leaves, (self._model, names)

    @classmethod
    def tree_unflatten(cls, structure: tuple[Any, tuple[str, ...]], arrays: Any) -> Self:
        model, names = structure
        return cls(model, **dict(zip(names, arrays, strict=True)))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._model,), vars(self)


class Element:
    """One named element. A field of the physics is read, and so computed, only on access."""

    def __init__(self, physics: Physics, sources: Mapping[str, tuple[str, int | slice]]) -> None:
        self._physics, self._sources = physics, sources

    def __getattr__(self, name: str) -> jax.Array:
        if name not in vars(self).get("_sources", ()):
            known = ", ".join(vars(self).get("_sources", ()))
            raise AttributeError(f"This element has no field '{name}'. It has {known}.")
        field, index = self._sources[name]
        return getattr(self._physics, field)[index]
