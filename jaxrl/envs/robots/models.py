"""Loads a MuJoCo model, and describes it."""

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import mujoco

from jaxrl.envs.spaces import Box
from jaxrl.settings.errors import UserError, make_unknown_name_error

_handler_lock = threading.Lock()
_previous_handlers: list[Any] = []  # One for each open `suppress_warnings`, in any thread.


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """MuJoCo would print its warnings, and write them to a MUJOCO_LOG.TXT."""
    with _handler_lock:
        _previous_handlers.append(mujoco.get_mju_user_warning())
        mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        with _handler_lock:
            mujoco.set_mju_user_warning(_previous_handlers.pop())


def load_model(source: Any, contact_geoms: Sequence[str] = ()) -> mujoco.MjModel:
    """A model that shares nothing with `source`: a path, an `MjSpec` or an `MjModel`.

    Its last sensors count the contacts of each of `contact_geoms`.
    """
    if isinstance(contact_geoms, str):
        raise UserError(f"A robot's contacts must be a list of geom names; got {contact_geoms!r}.")
    if isinstance(source, mujoco.MjModel):
        if contact_geoms:
            raise UserError("A robot's contacts add sensors, which requires a path or an MjSpec.")
        return copy.copy(source)
    path = None
    if isinstance(source, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(source))
        if not os.path.isfile(path):
            raise UserError(f"There is no model file {path}.")
    elif not isinstance(source, mujoco.MjSpec):
        raise UserError(
            f"Robot's model must be a path, an MjSpec or an MjModel; got {type(source).__name__}."
        )
    try:
        with suppress_warnings():
            if path and not contact_geoms:
                return mujoco.MjModel.from_xml_path(path)
            spec = mujoco.MjSpec.from_file(path) if path else source.copy()
            for name in contact_geoms:
                _add_contact_sensor(spec, name)
            return spec.compile()
    except UserError:
        raise
    except ValueError as error:
        cause = " ".join(str(error).split())
        raise UserError(f"MuJoCo cannot read {path or 'the MjSpec'}: {cause}") from None


def _add_contact_sensor(spec: mujoco.MjSpec, geom_name: str) -> None:
    if geom_name not in (names := [geom.name for geom in spec.geoms if geom.name]):
        raise make_unknown_name_error("geom", geom_name, names)
    spec.add_sensor(
        type=mujoco.mjtSensor.mjSENS_CONTACT,
        objtype=mujoco.mjtObj.mjOBJ_GEOM,
        objname=geom_name,
        intprm=[1 << int(mujoco.mjtConDataField.mjCONDATA_FOUND), 0, 1],  # data, reduce and num.
    )


def get_control_space(model: mujoco.MjModel) -> Box:
    """Each control's `ctrlrange`, whether or not MuJoCo clamps it."""
    for index, (low, high) in enumerate(model.actuator_ctrlrange):
        if low >= high:
            actuator = model.actuator_ctrladr.searchsorted(index, "right") - 1
            name = describe_element(model, "actuator", actuator)
            raise UserError(f"The {name} needs a ctrlrange, to bound its actions.")
    return Box(*model.actuator_ctrlrange.T)


def add_clock_input(model: mujoco.MjModel, derived: Iterable[str]) -> list[str]:
    """`derived`, sorted, with "time" if it has the `sensordata` of a model with a clock sensor."""
    names = set(derived)
    if "sensordata" in names and int(mujoco.mjtSensor.mjSENS_CLOCK) in model.sensor_type:
        names.add("time")
    return sorted(names)


def describe_element(model: mujoco.MjModel, kind: str, index: Any) -> str:
    """Such as "geom floor", or "geom 3 of body thigh" for one without a name."""
    name = mujoco.mj_id2name(model, mujoco.mju_str2Type(kind), index)
    if not name and kind in ("geom", "joint"):
        body = (model.geom_bodyid if kind == "geom" else model.jnt_bodyid)[index]
        return f"{kind} {index} of {describe_element(model, 'body', body)}"
    return f"{kind} {name or index}"
