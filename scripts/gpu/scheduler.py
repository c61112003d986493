"""Runs worker processes so that they compile in parallel, and are timed one at a time.

A worker calls `wait_for_exclusive_use` once it has compiled. The scheduler then suspends every
other worker until this one calls `report_result`.
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

_READY, _RESULT = "benchmark-ready", "benchmark-result "
_DRAIN_SECONDS = 0.3  # For the GPU to finish what the suspended workers had queued.


class Job(NamedTuple):
    """Runs as `python -m <module> <arguments>`, with this directory's parent on the path."""

    name: str
    module: str
    arguments: tuple[str, ...] = ()


def wait_for_exclusive_use() -> float:
    """In a worker, blocks until all others are suspended. Returns the seconds spent waiting."""
    start_time = time.monotonic()
    print(f"\n{_READY}", file=sys.__stdout__, flush=True)
    sys.stdin.readline()
    return time.monotonic() - start_time


def report_result(**result: Any) -> None:
    """In a worker, sends its one result, after which it is terminated."""
    print(f"\n{_RESULT}{json.dumps(result)}", file=sys.__stdout__, flush=True)


def run_jobs(
    jobs: Iterable[Job], process_count: int, timeout_seconds: float
) -> Iterator[tuple[Job, dict[str, Any]]]:
    """Starts `jobs` in order, and yields each with its result or with {"error": message}."""
    deadline, pending = time.monotonic() + timeout_seconds, deque(jobs)
    events: queue.SimpleQueue[tuple[_Worker, dict[str, Any] | None]] = queue.SimpleQueue()
    running: list[_Worker] = []
    ready: deque[_Worker] = deque()
    timed = None
    try:
        while pending or running:
            if not timed and ready:
                timed = ready.popleft()
                _signal_all(set(running) - {timed}, signal.SIGSTOP)
                time.sleep(_DRAIN_SECONDS)
                timed.release()
            elif not timed:
                _signal_all(running, signal.SIGCONT)
                while pending and len(running) < process_count:
                    running.append(_Worker(pending.popleft(), events))
            worker, result = events.get(timeout=max(0, deadline - time.monotonic()))
            if result is None:
                ready.append(worker)
                continue
            running.remove(worker)
            worker.terminate()
            ready = deque(other for other in ready if other is not worker)
            timed = None if worker is timed else timed
            yield worker.job, result
    except queue.Empty:
        for job in [*(worker.job for worker in running), *pending]:
            yield job, {"error": f"not finished within the timeout of {timeout_seconds:g} s"}
    finally:
        for worker in running:
            worker.terminate()


class _Worker:
    """Puts `(self, None)` on `events` when it is ready, and `(self, result)` when it is done."""

    def __init__(self, job: Job, events: queue.SimpleQueue) -> None:
        self.job, self._events = job, events
        self._directory = tempfile.TemporaryDirectory(prefix="jaxrl-benchmark-")
        search_path = [str(Path(__file__).parent.parent), os.environ.get("PYTHONPATH")]
        environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, search_path)),
            "TMPDIR": self._directory.name,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # The workers share the GPU's memory.
        }
        self.process = subprocess.Popen(
            [sys.executable, "-m", job.module, *job.arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            env=os.environ | environment,
            process_group=0,
        )
        threading.Thread(target=self._read_output, daemon=True).start()

    def release(self) -> None:
        _signal_all([self], signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # Its exit is reported by `_read_output`.
            print(file=self.process.stdin, flush=True)

    def terminate(self) -> None:
        _signal_all([self], signal.SIGKILL)
        self.process.wait()
        self._directory.cleanup()

    def _read_output(self) -> None:
        last_lines: deque[str] = deque(maxlen=12)
        for line in self.process.stdout:
            if line.startswith(_RESULT):
                self._events.put((self, json.loads(line.removeprefix(_RESULT))))
                return
            if line.startswith(_READY):
                self._events.put((self, None))
            last_lines.append(line)
        message = f"exit status {self.process.wait()}:\n{''.join(last_lines)}"
        self._events.put((self, {"error": message}))


def _signal_all(workers: Iterable[_Worker], signal_number: int) -> None:
    for worker in workers:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(worker.process.pid, signal_number)
