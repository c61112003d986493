"""Declares settings with their help text and bounds, and builds them from untyped values."""

import dataclasses
import numbers
import reprlib
import types
from collections.abc import Iterator, Mapping
from typing import Any, Literal, TypedDict, Union, Unpack, get_args, get_origin

from jaxrl.settings.errors import UserError, make_unknown_name_error

INT32_MAX = 2**31 - 1
_MAX_ENTRIES, _LARGEST_FLOAT32 = 64, 3.4e38
_TRACED_TYPES = float, float | None
_VARIANT_DEFAULTS: dict[tuple[type, str | None], Mapping[str, Any]] = {}
_VARIANT_GROUP_TYPES: set[type] = set()


class Validated(type):
    """The metaclass of settings classes, and the only code that wraps their constructors.

    The constructor validates its arguments as `build` does, and then fills the omitted ones from
    the defaults that `register_variant` gave for its `name`. `__post_init__` runs afterwards.
    """

    def __call__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        fields = {field.name: field for field in dataclasses.fields(cls)}
        positional = [field for field in fields.values() if not field.kw_only]
        args = (*map(_check_argument, positional, args), *args[len(positional) :])
        kwargs |= {k: _check_argument(fields[k], x) for k, x in kwargs.items() if k in fields}
        argument_names = (*(field.name for field in positional[: len(args)]), *kwargs)

        variant = kwargs.get("name", getattr(cls, "name", None))
        for key, default in _VARIANT_DEFAULTS.get((cls, variant), {}).items():
            if isinstance(default, Mapping):
                kwargs[key] = _fill_group(kwargs.get(key, fields[key].default), default)
            else:
                kwargs.setdefault(key, default)

        instance = super().__call__(*args, **kwargs)
        if issubclass(cls, tuple(_VARIANT_GROUP_TYPES)):
            # `_fill_group` must tell an omitted argument from one that equals its default.
            object.__setattr__(instance, "_argument_names", argument_names)
        return instance


def register_variant(schema: type, name: str, defaults: Mapping[str, Any]) -> None:
    """Makes `schema(name=name)` take each omitted argument from the nested `defaults`.

    That includes the arguments omitted from a group, as in `critic=CriticConfig((32, 32))`.
    """
    _VARIANT_DEFAULTS[schema, name] = defaults
    for key, default in defaults.items():
        if isinstance(default, Mapping):
            _VARIANT_GROUP_TYPES.add(type(getattr(schema, key)))


def _fill_group(settings: Any, defaults: Mapping[str, Any]) -> Any:
    omitted = defaults.keys() - getattr(settings, "_argument_names", ())
    if not omitted:
        return settings
    return dataclasses.replace(settings, **{key: defaults[key] for key in omitted})


class Traits(TypedDict, total=False):
    """A setting's metadata. An undeclared trait is inherited from the setting's group. It defaults
    to True for `affects_program` and `affects_learning`, and to False for the rest."""

    affects_program: bool  # It is a constant of a compiled program, and so in the cache's key.
    affects_learning: bool  # Runs that differ in it are different experiments, not seeds of one.
    affects_weights: bool  # Stored weights are invalid once it changes, so init_from checks it.
    resumable: bool  # It may change when a run resumes.
    scales_on_accelerator: bool  # All are scaled by one factor, which keeps the update count.
    is_layer_width: bool  # It enters the estimate of a run's memory.
    is_scale_range: bool  # The bounds of a factor for domain randomisation.
    is_learning_rate: bool  # An optimiser with a constant rate would ignore it.
    is_optimizer_option: bool  # A custom optimiser would ignore it.
    # These two apply to built-in settings, whose overrides then bypass Hydra's grammar.
    is_verbatim: bool  # Its override is one string, such as a path, and may contain commas.
    is_name: bool  # Its override is a name, such as <module>:<name>; commas make a sweep.


def setting(
    default: Any,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    **traits: Unpack[Traits],
) -> Any:
    """Declares a setting as a dataclass field. `low` and `high` are inclusive bounds."""
    if unknown_traits := traits.keys() - Traits.__annotations__.keys():
        raise make_unknown_name_error(
            "argument of setting", min(unknown_traits), Traits.__annotations__
        )
    metadata = {"help": help, "low": low, "high": high, **traits}
    return dataclasses.field(default=default, metadata=metadata)


def group(default: Any, options: tuple[type, ...] = (), **traits: Unpack[Traits]) -> Any:
    """A field that is a dataclass of settings, which inherit `traits`.

    With `options`, or a union for its annotation, the group's `name` selects among those classes.
    """
    return dataclasses.field(default=default, metadata={"options": options, **traits})


def find_keys(settings: Any, trait: str, inherited_value: bool | None = None) -> Iterator[str]:
    """The dotted names of the settings that have `trait`, one of `Traits`."""
    if inherited_value is None:
        inherited_value = trait in ("affects_program", "affects_learning")
    for field in dataclasses.fields(settings):
        has_trait = field.metadata.get(trait, inherited_value)
        if dataclasses.is_dataclass(value := getattr(settings, field.name)):
            yield from (f"{field.name}.{key}" for key in find_keys(value, trait, has_trait))
        elif has_trait:
            yield field.name


def select_values(settings: Any, trait: str) -> dict[str, Any]:
    """The settings that have `trait`, by dotted name, with hashable values."""
    keys = set(find_keys(settings, trait))
    return {key: value for key, _, value in walk(settings) if key in keys}


def inherit_setting(owner: type, name: str, default: Any) -> Any:
    """Redeclares the setting `name` of `owner` with another default."""
    (field,) = (field for field in dataclasses.fields(owner) if field.name == name)
    return dataclasses.field(default=default, metadata=field.metadata)


def build[T](schema: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Builds the dataclass `schema` from nested `values`, or raises `UserError` for an
    invalid one."""
    fields = {field.name: field for field in dataclasses.fields(schema)}  # type: ignore[arg-type]
    built: dict[str, Any] = {}
    for name, value in values.items():
        if name not in fields:
            raise _make_unknown_setting_error(schema, prefix, str(name), value)
        field = fields[name]
        if not dataclasses.is_dataclass(field.default):
            built[name] = _validate_value(prefix + name, field, value)
        elif dataclasses.is_dataclass(value):
            built[name] = value
        elif isinstance(value, Mapping):
            built[name] = build(_select_group_type(field, value), value, f"{prefix}{name}.")
        else:
            options = ", ".join(f"{prefix}{name}.{key}" for key, _, _ in walk(field.default))
            raise UserError(f"{prefix}{name} is a group of settings. Set one of: {options}.")
    return schema(**built)


def merge_dotted_values(tree: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of the nested `tree`, with `values` at their dotted keys."""
    changed = dict(tree)
    for key, value in values.items():
        name, _, rest = key.partition(".")
        group = changed[name] if isinstance(changed.get(name), Mapping) else {}
        changed[name] = merge_dotted_values(group, {rest: value}) if rest else value
    return changed


def list_traced_fields(schema: type) -> list[str]:
    """Returns the float fields. They determine no shape, so programs take them as arguments."""
    return [x.name for x in dataclasses.fields(schema) if x.type in _TRACED_TYPES]


def walk(settings: Any) -> Iterator[tuple[str, dataclasses.Field[Any], Any]]:
    """Yields the dotted key, the field and the hashable value of every setting."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            yield from ((f"{field.name}.{name}", *rest) for name, *rest in walk(value))  # type: ignore[misc]
        elif isinstance(value, dict):
            yield field.name, field, tuple(f"{key}={entry!r}" for key, entry in value.items())
        else:
            yield field.name, field, value


def describe_type(annotation: Any) -> str:
    """Describes a type for an error message."""
    if get_origin(annotation) is Literal:
        return " or ".join(get_args(annotation))
    if get_origin(annotation) is dict:
        return "a mapping from names to numbers, text, booleans or lists"
    if get_origin(annotation) is tuple:
        if get_origin(get_args(annotation)[0]) is tuple:
            return "a list of lists of integers"
        if get_args(annotation)[0] is str:
            return "a list of names, such as [a,b]"
        if get_origin(get_args(annotation)[0]) is Literal:
            return f"a list of {describe_type(get_args(annotation)[0])}, in brackets"
        if get_args(annotation)[0] is float:
            return "a list of numbers, such as [0.8,1.2]"
        return "a list of integers, such as [64,64]"
    if get_origin(annotation) in (Union, types.UnionType):
        return " or ".join(map(describe_type, get_args(annotation)))
    descriptions = {int: "an integer", float: "a number", bool: "true or false", str: "text"}
    return descriptions.get(annotation, "null")


def _select_group_type(field: dataclasses.Field[Any], values: Mapping[str, Any]) -> type:
    """Returns a group's class. If it has several options, `values["name"]` selects one."""
    options = field.metadata.get("options") or get_args(field.type)
    if not options or "name" not in values:
        return type(field.default)
    name = str(values["name"])
    schemas: dict[str, type] = {}
    for schema in options:
        names = next(x.type for x in dataclasses.fields(schema) if x.name == "name")
        if names is str and ":" in name:  # An import path.
            return schema
        schemas |= dict.fromkeys(get_args(names), schema)
    if name not in schemas:
        raise make_unknown_name_error(field.name, name, schemas)
    return schemas[name]


def _make_unknown_setting_error(schema: type, prefix: str, name: str, value: Any) -> UserError:
    while isinstance(value, Mapping) and value and name.count(".") < 4:
        key, value = next(iter(value.items()))
        name += f".{key}"
    known = [prefix + key for key, _, _ in walk(schema())]
    misplaced = [key for key in known if key.endswith(f".{name}")]
    if misplaced:
        return UserError(f"Unknown setting '{prefix}{name}'. Did you mean '{misplaced[0]}'?")
    return make_unknown_name_error("setting", f"{prefix}{name}", known)


def _check_argument(field: dataclasses.Field[Any], given: Any) -> Any:
    if dataclasses.is_dataclass(field.default):
        if not isinstance(given, schema := type(field.default)):
            raise UserError(f"{field.name} must be a {schema.__name__}, not {reprlib.repr(given)}.")
        return given
    is_array = hasattr(given, "shape") and not isinstance(given, numbers.Number)
    if is_array and field.type in _TRACED_TYPES:  # It may be a tracer, which has no value yet.
        return given
    return _validate_value(field.name, field, given)


def _validate_value(name: str, field: dataclasses.Field[Any], given: Any) -> Any:
    try:
        value = _convert(field.type, given)
    except TypeError:
        raise UserError(
            f"{name} must be {describe_type(field.type)}, not {reprlib.repr(given)}."
        ) from None
    low, high = field.metadata.get("low"), field.metadata.get("high")
    if isinstance(value, tuple) and len(value) > _MAX_ENTRIES:
        raise UserError(f"{name} can have at most {_MAX_ENTRIES} entries.")
    for number in _iterate_numbers(value):
        if isinstance(number, float) and abs(number) > _LARGEST_FLOAT32:
            raise UserError(f"{name} must be at most {_LARGEST_FLOAT32}, not {given}.")
        if low is not None and number < low:
            raise UserError(f"{name} must be at least {low:,}, not {given}.")
        if high is not None and number > high:
            raise UserError(f"{name} must be at most {high:,}, not {given}.")
    return value


def _iterate_numbers(value: Any) -> Iterator[float]:
    if isinstance(value, tuple):
        for entry in value:
            yield from _iterate_numbers(entry)
    elif isinstance(value, int | float):
        yield value


def _convert(annotation: Any, value: Any) -> Any:
    origin, options = get_origin(annotation), get_args(annotation)
    if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
        value = value.tolist()
    if origin in (Union, types.UnionType):
        for option in options:
            try:
                return _convert(option, value)
            except TypeError:
                continue
    elif origin is Literal:
        if value in options:
            return value
    elif origin is tuple:
        if isinstance(value, list | tuple):
            return tuple(_convert(options[0], entry) for entry in value)
    elif origin is dict:
        if isinstance(value, Mapping):
            return _convert_plain_data(value)
    elif annotation in (int, float):
        # `total_steps=2e6` arrives as a float.
        if type(value) in (int, float) and abs(value) < 1e300 and annotation(value) == value:
            return annotation(value)
    elif isinstance(value, annotation):
        return value
    raise TypeError


def _convert_plain_data(value: Any) -> Any:
    """A copy of `value` that YAML stores and reads back unchanged, or a `TypeError`."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _convert_plain_data(value[key]) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_convert_plain_data(entry) for entry in value]
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError
