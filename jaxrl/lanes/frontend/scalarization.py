"""Converts StableHLO to the scalar IR, by interpreting it on arrays of symbolic scalars."""

import math
from collections.abc import Sequence

import numpy as np

from jaxrl.lanes.frontend.rules import RULES
from jaxrl.lanes.frontend.rules.base import Array, Context
from jaxrl.lanes.frontend.stablehlo import Region
from jaxrl.lanes.ir.builder import Builder
from jaxrl.lanes.ir.program import Opcode, Program, UnsupportedError


def scalarize(main: Region) -> Program:
    builder = Builder()
    arguments = [
        np.array(
            [builder.create_value(Opcode.INPUT, dtype) for _ in range(math.prod(shape))], object
        ).reshape(shape)
        for shape, dtype in main.argument_types
    ]
    with np.errstate(all="ignore"):  # Constants may overflow, just as they would at run time.
        results = _Interpreter(builder).run(main, arguments)
    return Program(
        [list(x.flat) for x in arguments], builder.block, [list(x.flat) for x in results]
    )


class _Interpreter(Context):
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self._values: dict[int, Array] = {}

    def run(self, region: Region, arguments: Sequence[Array]) -> list[Array]:
        values = self._values
        values.update(zip(region.arguments, map(_as_array, arguments), strict=True))
        for op in region.operations:
            if op.name not in RULES:
                raise UnsupportedError(f"lanes has no rule for the operation {op.name}")
            results = RULES[op.name](self, op, *(values[number] for number in op.operands))
            results = results if isinstance(results, list) else [results]
            values.update(zip(op.results, map(_as_array, results), strict=True))
        return [values[number] for number in region.results]


def _as_array(x: Array) -> Array:
    """Wraps the `Scalar` that NumPy returns in place of a 0-d array."""
    return np.asarray(x, object)
