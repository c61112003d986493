"""Writes docs/settings_reference.md and docs/api_reference.md from the code.

usage: python scripts/generate_reference.py
"""

import dataclasses
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

from jaxrl.runner.cli import format_value
from jaxrl.settings import commands, synonyms
from jaxrl.settings.algorithms import CONFIG_TYPES, VARIANTS
from jaxrl.settings.comm import CommConfig
from jaxrl.settings.fields import walk
from jaxrl.settings.hosts import HostsConfig
from jaxrl.settings.run import RunConfig

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
_NOTICE = "`python scripts/generate_reference.py` writes this page from the code."
_PUBLIC_MODULES = (
    *("jaxrl", "jaxrl.viz", "jaxrl.envs", "jaxrl.algos", "jaxrl.algos.rollout"),
    *dict.fromkeys(f"jaxrl.algos.{variant.module}" for variant in VARIANTS.values()),
    *("jaxrl.algos.off_policy", "jaxrl.algos.temporal_difference"),
    *("jaxrl.networks", "jaxrl.networks.comm", "jaxrl.lanes"),
)


def format_table(header: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = header, ("---",) * len(header), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_settings(settings: Any, prefix: str = "", omitted: tuple[str, ...] = ()) -> str:
    rows = [
        (
            f"`{prefix}{key}`",
            f"`{format_value(value)}`",
            field.metadata["help"].replace("<", "&lt;"),
        )
        for key, field, value in walk(settings)
        if key.rpartition(".")[2] != "name" and not key.startswith(omitted)
    ]
    return format_table(("Setting", "Default", "Meaning"), rows)


def generate_settings_sections() -> Iterator[str]:
    yield f"# Settings reference\n\n{_NOTICE} [Presets](settings.md) change these defaults."
    yield "## A run\n\n" + format_settings(RunConfig(), omitted=("algo.", "comm.", "custom_algo"))
    yield format_settings(HostsConfig(), "hosts.")
    for config_type in CONFIG_TYPES:
        defaults = {key: value for key, _, value in walk(config_type())}
        yield f"## `algo={defaults['name']}`\n\n{format_settings(config_type(), 'algo.')}"
        for name, variant in VARIANTS.items():
            if variant.config_type is config_type and variant.defaults:
                changes = (
                    f"`algo.{key}={format_value(value)}`"
                    for key, _, value in walk(config_type(name=name))
                    if key != "name" and value != defaults[key]
                )
                yield f"`algo={name}` has {', '.join(changes)}."
    for channel_type in get_args(CommConfig):
        if channel_type.name not in ("none", ""):
            yield f"## `comm={channel_type.name}`\n\n{format_settings(channel_type(), 'comm.')}"
    for run_module, options_type in commands.OPTION_TYPES.items():
        yield f"## `python -m jaxrl.{run_module}`\n\n{format_settings(options_type())}"
    rows = [
        (f"`{key}`", ", ".join(f"`{name}`" for name in names.split()))
        for key, names in synonyms.SYNONYMS.items()
    ]
    yield (
        "## Names in other libraries\n\nThose of Stable-Baselines3, CleanRL, Brax, RLlib, RSL-RL "
        "and PureJaxRL. Each maps to the nearest setting, whose unit may differ: "
        "`algo.minibatches` is a count, and `algo.network.initial_std` is not a logarithm.\n\n"
        + format_table(("Here", "Elsewhere"), rows)
    )


def format_signature(function: Any) -> str:
    """Formats the parameter names and simple defaults, without annotations."""
    parameters = [
        x.replace(
            annotation=x.empty,
            default=x.default
            if isinstance(x.default, int | float | str | type | None) or x.default == ()
            else ...,
        )
        for x in inspect.signature(function).parameters.values()
        if x.name != "parent" and (x.name, x.default) != ("name", None)  # Flax adds these two.
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def format_member(name: str, member: Any) -> str:
    is_settings = dataclasses.is_dataclass(member) and member.__module__.startswith(
        "jaxrl.settings"
    )
    if is_settings:
        return f"### `{name}`\n\nThe [settings](settings_reference.md) under `algo.`, by keyword."
    is_exception = isinstance(member, type) and issubclass(member, Exception)
    has_signature = not (is_exception or getattr(member, "_is_protocol", False))
    docstring = inspect.cleandoc(vars(member).get("__doc__") or member.__doc__ or "")
    text = "" if docstring.startswith(f"{member.__name__}(") else docstring
    # Indented sections, such as Args, keep their layout.
    text = re.sub(r"(?ms)^(?:\w+:\n    |>>>).*", lambda x: f"```text\n{x[0]}\n```", text)
    return f"### `{name}{format_signature(member) if has_signature else ''}`\n\n{text}".rstrip()


def generate_api_sections() -> Iterator[str]:
    yield f"# API reference\n\n{_NOTICE} [The library](python_api.md) shows these names in use."
    canonical_names: dict[int, str] = {}
    for module in map(importlib.import_module, _PUBLIC_MODULES):
        yield f"## `{module.__name__}`"
        for name in module.__all__:
            member = getattr(module, name)
            if not (callable(member) and getattr(member, "__module__", "").startswith("jaxrl")):
                continue
            full_name = f"{module.__name__}.{name}"
            if canonical_names.setdefault(id(member), full_name) == full_name:
                yield format_member(name, member)
            else:
                yield f"`{name}` is `{canonical_names[id(member)]}`."


def generate_pages() -> dict[Path, str]:
    pages = {"settings": generate_settings_sections(), "api": generate_api_sections()}
    return {DOCS_DIRECTORY / f"{x}_reference.md": "\n\n".join(y) + "\n" for x, y in pages.items()}


if __name__ == "__main__":
    for path, text in generate_pages().items():
        path.write_text(text, "utf-8")
