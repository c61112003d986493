"""Carries a `RunError` from a host callback inside a compiled program to the caller."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import jax

from jaxrl import jax_internals
from jaxrl.settings.errors import RunError

_log = logging.getLogger(__name__)
_deferred_errors: list[RunError] = []


def get_error_reporter() -> Callable[[RunError], None]:
    """While tracing, returns the function with which a host callback stops the run.

    If one of several devices raised, the others would wait forever in their next collective. So
    there the error is logged, the callback must return, and `raise_deferred_error` raises it.
    """
    jax_internals.get_callback_logger().addFilter(_is_unexpected)
    return _defer_error if jax.sharding.get_abstract_mesh().size > 1 else _raise_error


def raise_deferred_error() -> None:
    if _deferred_errors:
        error = _deferred_errors[0]
        _deferred_errors.clear()
        raise error


def _raise_error(error: RunError) -> None:
    raise error


def _defer_error(error: RunError) -> None:
    if not _deferred_errors:
        _deferred_errors.append(error)
        _log.error("%s", error)


def _is_unexpected(record: logging.LogRecord) -> bool:
    """JAX logs the traceback of every error in a callback."""
    return not (record.exc_info and isinstance(record.exc_info[1], RunError))


@contextmanager
def unwrap_callback_errors() -> Iterator[None]:
    """Re-raises a host callback's `RunError` in place of the XLA error that wraps it."""
    _deferred_errors.clear()  # Those of an earlier program have been logged.
    try:
        yield
        raise_deferred_error()
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        message = jax_internals.find_callback_error(error, RunError)
        if message is None:
            raise
        jax_internals.clear_runtime_tokens()
        raise RunError(message) from None
