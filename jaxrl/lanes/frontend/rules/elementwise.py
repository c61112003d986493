"""Elementwise operations."""

import math
import operator
from collections.abc import Callable

import numpy as np

from jaxrl.lanes.frontend.rules.base import Array, Context, Rule, map_elements
from jaxrl.lanes.frontend.stablehlo import Operation
from jaxrl.lanes.ir import elementary_functions
from jaxrl.lanes.ir.program import FLOAT32, FLOAT64, Opcode, Scalar, UnsupportedError

_ANY_TYPE: dict[str, Callable[..., Scalar]] = {
    "abs": abs,
    "add": operator.add,
    "and": operator.and_,
    "ceil": lambda x: -(-x).apply(Opcode.FLOOR),
    "clamp": elementary_functions.clamp,
    "divide": elementary_functions.divide,
    "floor": lambda x: x.apply(Opcode.FLOOR),
    "is_finite": lambda x: abs(x) < math.inf,
    "maximum": elementary_functions.maximum,
    "minimum": elementary_functions.minimum,
    "multiply": operator.mul,
    "negate": operator.neg,
    "not": operator.invert,
    "or": operator.or_,
    "round_nearest_afz": elementary_functions.round_half_away,
    "round_nearest_even": lambda x: x.apply(Opcode.ROUND),
    "rsqrt": lambda x: 1 / x.apply(Opcode.SQRT),
    "select": Scalar.select,
    "shift_left": elementary_functions.shift_left,
    "shift_right_arithmetic": elementary_functions.shift_right_arithmetic,
    "shift_right_logical": elementary_functions.shift_right_logical,
    "sign": elementary_functions.sign,
    "sqrt": lambda x: x.apply(Opcode.SQRT),
    "subtract": operator.sub,
    "xor": operator.xor,
}

_FLOAT32_ONLY: dict[str, Callable[..., Scalar]] = {
    "atan2": elementary_functions.atan2,
    "cbrt": elementary_functions.cbrt,
    "cosine": elementary_functions.cos,
    "exponential": elementary_functions.exp,
    "exponential_minus_one": elementary_functions.expm1,
    "log": elementary_functions.log,
    "log_plus_one": elementary_functions.log1p,
    "power": elementary_functions.power,
    "sine": elementary_functions.sin,
    "tan": lambda x: elementary_functions.sin(x) / elementary_functions.cos(x),
    "tanh": elementary_functions.tanh,
}

_COMPARISONS: dict[str, Callable[..., Scalar]] = {
    "EQ": Scalar.equals,
    "NE": lambda x, y: ~x.equals(y),
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}


def _lower_any_type(context: Context, op: Operation, *operands: Array) -> Array:
    return map_elements(_ANY_TYPE[op.name], *operands)


def _lower_float32_only(context: Context, op: Operation, *operands: Array) -> Array:
    if op.dtype != FLOAT32:
        raise UnsupportedError(f"lanes computes {op.name} in float32 only, not {op.dtype}")
    return map_elements(_FLOAT32_ONLY[op.name], *operands)


def _lower_remainder(context: Context, op: Operation, x: Array, y: Array) -> Array:
    if op.dtype == FLOAT64:
        raise UnsupportedError("lanes has no remainder in float64")
    if op.dtype == FLOAT32:
        return map_elements(elementary_functions.remainder, x, y)
    return map_elements(elementary_functions.integer_remainder, x, y)


def _lower_compare(context: Context, op: Operation, x: Array, y: Array) -> Array:
    if op.attributes.get("compare_type") == "TOTALORDER":
        x, y = map_elements(_compute_total_order_key, x), map_elements(_compute_total_order_key, y)
    return map_elements(_COMPARISONS[op["comparison_direction"]], x, y)


def _compute_total_order_key(x: Scalar) -> Scalar:
    """An integer that orders -NaN < -inf < -0 < 0 < inf < NaN."""
    bits = elementary_functions.as_bits(x)
    return (bits < 0).select(bits ^ np.iinfo(bits.dtype).max, bits)


def _lower_convert(context: Context, op: Operation, x: Array) -> Array:
    return map_elements(lambda entry: entry.convert(op.dtype), x)


def _lower_bitcast_convert(context: Context, op: Operation, x: Array) -> Array:
    if any(entry.dtype.itemsize != op.dtype.itemsize for entry in x.flat):
        raise UnsupportedError("it reinterprets bits as a type of another size")
    return map_elements(lambda entry: entry.bitcast(op.dtype), x)


RULES: dict[str, Rule] = {
    **dict.fromkeys(_ANY_TYPE, _lower_any_type),
    **dict.fromkeys(_FLOAT32_ONLY, _lower_float32_only),
    "bitcast_convert": _lower_bitcast_convert,
    "compare": _lower_compare,
    "convert": _lower_convert,
    "remainder": _lower_remainder,
}
