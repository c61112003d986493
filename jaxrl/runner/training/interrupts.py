"""Converts Ctrl-C and SIGTERM to a stop request, so that a run can save before it exits."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def catch_stop_signals() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets. A second signal goes to the previous handler."""
    requested = threading.Event()
    in_main_thread = threading.current_thread() is threading.main_thread()  # Only it gets signals.
    previous_handlers = {
        signal_number: signal.getsignal(signal_number)
        for signal_number in (signal.SIGINT, signal.SIGTERM)
        if in_main_thread
    }

    def restore_handlers() -> None:
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)

    def request_stop(*_: object) -> None:
        requested.set()
        restore_handlers()

    for signal_number in previous_handlers:
        signal.signal(signal_number, request_stop)
    try:
        yield requested
    finally:
        restore_handlers()
