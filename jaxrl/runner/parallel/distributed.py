"""Connects the processes of a run through `jax.distributed`, and synchronizes their Python.

A single process is the primary, and its collectives return without communicating.
"""

import atexit
import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from jaxrl import jax_internals
from jaxrl.settings.errors import Diverged, RunError, UserError
from jaxrl.settings.hosts import HostsConfig, get_bound_gpu_ids

_log = logging.getLogger(__name__)
_CONNECTION_LOST_MESSAGE = (
    "Lost contact with another host. Once all are back, resume the run from its last checkpoint."
)


class _RemoteError(UserError):
    """A `UserError` that another process raised."""


@contextmanager
def initialize_distributed(config: HostsConfig) -> Iterator[None]:
    """Enter it before JAX's backend starts. An error in the block on one host ends all hosts."""
    if config.count != 1 and not jax.distributed.is_initialized():
        _connect(config)
    try:
        yield
    except (_RemoteError, Diverged, KeyboardInterrupt):  # These end every host.
        raise
    except UserError as error:
        _exchange_messages({"error": str(error)})
        raise
    except Exception as error:
        if jax.distributed.is_initialized():
            atexit.register(_exit_immediately)
            if jax_internals.is_collective_error(error):
                raise RunError(_CONNECTION_LOST_MESSAGE) from error
        raise


def is_primary_process() -> bool:
    return jax.process_index() == 0


def all_gather[Tree](tree: Tree) -> Tree:
    """Concatenates every host's leaves [n, ...] to [hosts * n, ...], in one message."""
    leaves, structure = jax.tree.flatten(tree)
    if jax.process_count() == 1 or not leaves:
        return tree
    byte_arrays = [np.ascontiguousarray(x).reshape(-1).view(np.uint8) for x in leaves]
    gathered = jax_internals.all_gather_across_processes(np.concatenate(byte_arrays))
    parts = np.split(gathered, np.cumsum([len(x) for x in byte_arrays])[:-1], 1)
    return jax.tree.unflatten(
        structure,
        (
            part.copy().reshape(-1).view(x.dtype).reshape(len(part) * len(x), *x.shape[1:])
            for x, part in zip(leaves, parts, strict=True)
        ),
    )


def all_gather_json(value: object) -> list[Any]:
    """Returns each host's JSON-serializable `value`, in rank order. It is also a barrier."""
    messages = _exchange_messages({"value": value})
    if errors := [message["error"] for message in messages if "error" in message]:
        raise _RemoteError(errors[0])
    return [message["value"] for message in messages]


def barrier() -> None:
    all_gather_json(None)


def broadcast_from_primary(action: Callable[[], object]) -> Any:
    """Runs `action` on the primary host only, and returns its JSON result on all hosts."""
    return all_gather_json(action() if is_primary_process() else None)[0]


def _exchange_messages(message: dict[str, Any]) -> list[dict[str, Any]]:
    if jax.process_count() == 1:
        return [message]
    text = json.dumps(message).encode()
    # Padded to a power of two, since each new message size compiles a program.
    size = max(256, 1 << int(all_gather(np.array([len(text)], np.int32)).max()).bit_length())
    rows = all_gather(np.frombuffer(text.ljust(size), np.uint8)[None])
    return [json.loads(row.tobytes()) for row in rows]


def _connect(config: HostsConfig) -> None:
    _log.info("Waiting for all %d hosts to join. To train alone, set hosts.count=1.", config.count)
    had_preemption_service = jax.config.values["jax_enable_preemption_service"]
    jax.config.update("jax_enable_preemption_service", False)  # It would capture SIGTERM.
    address = config.coordinator
    try:
        jax.distributed.initialize(
            address,
            config.count,
            config.rank,
            local_device_ids=get_bound_gpu_ids(),
            heartbeat_timeout_seconds=config.timeout,
            # JAX listens on every interface, which a run on one machine has no use for.
            coordinator_bind_address=address if str(address).startswith("127.") else None,
        )
    except ValueError as error:
        raise UserError(
            f"Cannot find the other hosts: {error} Set hosts.coordinator and hosts.rank."
        ) from None
    except RuntimeError as error:
        raise UserError(f"Cannot join the other hosts. {error}") from None
    finally:
        jax.config.update("jax_enable_preemption_service", had_preemption_service)


def _exit_immediately() -> None:
    """Exits before JAX's shutdown barrier, which would deadlock with hosts in a collective."""
    sys.stdout.flush()
    sys.stderr.flush()
    # The other hosts abort when the primary exits, so give them time to log their errors.
    if is_primary_process():
        time.sleep(1)
    os._exit(1)
