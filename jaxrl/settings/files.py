"""Reads settings from YAML as plain data: nothing in a file is resolved, imported or run."""

import os
import re
from collections.abc import Mapping
from typing import Any

import yaml

from jaxrl.settings.errors import UserError
from jaxrl.settings.paths import parse_local_path


class _Loader(yaml.SafeLoader):
    """Rejects what PyYAML would silently misread: repeated keys, and octal or base-60 numbers."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        first_lines: dict[str, int] = {}
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            line = key.start_mark.line + 1
            if key.value in first_lines:
                raise ValueError(
                    f"The key '{key.value}' on line {line} repeats that on line "
                    f"{first_lines[key.value]}. Merge the two."
                )
            first_lines[key.value] = line
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        is_octal = type(value) is int and re.match(r"[-+]?0[\d_]", node.value)
        if is_octal or (type(value) in (int, float) and ":" in node.value):
            raise ValueError(
                f"YAML reads {node.value} on line {node.start_mark.line + 1} as {value}, in base "
                f"{8 if is_octal else 60}. Write a plain decimal number, or quote it if it is text."
            )
        return value


# Reads 1e-3 as a number, as the command line does. YAML 1.1 requires 1.0e-3.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789"
)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    local_path = parse_local_path(path)
    try:
        values = yaml.load(local_path.read_bytes(), _Loader)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path}. {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"Cannot read {path}. It holds no settings.")
    return values


def flatten_to_overrides(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens `tree` to dotted keys. A group's `name`, as in `algo.name`, becomes `algo`."""
    values: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and prefix.count(".") < 2:
            entries = flatten_to_overrides(value, f"{prefix}{key}.")
        else:
            name = f"{prefix}{key}"
            entries = {name.removesuffix(".name") if name.count(".") == 1 else name: value}
        if repeated := entries.keys() & values.keys():
            raise UserError(f"The config file sets {min(repeated)} twice. Remove one of the two.")
        values |= entries
    return values
