"""The precision that every simulator computes in."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax


@contextmanager
def full_precision() -> Iterator[None]:
    """float32 with all of its bits, whatever JAX's options are.

    By default, newer GPUs multiply matrices with 10 bits of precision, which ruins contacts. With
    `jax_enable_x64`, MJX would mix float64 into a float32 state.
    """
    with jax.default_matmul_precision("highest"), jax.enable_x64(False):
        yield
