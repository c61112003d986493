"""Initializes JAX's backend, and counts the devices that a batch can use."""

import contextlib
import logging
from typing import Literal

import jax

from jaxrl import jax_internals, lanes
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.system import count_cores

_log = logging.getLogger(__name__)


def start_backend(*requested: int | Literal["auto"]) -> Literal["cpu", "accelerator"]:
    """Creates a CPU device for each core, unless the user has set the count. It is then fixed."""
    clear_jit_caches()
    if jax.config.values["jax_num_cpu_devices"] < 0 and not jax_internals.has_device_count_flag():
        # This fails if the backend is already initialized, and the existing devices are used.
        with contextlib.suppress(RuntimeError):
            counts = [count for count in requested if count != "auto"]
            jax.config.update("jax_num_cpu_devices", max([count_cores(), *counts]))
    return "cpu" if jax.default_backend() == "cpu" else "accelerator"


def clear_jit_caches() -> None:
    """Frees `pmap`'s cached programs. Linux aborts a process that holds those of 15 to 50 runs."""
    jax.clear_caches()


def log_devices(workers: DeviceLayout) -> None:
    backend, used_count = jax.default_backend(), len(workers.devices)
    device_kind = "" if backend == "cpu" else f" ({workers.devices[0].device_kind})"
    hosts_suffix = f" of {jax.process_count()} hosts" if jax.process_count() > 1 else ""
    _log.info(
        "Backend %s%s, on %d of %d devices%s.",
        backend,
        device_kind,
        used_count,
        jax.device_count(),
        hosts_suffix,
    )


def get_max_device_count(agents: int, convolves: bool = False) -> int:
    """How many local devices a batch of `agents`, over all environments, can fully occupy."""
    # A convolution fills a CPU's vectors from one environment's observation.
    min_batch_size = lanes.vector_width() if jax.default_backend() == "cpu" and not convolves else 1
    return max(1, min(jax.local_device_count(), agents // min_batch_size))
