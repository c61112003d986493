"""Describes a function and all that it captures, for a cache key shared between processes."""

import functools
import types
from collections.abc import Mapping

import numpy as np

from jaxrl.envs import HostEnv
from jaxrl.settings.run import RunConfig


def describe_function(function: object) -> str | None:
    """None if `function` captures a value that cannot be described, so that nothing is cached.

    The run's settings and environment are omitted: `executable_cache.compute_run_key` covers them.
    """
    try:
        return repr(_describe(function))
    except (TypeError, ValueError, RecursionError):  # Opaque; an empty cell; a cycle.
        return None


def _describe(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return str(value.dtype), value.shape, value.tobytes()
    if value is None or isinstance(value, int | float | str | bytes):
        return value
    if isinstance(value, RunConfig | HostEnv) or _is_environment(value):
        return type(value).__qualname__
    if isinstance(value, tuple | list):
        return type(value).__qualname__, [_describe(entry) for entry in value]
    if isinstance(value, Mapping):
        return _describe(list(value.items()))
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, functools.partial):
        return _describe((value.func, value.args, value.keywords))
    if isinstance(value, types.FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        # The positions tell apart two lambdas on one line.
        location = value.__code__.co_filename, value.__qualname__, [*value.__code__.co_positions()]
        return location, _describe((captured, value.__defaults__, value.__kwdefaults__))
    raise TypeError(type(value))


def _is_environment(value: object) -> bool:
    return all(hasattr(value, name) for name in ("spec", "reset", "step"))
