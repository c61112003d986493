"""Parses the arguments of the commands that read many runs: `DIR... [SETTING=VALUE ...]`."""

import csv
import os
from collections.abc import Container, Sequence
from typing import Any

from jaxrl.runner.configuration import composition
from jaxrl.settings.errors import UserError


def parse_arguments(
    arguments: Sequence[str], list_keys: Container[str]
) -> tuple[list[str], dict[str, Any]]:
    """Returns the directories and the options. Each option in `list_keys` is a list of strings."""
    directories, values = [], {}
    for argument in arguments:
        key, separator, text = argument.partition("=")
        if os.path.isdir(argument) or not (separator or argument.startswith("-")):
            directories.append(argument)
        elif key in list_keys and text not in ("", "null"):
            values[key] = _split_list(key, text)
        else:
            values |= composition.parse([argument])
    return directories, values


def _split_list(key: str, text: str) -> list[str]:
    """Splits `a,b` or `[a,b]` as a CSV row. Hydra's grammar would convert a label such as 1e-3 to
    a number, and reject parentheses and non-ASCII characters."""
    row = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    try:
        return next(csv.reader([row], skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise UserError(f"Cannot read the list in '{key}={text}': {error}.") from None
