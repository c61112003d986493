"""Loops whose best form depends on the platform."""

import functools
from collections.abc import Callable

import jax

_MAX_UNROLL = 32


def elementwise_scan[Carry, Inputs, Outputs](
    step: Callable[[Carry, Inputs], tuple[Carry, Outputs]],
    initial: Carry,
    inputs: Inputs,
    reverse: bool = False,
) -> tuple[Carry, Outputs]:
    """`lax.scan` for a small elementwise `step`.

    An accelerator launches several kernels for each iteration, so there the loop is unrolled, and
    XLA fuses the iterations. On a CPU, unrolling only lengthens the compilation.
    """
    scan = functools.partial(jax.lax.scan, step, reverse=reverse)
    unrolled = functools.partial(scan, unroll=_MAX_UNROLL)
    return jax.lax.platform_dependent(initial, inputs, cpu=scan, default=unrolled)
