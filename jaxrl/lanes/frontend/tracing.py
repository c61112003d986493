"""From a JAX function to the StableHLO that the compiler reads."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

import jax
from jax.extend import core
from jax.extend.mlir import ir

from jaxrl import jax_internals
from jaxrl.lanes.frontend import jaxprs
from jaxrl.lanes.ir.program import UnsupportedError

# Set while lowering, so that a vectorized function inside another just becomes part of it.
is_inside_kernel = ContextVar("is_inside_kernel", default=False)


def lower(function: Callable[..., object], arguments: Sequence[jax.ShapeDtypeStruct]) -> ir.Module:
    """Returns the StableHLO of `function`, without platform-specific library calls."""
    # In a kernel, a loop costs little, while unrolling it multiplies the code size.
    traced = jaxprs.map_equations(
        jax_internals.remove_unrolling, jax.make_jaxpr(function)(*arguments)
    )

    def kernel(*arrays: jax.Array) -> list[jax.Array]:
        return core.jaxpr_as_fun(traced)(*arrays)

    staged = jax.jit(kernel, keep_unused=True).trace(*arguments)
    token = is_inside_kernel.set(True)
    try:
        return jax_internals.lower_without_library_calls(staged)
    except (NotImplementedError, ValueError) as error:
        raise UnsupportedError(f"it calls back to the host or to a library ({error})") from error
    finally:
        is_inside_kernel.reset(token)
