"""A lower bound on the memory that a run needs, and the limits on what it can use."""

import contextlib
import math
import os
import resource
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
from jax.extend import core

from jaxrl import jax_internals

# A container's limit, under either version of Linux's control groups.
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def get_host_bytes() -> int:
    """The least of physical memory, the container's limit and the address space limit."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(name).read_text()))
    limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def get_accelerator_bytes(device_count: int) -> int | None:
    """The total memory of `device_count` accelerators, or None on a CPU."""
    statistics = jax.local_devices()[0].memory_stats()  # A CPU has none.
    return statistics["bytes_limit"] * device_count if statistics else None


def count_bytes(arrays: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def find_largest_result(jaxpr: core.Jaxpr) -> int:
    """The most bytes that one equation of `jaxpr`, at any depth, must allocate."""
    sizes = (
        count_bytes(jax_internals.list_allocated_results(equation))
        for equation in _iterate_equations([jaxpr])
        if equation.primitive.name in jax_internals.MATERIALIZED_PRIMITIVES
    )
    return max(sizes, default=0)


def _iterate_equations(jaxprs: Iterable[core.Jaxpr]) -> Iterator[core.JaxprEqn]:
    for jaxpr in jaxprs:
        for equation in jaxpr.eqns:
            yield equation
            yield from _iterate_equations(core.jaxprs_in_params(equation.params))
