"""XLA's scalar functions, written with the few instructions that the emitter knows.

A call to libm would run one lane at a time, and a GPU has no libm. So each elementary function
reduces its argument to a short interval and sums a Taylor series there, to within a few units in
the last place of a float32. Subnormal arguments count as zero, as they do for XLA on a CPU.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxrl.lanes.ir.program import FLOAT32, FLOAT64, INT32, Opcode, Operand, Scalar

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459")
# 1 / 2π in limbs of 29 bits: a limb times a float32's 24 bits is exact in a float64.
_TURNS_PER_RADIAN = [math.ldexp(2**bit // (2 * _PI) % 2**29, -bit) for bit in range(29, 175, 29)]
_LN2_HEAD = math.floor(math.log(2) * 2**12) / 2**12  # Its multiples by an exponent are exact.


def as_bits(x: Scalar, kind: str = "i") -> Scalar:
    """The same bits as a signed ("i") or unsigned ("u") integer."""
    return x.bitcast(np.dtype(f"{kind}{x.dtype.itemsize}"))


def is_nan(x: Scalar) -> Scalar:
    return ~x.equals(x)


def maximum(x: Scalar, y: Operand) -> Scalar:
    return _propagate_nan(x.coerce(y), (x < y).select(y, x))


def minimum(x: Scalar, y: Operand) -> Scalar:
    return _propagate_nan(x.coerce(y), (x > y).select(y, x))


def clamp(low: Operand, x: Scalar, high: Operand) -> Scalar:
    return minimum(maximum(x, low), high)


def _propagate_nan(x: Scalar, result: Scalar) -> Scalar:
    return is_nan(x).select(x, result) if x.dtype.kind == "f" else result


def sign(x: Scalar) -> Scalar:
    positive = (x > 0).select(1, x)
    return positive if x.dtype.kind == "u" else (x < 0).select(-1, positive)


def _copy_sign(x: Scalar, magnitude: Scalar) -> Scalar:
    """The non-negative `magnitude` with the sign bit of `x`."""
    return (as_bits(x) < 0).select(-magnitude, magnitude)


def round_half_away(x: Scalar) -> Scalar:
    integer_part = abs(x).apply(Opcode.FLOOR)
    return _copy_sign(x, (abs(x) - integer_part >= 0.5).select(integer_part + 1, integer_part))


def divide(x: Scalar, y: Scalar) -> Scalar:
    """x / y. Integer cases that would trap follow XLA: x / 0 = -1, and MIN / -1 wraps."""
    if x.dtype.kind == "f":
        return x / y
    is_minus_one = y.equals(-1) if y.dtype.kind == "i" else y < y.coerce(0)
    quotient = x / (y.equals(0) | is_minus_one).select(1, y)
    return y.equals(0).select(~x.coerce(0), is_minus_one.select(-x, quotient))


def integer_remainder(x: Scalar, y: Scalar) -> Scalar:
    return x - divide(x, y) * y


def remainder(x: Scalar, y: Scalar) -> Scalar:
    """C's fmod, exactly: long division in float64, 24 bits of the quotient at a time."""
    divisor = abs(y).convert(FLOAT64)

    def subtract_multiple(values: list[Scalar]) -> list[Scalar]:
        (residual,) = values
        leading_bits = (as_bits(residual / divisor) & -(2**29)).bitcast(FLOAT64)
        return [residual - leading_bits.apply(Opcode.FLOOR) * divisor]

    (residual,) = x.builder.loop(
        lambda values: values[0] >= divisor, subtract_multiple, [abs(x).convert(FLOAT64)], {0}
    )
    return _propagate_nan(y, y.equals(0).select(math.nan, _copy_sign(x, residual.convert(x.dtype))))


def shift_left(x: Scalar, bit_count: Scalar) -> Scalar:
    return _is_shift_too_large(bit_count).select(0, x << bit_count)


def shift_right_logical(x: Scalar, bit_count: Scalar) -> Scalar:
    shifted = as_bits(x, "u") >> as_bits(bit_count, "u")
    return _is_shift_too_large(bit_count).select(0, shifted.bitcast(x.dtype))


def shift_right_arithmetic(x: Scalar, bit_count: Scalar) -> Scalar:
    bit_count = _is_shift_too_large(bit_count).select(8 * x.dtype.itemsize - 1, bit_count)
    return (as_bits(x) >> as_bits(bit_count)).bitcast(x.dtype)


def _is_shift_too_large(bit_count: Scalar) -> Scalar:
    return as_bits(bit_count, "u") >= 8 * bit_count.dtype.itemsize


def _evaluate_polynomial(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """c[0] + c[1] x + c[2] x² + ..."""
    total = x.coerce(0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def _expm1_near_zero(x: Scalar) -> Scalar:
    """For |x| <= ln 2 / 2."""
    return x * _evaluate_polynomial(x, [1 / math.factorial(n) for n in range(1, 8)])


def exp(x: Scalar) -> Scalar:
    x = clamp(-110, x, 90)
    exponent = (x * (1 / math.log(2))).apply(Opcode.ROUND)
    residual = x - exponent * _LN2_HEAD - exponent * (math.log(2) - _LN2_HEAD)
    # 2 ** exponent may be out of range although the result is not, so it is applied in halves.
    integer_part = exponent.convert(INT32)
    result = _expm1_near_zero(residual) + 1
    for half in (integer_part >> 1, integer_part - (integer_part >> 1)):
        result = result * ((half + 127) << 23).bitcast(FLOAT32).convert(x.dtype)
    return result


def expm1(x: Scalar) -> Scalar:
    return (abs(x) < math.log(2) / 2).select(_expm1_near_zero(x), exp(x) - 1)


def _log1p_near_zero(x: Scalar) -> Scalar:
    """2 artanh(x / (x + 2)), for 1 + x between √½ and √2."""
    ratio = x / (x + 2)
    return ratio * _evaluate_polynomial(ratio * ratio, [2 / n for n in range(1, 13, 2)])


def log(x: Scalar, dtype: np.dtype = FLOAT32) -> Scalar:
    exponent = (as_bits(x) - as_bits(x.coerce(math.sqrt(0.5)))) >> 23
    mantissa = (as_bits(x) - (exponent << 23)).bitcast(FLOAT32).convert(dtype)
    result = _log1p_near_zero(mantissa - 1) + exponent.convert(dtype) * math.log(2)
    result = (x < math.inf).select((x < 0).select(math.nan, result), x.convert(dtype))
    return (abs(x) < float(np.finfo(FLOAT32).tiny)).select(-math.inf, result)


def log1p(x: Scalar) -> Scalar:
    return (abs(x) < 0.29).select(_log1p_near_zero(x), log(x + 1))


def tanh(x: Scalar) -> Scalar:
    decay = expm1(abs(x) * -2)
    return _copy_sign(x, abs(decay) / (decay + 2))


def power(x: Scalar, y: Scalar) -> Scalar:
    if y.value in (1, 2, 3, 4):
        return math.prod([x] * (int(y.value) - 1), start=x)
    # The exponential magnifies the logarithm's error by y, hence float64.
    magnitude = exp(log(abs(x), FLOAT64) * y.convert(FLOAT64)).convert(FLOAT32)
    is_integer = y.apply(Opcode.FLOOR).equals(y)
    is_odd = is_integer & ~(y * 0.5).apply(Opcode.FLOOR).equals(y * 0.5)
    result = is_odd.select(_copy_sign(x, magnitude), magnitude)
    result = ((x < 0) & ~is_integer).select(math.nan, result)
    return (y.equals(0) | x.equals(1)).select(1, result)


def cbrt(x: Scalar) -> Scalar:
    return _copy_sign(x, exp(log(abs(x), FLOAT64) / 3).convert(FLOAT32))


def _sine_shifted(x: Scalar, quarter_turns: int) -> Scalar:
    """sin(x + quarter_turns π / 2). Whole turns are removed exactly, however large x is."""
    wide = x.convert(FLOAT64)
    turns = wide.coerce(0)
    for limb in _TURNS_PER_RADIAN:
        turns = turns + (wide * limb - (wide * limb).apply(Opcode.ROUND))
    quadrant = (turns * 4).apply(Opcode.ROUND)
    angle = ((turns * 4 - quadrant) * (math.pi / 2)).convert(FLOAT32)
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(11)]
    sine = angle * _evaluate_polynomial(angle * angle, terms[1::2])
    cosine = _evaluate_polynomial(angle * angle, terms[0::2])
    quadrant = quadrant.convert(FLOAT32).convert(INT32) + quarter_turns
    result = (quadrant & 1).equals(0).select(sine, cosine)
    return (quadrant & 2).equals(0).select(result, -result)


def sin(x: Scalar) -> Scalar:
    return _sine_shifted(x, 0)


def cos(x: Scalar) -> Scalar:
    return _sine_shifted(x, 1)


def atan2(y: Scalar, x: Scalar) -> Scalar:
    larger = maximum(abs(x), abs(y))
    slope = larger.equals(0).select(0, minimum(abs(x), abs(y)) / larger)
    is_steep = slope > math.tan(math.pi / 8)
    slope = is_steep.select((slope - 1) / (slope + 1), slope)
    angle = slope * _evaluate_polynomial(
        slope * slope, [(-1) ** n / (2 * n + 1) for n in range(10)]
    )
    angle = is_steep.select(angle + math.pi / 4, angle)
    angle = (abs(y) > abs(x)).select(math.pi / 2 - angle, angle)
    return _copy_sign(y, (as_bits(x) < 0).select(math.pi - angle, angle))
