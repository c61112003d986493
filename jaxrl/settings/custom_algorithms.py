"""The settings class of a custom algorithm: derived from its code, or inferred from a
stored run."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any, Literal

from jaxrl.settings.algorithms import CONFIG_TYPES
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import inherit_setting, setting
from jaxrl.settings.learner import LearnerConfig


def derive_config_type(base: Any, name: str) -> type[LearnerConfig]:
    """Returns a subclass of `base` whose `name` setting is fixed to `name`."""
    if not (isinstance(base, type) and issubclass(base, CONFIG_TYPES)):
        raise UserError(
            f"The config_type of {name} must be a subclass of a built-in algorithm's Config, such "
            f"as ppo.Config; got {base!r}."
        )
    if "__dataclass_fields__" not in vars(base):
        raise UserError(f"{base.__name__} needs @dataclass(frozen=True, kw_only=True).")
    # `from __future__ import annotations` leaves the types as strings.
    unresolved = [field.name for field in dataclasses.fields(base) if isinstance(field.type, str)]
    hints = typing.get_type_hints(base) if unresolved else {}
    fields = [
        (key, hints[key], inherit_setting(base, key, getattr(base, key))) for key in unresolved
    ]
    fields.append(("name", Literal[name], inherit_setting(base, "name", name)))
    return _make_dataclass(base.__name__, fields, base)


def get_base_type(config_type: type[LearnerConfig]) -> type[LearnerConfig]:
    """Returns the built-in settings class that `config_type` extends."""
    return next(base for base in config_type.__mro__ if base in CONFIG_TYPES)


def get_declared_names(config_type: type[LearnerConfig]) -> set[str]:
    """Returns the settings that the custom classes add or redeclare."""
    inherited_fields = dataclasses.fields(get_base_type(config_type))
    return {x.name for x in dataclasses.fields(config_type) if x not in inherited_fields}


def infer_config_type(values: Mapping[str, Any], *bases: type) -> Any:
    """Returns a class with the fields of `values`, so that a run can be read without an import."""
    fields = [
        (key, group := infer_config_type(value), group())
        if isinstance(value, Mapping)
        else (key, _infer_type(value), setting(None, ""))
        for key, value in values.items()
        if isinstance(key, str) and key.isidentifier()
    ]
    return _make_dataclass("StoredConfig", fields, *bases)


def _infer_type(value: Any) -> Any:
    if isinstance(value, list):
        entry_type = _infer_type(value[0]) if value else object
        return tuple[entry_type, ...]  # type: ignore[valid-type]
    return float if isinstance(value, float) else object


def _make_dataclass(name: str, fields: list[Any], *bases: type) -> Any:
    return dataclasses.make_dataclass(name, fields, bases=bases, frozen=True, kw_only=True)
