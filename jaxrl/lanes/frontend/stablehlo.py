"""Reads a StableHLO module into plain objects, which are far quicker to walk than MLIR's."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jax.extend.mlir import ir, passmanager
from jax.extend.mlir.dialects import stablehlo

from jaxrl.lanes.ir.program import UnsupportedError

MAX_ARRAY_SIZE = 200_000

_DTYPES = {"i1": "bool", "f32": "float32", "f64": "float64"}
_DTYPES |= {f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)}
_DTYPES |= {f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)}

_STRUCTURED_ATTRIBUTES: dict[str, Any] = {
    "dimension_numbers": stablehlo.GatherDimensionNumbers,
    "scatter_dimension_numbers": stablehlo.ScatterDimensionNumbers,
    "dot_dimension_numbers": stablehlo.DotDimensionNumbers,
    "comparison_direction": stablehlo.ComparisonDirectionAttr,
    "compare_type": stablehlo.ComparisonTypeAttr,
    "transpose_a": stablehlo.TransposeAttr,
}


class ArrayType(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass
class Operation:
    """`operands` and `results` are value numbers. A call's callee is its only region."""

    name: str
    operands: list[int]
    results: list[int]
    result_types: list[ArrayType]
    attributes: dict[str, Any]
    regions: list[Region]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.result_types[0].shape

    @property
    def dtype(self) -> np.dtype:
        return self.result_types[0].dtype


@dataclass
class Region:
    """A function, or the body of a loop, branch or reduction."""

    arguments: list[int]
    argument_types: list[ArrayType]
    operations: list[Operation]
    results: list[int]
    result_types: list[ArrayType]


def read_module(module: ir.Module) -> Region:
    """The module's main function. Composite maths (acos, erf, top_k...) is first decomposed."""
    with module.context:
        _register_passes()
        pipeline = "builtin.module(func.func(chlo-legalize-to-stablehlo))"
        passmanager.PassManager.parse(pipeline).run(module.operation)
        return _Reader(module).read_function("main")


_register_passes = functools.cache(stablehlo.register_stablehlo_passes)


class _Reader:
    def __init__(self, module: ir.Module) -> None:
        self._symbols = ir.SymbolTable(module.operation)
        self._numbers: dict[ir.Value, int] = {}
        self.read_function = functools.cache(
            lambda name: self._read_region(self._symbols[name].regions[0])
        )
        self._parse_type = functools.cache(_parse_array_type)

    def _number_values(self, values: Iterable[ir.Value]) -> list[int]:
        return [self._numbers.setdefault(value, len(self._numbers)) for value in values]

    def _read_region(self, region: ir.Region) -> Region:
        (block,) = region.blocks
        *operations, terminator = (view.operation for view in block.operations)
        return Region(
            self._number_values(block.arguments),
            [self._parse_type(argument.type) for argument in block.arguments],
            [self._read_operation(operation) for operation in operations],
            self._number_values(terminator.operands),
            [self._parse_type(result.type) for result in terminator.operands],
        )

    def _read_operation(self, operation: ir.Operation) -> Operation:
        types = [self._parse_type(result.type) for result in operation.results]
        attributes = {
            name: _parse_attribute(name, operation.attributes[name])
            for name in operation.attributes
        }
        regions = [self._read_region(region) for region in operation.regions]
        if operation.name == "func.call":
            regions = [self.read_function(attributes["callee"])]
        name = operation.name.removeprefix("stablehlo.")
        if name == "custom_call":
            name = attributes["call_target_name"]
        operands, results = (
            self._number_values(operation.operands),
            self._number_values(operation.results),
        )
        return Operation(name, operands, results, types, attributes, regions)


def _parse_array_type(mlir_type: ir.Type) -> ArrayType:
    if not isinstance(mlir_type, ir.RankedTensorType) or str(mlir_type.element_type) not in _DTYPES:
        raise UnsupportedError(f"it uses the type {mlir_type}")
    shape = tuple(mlir_type.shape)
    if math.prod(shape) > MAX_ARRAY_SIZE:
        raise UnsupportedError(f"it holds an array of shape {shape}, too large to expand")
    return ArrayType(shape, np.dtype(_DTYPES[str(mlir_type.element_type)]))


def _parse_attribute(name: str, attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DenseI64ArrayAttr):
        return tuple(attribute)
    if isinstance(attribute, ir.DenseElementsAttr):
        return np.array(attribute)
    if name in _STRUCTURED_ATTRIBUTES and _STRUCTURED_ATTRIBUTES[name].isinstance(attribute):
        attribute = _STRUCTURED_ATTRIBUTES[name](attribute)
    return getattr(attribute, "value", attribute)
