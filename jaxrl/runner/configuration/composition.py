"""Builds validated settings from `key=value` overrides, for both the command line and `fit`."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from jaxrl.runner import cli
from jaxrl.runner.configuration import custom_code, presets, sweeps
from jaxrl.runner.configuration.presets import Hardware, Selection
from jaxrl.runner.configuration.sweeps import Sweep
from jaxrl.runner.reporting import dashboards
from jaxrl.runner.storage import discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings import comm, commands, custom_algorithms, files, suites, tasks
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.errors import (
    UserError,
    make_immutable_setting_error,
    make_unknown_name_error,
    make_untrusted_import_error,
)
from jaxrl.settings.fields import build, find_keys, merge_dotted_values, walk
from jaxrl.settings.hosts import HostsConfig
from jaxrl.settings.paths import parse_local_path
from jaxrl.settings.run import COMPONENTS, MAX_MEMBERS, RunConfig, get_traced_keys

# The groups that are chosen by name: algo, env and comm.
_GROUPS = tuple(
    key.removesuffix(".name") for key, _, _ in walk(RunConfig()) if key.endswith(".name")
)


def _find_override_keys(trait: str) -> set[str]:
    """The keys that have `trait`, among the overrides of all commands."""
    schemas = RunConfig, *commands.OPTION_TYPES.values()
    keys = {key for schema in schemas for key in find_keys(schema(), trait)}
    return keys | {f"hosts.{key}" for key in find_keys(HostsConfig(), trait)}


_VERBATIM_KEYS = _find_override_keys("is_verbatim")
_NAME_KEYS = {*_GROUPS, *_find_override_keys("is_name")}


class ResolvedRun(NamedTuple):
    config: RunConfig
    presets: Selection | None  # None for a resumed run, which has its stored settings.


@dataclasses.dataclass(frozen=True)
class Request:
    """The runs that the overrides specify, either new or to be resumed."""

    runs: dict[str, dict[str, Any]]  # Values by subdirectory of a grid; "" for a single run.
    run_dir: str | None
    resume: Path | None
    hosts: HostsConfig
    override_keys: frozenset[str]  # The keys given as overrides, as opposed to in a file.
    algo_types: dict[str, type]  # The settings class of each custom value of `algo=`.

    # Both `fit`, before JAX starts, and the launch ask for the settings.
    _resolved: dict[tuple[str, Hardware], ResolvedRun] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def get_resumed_run(self, name: str) -> RunDirectory | None:
        return RunDirectory(self.resume / name) if self.resume else None

    def describe_presets(self, name: str, hardware: Hardware) -> str | None:
        selection = self._resolve_run(name, hardware).presets
        return selection.describe() if selection else None

    def resolve_configs(self, hardware: Hardware) -> dict[str, RunConfig]:
        """Returns the validated settings of each run, by name."""
        return {name: self._resolve_run(name, hardware).config for name in self.runs}

    def _resolve_run(self, name: str, hardware: Hardware) -> ResolvedRun:
        if (name, hardware) not in self._resolved:
            values, selection = self.runs[name], None
            algo_type = self.algo_types.get(values.get("algo", ""))
            if run := self.get_resumed_run(name):
                config = change_on_resume(run.read_config(), values, algo_type)
            else:
                selection = _select_presets(values, hardware, algo_type)
                config = _apply_presets(selection, values, algo_type)
            config = dashboards.resolve_project(config)
            config.members  # noqa: B018 Building them validates each value of a grid.
            self._resolved[name, hardware] = ResolvedRun(config, selection)
        return self._resolved[name, hardware]


def build_request(values: dict[str, Any], objects: Mapping[str, Any] | None = None) -> Request:
    """Builds a request from parsed overrides. `objects` are the components passed to `fit`."""
    algo_types = custom_code.load_algorithm_types(values.get("algo"), objects or {})
    traced_keys = get_traced_keys(*algo_types.values())
    override_keys, file_values = frozenset(values), _read_file(values, traced_keys)
    values = file_values | {key: x for key, x in values.items() if key != "config"}
    for path in filter(None, (values.get("run_dir"), values.get("init_from"))):
        parse_local_path(path)
    host_values = {k.removeprefix("hosts."): x for k, x in values.items() if k.startswith("hosts.")}
    hosts = build(HostsConfig, host_values, "hosts.").resolve_from_environment()
    values = {key: x for key, x in values.items() if not key.startswith("hosts.")}
    run_dir, resume = values.pop("run_dir", None), values.pop("resume", None)
    if not resume:
        runs = {
            name: _drop_replaced_variant(run_values, file_values, override_keys)
            for name, run_values in sweeps.expand_sweep(values, traced_keys).items()
        }
        return Request(runs, run_dir, None, hosts, override_keys, algo_types)
    if run_dir:
        raise UserError("resume writes to the run's own directory: leave out run_dir.")
    directory, names = discovery.find_resumable_runs(resume)
    saved = {name: RunDirectory(directory / name).read_config() for name in names}
    return Request(
        sweeps.match_saved_runs(values, saved), None, directory, hosts, override_keys, algo_types
    )


def parse(overrides: Sequence[str]) -> dict[str, Any]:
    """Parses `key=value` strings with Hydra's grammar. A later override replaces an earlier one."""
    values: dict[str, Any] = {}
    for override in overrides:
        key, _, text = override.partition("=")
        key = key.lstrip("+")
        if key.startswith("-") or not key or not text:
            raise UserError(f"Expected key=value, such as seed=1, but got '{override}'.")
        if key.endswith(".name") and key.count(".") == 1:
            raise UserError(f"Use {key.removesuffix('.name')}={text} in place of {key}.")
        if key == "custom_algo":
            raise UserError(f"Use algo={text} in place of {key}.")
        if key in _VERBATIM_KEYS:
            values[key] = None if text == "null" else text
        else:
            values[key] = _parse_value(key, text)
    return values


def compose(values: dict[str, Any], hardware: Hardware, algo_type: Any = None) -> RunConfig:
    """Applies the presets for this algorithm, environment and hardware, and then `values`.

    `algo_type` is the settings class of a custom algorithm.
    """
    return _apply_presets(_select_presets(values, hardware, algo_type), values, algo_type)


def _apply_presets(selection: Selection, values: dict[str, Any], algo_type: Any) -> RunConfig:
    preset_values = presets.merge_presets(selection.presets)
    if algo_type:
        declared = tuple(f"algo.{x}." for x in custom_algorithms.get_declared_names(algo_type))
        preset_values = {
            key: x for key, x in preset_values.items() if not f"{key}.".startswith(declared)
        }
    names = {group: getattr(RunConfig(), group).name for group in _GROUPS}
    tree = merge_dotted_values({}, preset_values | _qualify_choices(names | values, algo_type))
    config = RunConfig.from_tree(tree, algo_type)
    sizes = selection.scale_sizes(config)
    return config.override(sizes) if sizes else config


def change_on_resume(saved: RunConfig, values: dict[str, Any], algo_type: Any = None) -> RunConfig:
    """Applies `values` to the saved settings. Only `resumable` settings may change."""
    saved.check_choices(values)
    # If an object is passed, the run keeps any import path that it has stored.
    values = values | {
        k: x for k, x in saved.custom_code.items() if values.get(k) == tasks.PASSED_AS_OBJECT
    }
    if algo_type and algo_type.name != saved.algo.name:
        raise make_immutable_setting_error("algo", saved.algo.name)
    saved = saved.override({}, algo_type)
    changed = saved.override(_qualify_choices(values, algo_type))
    resumable_keys = set(find_keys(saved, "resumable"))
    for (key, _, old), (_, _, new) in zip(walk(saved), walk(changed), strict=True):
        if old != new and key not in resumable_keys:
            raise make_immutable_setting_error(key, cli.format_value(old))
    return changed


def _select_presets(values: dict[str, Any], hardware: Hardware, algo_type: Any) -> Selection:
    """A custom algorithm has the presets of the one whose settings it extends."""
    algo = values.get("algo", RunConfig.algo.name)
    if algo_type:
        algo = custom_algorithms.get_base_type(algo_type).name
    if algo not in VARIANTS:
        raise make_unknown_name_error("algo", algo, VARIANTS)
    return presets.select_presets(algo, values, hardware)


def _qualify_choices(values: dict[str, Any], algo_type: Any) -> dict[str, Any]:
    """Maps `values` to their keys in `RunConfig`, where `env=` is `env.name`."""
    qualified = {f"{key}.name" if key in _GROUPS else key: x for key, x in values.items()}
    if algo_type:
        qualified |= {"custom_algo": values["algo"], "algo.name": algo_type.name}
    return qualified


def format_help(usage: str, overrides: Sequence[str]) -> str:
    """Formats `--help`, with the values that result from `overrides`."""
    settings = next(iter(build_request(parse(overrides)).resolve_configs("cpu").values()))
    rows = [(f"algo={name}", variant.description) for name, variant in VARIANTS.items()]
    rows += [("algo=<module>:<name>", "A custom algorithm")]
    rows += [(f"env={name}", description) for name, description in suites.describe_tasks().items()]
    rows += [("env=<module>:<name>", "A custom robot or environment")]
    rows += [(f"comm={name}", description) for name, description in comm.DESCRIPTIONS.items()]
    rows += [("comm=<module>:<Class>", "A custom communication channel")]
    choices = "\n".join(f"  {choice:<34} {description}" for choice, description in rows)
    hosts = cli.format_settings_table(HostsConfig(), "hosts.")
    hidden = "custom_algo", *(f"env.{name}" for name in settings.env.list_unused_options())
    table = cli.format_settings_table(settings, hidden=hidden)
    options = cli.format_settings_table(commands.TrainOptions())
    return f"{usage}\nChoices:\n{choices}\n\nSettings:\n{options}\n{table}\n{hosts}"


def _read_file(overrides: dict[str, Any], traced_keys: set[str]) -> dict[str, Any]:
    """Returns the settings in the file that `config=` names, if any."""
    if (path := overrides.get("config")) is None:
        return {}
    values = files.flatten_to_overrides(files.read(path))
    if source := values.pop("custom_algo", None):
        values["algo"] = source
    for key in (values.keys() - overrides.keys()) & {*_NAME_KEYS, *_VERBATIM_KEYS}:
        name = values[key]
        if not (isinstance(name, str) or (name is None and key not in _GROUPS)):
            raise UserError(f"In {path}, {key} must be one name.")
        if (
            key in (*_GROUPS, *COMPONENTS)
            and name
            and (":" in name or name == tasks.PASSED_AS_OBJECT)
        ):
            raise make_untrusted_import_error(path, key, name)
    if isinstance(values.get("grid"), list):  # As sweeps, so that an override replaces one.
        grid_entries = (str(entry).partition("=") for entry in values.pop("grid"))
        values |= {
            key: _parse_value(key, text) for key, _, text in grid_entries if key in traced_keys
        }
    return values


def _drop_replaced_variant(
    values: dict[str, Any], file_values: dict[str, Any], override_keys: frozenset[str]
) -> dict[str, Any]:
    """Drops the file's values that only define its algorithm, if `algo=` selects another.

    A run's config.yaml lists every setting, so DDPG's would override all of TD3's definition.
    """
    names = {str(file_values.get("algo")), str(values.get("algo"))}
    if len(names) == 1 or not names <= VARIANTS.keys():
        return values
    definitions = (files.flatten_to_overrides(VARIANTS[x].defaults, "algo.") for x in names)
    defining_keys = {key for definition in definitions for key in definition} - override_keys
    choices = {key: x for key in ("algo", "env") if isinstance(x := file_values.get(key), str)}
    stale_keys = {
        key
        for preset in ("none", "cpu", "accelerator")
        for key, _, value in walk(compose(choices | {"preset": preset}, "cpu"))
        if key in defining_keys
        and values.get(key) == (list(value) if isinstance(value, tuple) else value)
    }
    return {key: value for key, value in values.items() if key not in stale_keys}


def _parse_value(key: str, text: str) -> Any:
    values = _parse_names(key, text) if key in _NAME_KEYS else _parse_with_hydra(key, text)
    if not values or len(set(map(repr, values))) < len(values):
        raise UserError(f"Give {key} each value once. A list goes in brackets: [64,64].")
    return Sweep(values) if len(values) > 1 else values[0]


def _parse_names(key: str, text: str) -> list[str | None]:
    return [None if name == "null" and key in COMPONENTS else name for name in text.split(",")]


def _parse_with_hydra(key: str, text: str) -> list[Any]:
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if not override.is_sweep_override():
            return [_convert_hydra_value(override.value())]
        if override.is_choice_sweep() or override.is_range_sweep():
            return [
                _convert_hydra_value(x)
                for x in itertools.islice(override.sweep_iterator(), MAX_MEMBERS + 1)
            ]
    except (HydraException, ValueError):
        raise UserError(f"Cannot read the value in '{key}={text}'.") from None
    raise UserError(f"Give {key} its values one by one, or as range(start,stop).")


def _convert_hydra_value(value: Any) -> Any:
    if isinstance(value, list):
        return [_convert_hydra_value(entry) for entry in value]
    if isinstance(value, dict):
        return {key: _convert_hydra_value(entry) for key, entry in value.items()}
    return getattr(value, "text", value)  # A quoted string keeps its text in a field.
