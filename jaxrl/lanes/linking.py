"""Lets XLA compile a CPU program before the kernels that it calls are built."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.extend import core

from jaxrl.lanes.backend import cpu
from jaxrl.lanes.frontend import jaxprs
from jaxrl.lanes.kernel import Kernel
from jaxrl.lanes.primitive import lanes_p


class Linker:
    """Turns the calls of one program into calls by symbol. Call `link` before running it."""

    def __init__(self) -> None:
        self.unbuilt_kernels: dict[str, Kernel] = {}  # By symbol.

    def rewrite_equation(self, equation: core.JaxprEqn) -> core.JaxprEqn:
        if equation.primitive is not lanes_p:
            return equation
        return jaxprs.substitute(equation, functools.partial(self._call_symbol, **equation.params))

    def link(self) -> bool:
        """Builds the kernels. Returns False if one is unsupported: lower the program again."""
        return all(itertools.starmap(_define_symbol, self.unbuilt_kernels.items()))

    def _call_symbol(self, *arguments: jax.Array, kernel: Kernel) -> Sequence[jax.Array]:
        host, row_count = cpu.get_host(), len(arguments[0])
        if not row_count or not kernel.prepare(host):
            return lanes_p.bind(*arguments, kernel=kernel)
        symbol = cpu.make_symbol(kernel.get_cache_key(host).encode())
        if not (kernel.is_cached(host) and _define_symbol(symbol, kernel)):
            self.unbuilt_kernels[symbol] = kernel
            host.declare(symbol)
        call = jax.ffi.ffi_call(symbol, kernel.get_result_types(row_count))
        return call(jnp.int32(row_count), *arguments)


def _define_symbol(symbol: str, kernel: Kernel) -> bool:
    """Returns False if the kernel is unsupported."""
    if (code := kernel.get_code(cpu.get_host())) is not None:
        cpu.get_host().register(code, symbol)
    return code is not None
