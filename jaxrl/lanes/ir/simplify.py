"""Constant folding and algebraic identities.

The identities hold for finite values: `x * 0` becomes 0 even though `x` might be infinite.
That rule is what removes the structural zeros of a physics model, and with them most of its work.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxrl.lanes.ir.program import BOOL, FLOAT32, Opcode, Scalar

COMMUTATIVE = frozenset({Opcode.ADD, Opcode.MUL, Opcode.AND, Opcode.OR, Opcode.XOR, Opcode.EQ})

_NUMPY_FUNCTIONS: dict[Opcode, Callable[..., np.generic]] = {
    Opcode.ADD: np.add,
    Opcode.SUB: np.subtract,
    Opcode.MUL: np.multiply,
    Opcode.DIV: lambda x, y: x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y,
    Opcode.NEG: np.negative,
    Opcode.ABS: np.abs,
    Opcode.SQRT: np.sqrt,
    Opcode.FLOOR: np.floor,
    Opcode.ROUND: np.rint,
    Opcode.AND: np.bitwise_and,
    Opcode.OR: np.bitwise_or,
    Opcode.XOR: np.bitwise_xor,
    Opcode.SHL: np.left_shift,
    Opcode.SHR: np.right_shift,
    Opcode.LT: np.less,
    Opcode.LE: np.less_equal,
    Opcode.EQ: np.equal,
    Opcode.SELECT: lambda condition, x, y: x if condition else y,
}


def fold(op: Opcode, dtype: np.dtype, values: list[Any]) -> np.generic | int:
    """Evaluates `op` on constant `values`, with the semantics of the generated code."""
    if op is Opcode.BITCAST:
        return values[0].view(dtype)
    if op is not Opcode.CONVERT:
        return _NUMPY_FUNCTIONS[op](*values)
    (value,) = values
    if value.dtype.kind == "f" and dtype.kind != "f":  # Saturates, where NumPy's cast is undefined.
        bounds = np.iinfo(dtype)
        return max(bounds.min, min(int(np.nan_to_num(value)), bounds.max))
    return value.astype(dtype)


def rewrite(op: Opcode, args: tuple[Scalar, ...]) -> Scalar | None:
    """A cheaper equivalent of `op(*args)`, or None. A commutative op has its constant last."""
    rule = _RULES.get(op)
    return rule(*args) if rule else None


def _simplify_add(x: Scalar, y: Scalar) -> Scalar | None:
    if y.value == 0:
        return x
    if y.op is Opcode.NEG:
        return x - y.args[0]
    return y - x.args[0] if x.op is Opcode.NEG else None


def _simplify_sub(x: Scalar, y: Scalar) -> Scalar | None:
    if y.value == 0:
        return x
    if x is y:
        return x.coerce(0)
    if x.value == 0 and x.dtype.kind == "f":
        return -y
    return x + y.args[0] if y.op is Opcode.NEG else None


def _simplify_mul(x: Scalar, y: Scalar) -> Scalar | None:
    if y.value is not None:
        if y.value == 0:
            return y
        if y.value == 1:
            return x
        if y.value == -1:
            return -x
    for factor, mask in ((x, y), (y, x)):
        if mask.op is Opcode.CONVERT and mask.args[0].dtype == BOOL:
            return mask.args[0].select(factor, 0)
    # Hoisting a negation lets an addition absorb it, and exposes common products to CSE.
    if x.op is Opcode.NEG:
        return -(x.args[0] * y)
    return -(x * y.args[0]) if y.op is Opcode.NEG else None


def _simplify_div(x: Scalar, y: Scalar) -> Scalar | None:
    if x.value == 0:
        return x
    # Multiply by the reciprocal, as XLA does. Not in float64, where the quotient must be correctly
    # rounded for `elementary_functions.remainder`.
    if y.value is None or y.dtype != FLOAT32:
        return None
    reciprocal = 1 / y.value
    return x * reciprocal if np.finfo(y.dtype).tiny <= abs(reciprocal) < np.inf else None


def _simplify_neg(x: Scalar) -> Scalar | None:
    return x.args[0] if x.op is Opcode.NEG else None


def _simplify_and(x: Scalar, y: Scalar) -> Scalar | None:
    if y.value == 0:
        return y
    return x if x is y or (y.dtype == BOOL and y.value) else None


def _simplify_or(x: Scalar, y: Scalar) -> Scalar | None:
    if y.dtype == BOOL and y.value:
        return y
    return x if x is y or y.value == 0 else None


def _simplify_xor(x: Scalar, y: Scalar) -> Scalar | None:
    if x.op is Opcode.XOR and x.args[1] is y:
        return x.args[0]
    return x if y.value == 0 else None


def _simplify_select(condition: Scalar, x: Scalar, y: Scalar) -> Scalar | None:
    if condition.value is not None:
        return x if condition.value else y
    return x if x is y else None


_RULES: dict[Opcode, Callable[..., Scalar | None]] = {
    Opcode.ADD: _simplify_add,
    Opcode.SUB: _simplify_sub,
    Opcode.MUL: _simplify_mul,
    Opcode.DIV: _simplify_div,
    Opcode.NEG: _simplify_neg,
    Opcode.AND: _simplify_and,
    Opcode.OR: _simplify_or,
    Opcode.XOR: _simplify_xor,
    Opcode.SELECT: _simplify_select,
}
