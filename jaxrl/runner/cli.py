"""Argument, help and error handling that all commands share."""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Container
from typing import Any

from jaxrl.settings.errors import RunError, UserError
from jaxrl.settings.fields import walk

START_TIME_NS = time.time_ns()


def run(action: Callable[[list[str]], object], format_help: Callable[[list[str]], str]) -> None:
    """Runs a command. Exits with 2 on a `UserError`, 1 on a `RunError` and 130 on Ctrl-C."""
    arguments = [argument for argument in sys.argv[1:] if argument not in ("-h", "--help")]
    # Importing and tracing create many long-lived objects. At the default threshold, garbage
    # collection would take a fifth of a short run.
    gc.set_threshold(100_000)
    try:
        if arguments == sys.argv[1:]:
            action(arguments)
        else:
            print(format_help(arguments))
    except (UserError, RunError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except KeyboardInterrupt:
        if any(thread.name.startswith("compiler") for thread in threading.enumerate()):
            sys.stderr.flush()
            os._exit(130)  # Python would wait for the compilation to end.
        sys.exit(130)
    finally:
        gc.freeze()


def is_train_command() -> bool:
    """Whether this process is `python -m jaxrl.train`, without user code or a debugger
    around it."""
    module = sys.orig_argv[-len(sys.argv) - 1 :][:2]
    return module == ["-m", "jaxrl.train"] and sys.orig_argv.count("-m") == 1 and not sys.gettrace()


def format_settings_table(settings: Any, prefix: str = "", hidden: Container[str] = ()) -> str:
    """Formats each setting as an override, next to its help text."""
    return "\n".join(
        f"  {f'{prefix}{name}={format_value(value)}':<34} {field.metadata.get('help', '')}"
        for name, field, value in walk(settings)
        if not name.endswith(".name") and name not in hidden
    )


def format_value(value: object) -> str:
    """Formats a setting's value in the syntax of an override."""
    if isinstance(value, tuple):
        return f"[{','.join(map(format_value, value))}]"
    return {"None": "null", "True": "true", "False": "false"}.get(repr(value), str(value))
