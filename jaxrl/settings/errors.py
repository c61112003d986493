"""The errors that commands report in one line, without a traceback."""

import difflib
import math
import shlex
from collections.abc import Iterable

from jaxrl.settings import synonyms


class UserError(ValueError):
    """Invalid input that the user can fix. It is raised before anything compiles."""


class RunError(RuntimeError):
    """A run could not continue. The message gives the cause, and what was saved."""


class Diverged(RunError):
    """The algorithm's state became NaN or infinite."""


def make_missing_extra_error(extra: str, needed_by: str) -> UserError:
    return UserError(f"{needed_by} needs the '{extra}' extra: pip install 'jaxrl[{extra}]'")


def make_immutable_setting_error(key: str, saved: str) -> UserError:
    return UserError(
        f"{key} cannot change: the run has {saved}. "
        "To continue with other settings, start a new run with init_from=DIR."
    )


def make_untrusted_import_error(source: str, key: str, name: str) -> UserError:
    """For custom code that a file names, as `module:name` or as the placeholder for an object."""
    if ":" not in name:
        return UserError(
            f"{source} says that its {key} was given to fit as an object. Give it again, as the "
            f"argument {key}=, or name it with {key}=<module>:<name>."
        )
    module, override = name.partition(":")[0].rpartition("/")[2], shlex.quote(f"{key}={name}")
    return UserError(f"{source} imports the module '{module}'. To allow it, add {override}")


def describe_divisibility_error(key: str, value: int, multiple: int, divisors: str) -> str | None:
    """Returns a message if `value` is not divisible by `multiple`, and otherwise None."""
    if value % multiple == 0:
        return None
    return (
        f"{key}={value} does not split evenly over {divisors}. Use a multiple of {multiple}, "
        f"such as {key}={math.ceil(value / multiple) * multiple}."
    )


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> UserError:
    """Returns an error that suggests the nearest known name, or else lists them all."""
    known = sorted(known)
    synonym = synonyms.find_setting(name, known) if kind == "setting" else None
    nearest = [synonym] if synonym else difflib.get_close_matches(name, known, n=1)
    advice = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."
    return UserError(f"Unknown {kind} '{name}'. {advice}")
