"""Types and helpers for the lowering rules."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from jaxrl.lanes.frontend.stablehlo import Region
from jaxrl.lanes.ir.builder import Builder
from jaxrl.lanes.ir.program import Scalar

type Array = np.ndarray  # Of `Scalar` objects. Rules never change one in place.
type Rule = Callable[..., Array | list[Array]]  # (context, operation, *operands)


class Context(Protocol):
    builder: Builder

    def run(self, region: Region, arguments: Sequence[Array]) -> list[Array]: ...


def map_elements(function: Callable[..., Scalar], *arrays: Array | Scalar) -> Array:
    """Applies `function` to every entry, with broadcasting."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def run_elementwise(context: Context, region: Region, arrays: Sequence[Array]) -> list[Array]:
    """Runs a region over scalars, such as a reduction's, on every entry of equal-shaped arrays."""
    results = [np.empty(arrays[0].shape, object) for _ in region.results]
    for index in np.ndindex(arrays[0].shape):
        values = context.run(region, [x[index] for x in arrays])
        for result, value in zip(results, values, strict=True):
            result[index] = value.item()
    return results


def make_constants(context: Context, values: np.ndarray, dtype: np.dtype) -> Array:
    scalars = [context.builder.constant(value, dtype) for value in values.flat]
    return np.array(scalars, object).reshape(values.shape)


def select(condition: Array | Scalar, if_true: Array, if_false: Array) -> Array:
    return map_elements(Scalar.select, condition, if_true, if_false)


def list_other_axes(array: Array, *excluded: int) -> list[int]:
    return [axis for axis in range(array.ndim) if axis not in excluded]
