"""The scalar IR: the computation of one lane, in static single-assignment (SSA) form."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from jaxrl.lanes.ir.builder import Builder

BOOL = np.dtype(np.bool_)
INT32 = np.dtype(np.int32)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)

type Operand = Scalar | float


class Opcode(enum.StrEnum):
    """The operation that defines a `Scalar`. Its operands' dtype selects the LLVM instruction."""

    INPUT = enum.auto()
    CONSTANT = enum.auto()
    LOOP_PHI = enum.auto()  # args: initial value, next value, the loop's condition
    BRANCH_PHI = enum.auto()  # args: value if taken, value if skipped, the branch's condition
    SELECT = enum.auto()  # args: condition, value if true, value if false

    # Unary.
    NEG = enum.auto()
    ABS = enum.auto()
    SQRT = enum.auto()
    FLOOR = enum.auto()
    ROUND = enum.auto()  # Ties round to even.
    CONVERT = enum.auto()  # Saturates from float to integer.
    BITCAST = enum.auto()

    # Binary.
    ADD = enum.auto()
    SUB = enum.auto()
    MUL = enum.auto()
    DIV = enum.auto()  # Truncates for integers.
    AND = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    SHL = enum.auto()
    SHR = enum.auto()  # Arithmetic for signed integers, logical for unsigned ones.
    LT = enum.auto()
    LE = enum.auto()
    EQ = enum.auto()


class UnsupportedError(Exception):
    """The function cannot be compiled to a kernel. The message gives the reason."""


class Scalar:
    """An SSA value, and the instruction that defines it. Its operators emit instructions.

    `==` keeps its meaning of identity, so that scalars can be dictionary keys; use `equals`.
    """

    __slots__ = ("args", "builder", "dtype", "index", "op", "value")

    def __init__(
        self, builder: Builder, index: int, op: Opcode, dtype: np.dtype, args: tuple[Scalar, ...]
    ) -> None:
        self.builder = builder
        self.index = index
        self.op = op
        self.dtype = dtype
        self.args = args
        self.value: Any = None  # A NumPy scalar, for constants only.

    def coerce(self, other: Operand) -> Scalar:
        """Converts a Python number to a constant of this dtype. A `Scalar` is returned as it is."""
        return other if isinstance(other, Scalar) else self.builder.constant(other, self.dtype)

    def apply(
        self, op: Opcode, other: Operand | None = None, dtype: np.dtype | None = None
    ) -> Scalar:
        args = (self,) if other is None else (self, self.coerce(other))
        return self.builder.apply(op, self.dtype if dtype is None else dtype, args)

    def __add__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.OR if self.dtype == BOOL else Opcode.ADD, other)

    def __sub__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.SUB, other)

    def __mul__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.AND if self.dtype == BOOL else Opcode.MUL, other)

    def __truediv__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.DIV, other)

    def __rsub__(self, other: float) -> Scalar:
        return self.coerce(other) - self

    def __rtruediv__(self, other: float) -> Scalar:
        return self.coerce(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Scalar:
        return self.apply(Opcode.NEG) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Scalar:
        return self.apply(Opcode.ABS) if self.dtype.kind == "f" else (self < 0).select(-self, self)

    def __and__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.AND, other)

    def __or__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.OR, other)

    def __xor__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.XOR, other)

    def __invert__(self) -> Scalar:
        return self ^ ~self.dtype.type(0)

    def __lshift__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.SHL, other)

    def __rshift__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.SHR, other)

    def __lt__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.LT, other, dtype=BOOL)

    def __le__(self, other: Operand) -> Scalar:
        return self.apply(Opcode.LE, other, dtype=BOOL)

    def __gt__(self, other: Operand) -> Scalar:
        return self.coerce(other) < self

    def __ge__(self, other: Operand) -> Scalar:
        return self.coerce(other) <= self

    def equals(self, other: Operand) -> Scalar:
        return self.apply(Opcode.EQ, other, dtype=BOOL)

    def select(self, if_true: Operand, if_false: Operand) -> Scalar:
        """`if_true if self else if_false`. At most one of the two may be a Python number."""
        typed = if_true if isinstance(if_true, Scalar) else if_false
        assert isinstance(typed, Scalar)
        return self.builder.apply(
            Opcode.SELECT, typed.dtype, (self, typed.coerce(if_true), typed.coerce(if_false))
        )

    def convert(self, dtype: np.dtype) -> Scalar:
        if dtype == self.dtype:
            return self
        return ~self.equals(0) if dtype == BOOL else self.apply(Opcode.CONVERT, dtype=dtype)

    def bitcast(self, dtype: np.dtype) -> Scalar:
        return self if dtype == self.dtype else self.apply(Opcode.BITCAST, dtype=dtype)


@dataclass(eq=False)
class Loop:
    """Repeats `test` and then `body` while `condition` is true in any lane.

    `results` are the loop-carried values, each a `LOOP_PHI`.
    """

    results: list[Scalar]
    test: Block
    condition: Scalar
    body: Block


@dataclass(eq=False)
class Branch:
    """Runs `body` only if `condition` is true in some lane.

    `otherwise` maps each live-out value of `body` to its value when the branch is skipped.
    """

    condition: Scalar
    body: Block
    otherwise: dict[Scalar, Scalar]


type Statement = Scalar | Loop | Branch
type Block = list[Statement]


@dataclass
class Program:
    """`inputs` and `outputs` hold the scalars of each argument and result, in row-major order."""

    inputs: list[list[Scalar]]
    body: Block
    outputs: list[list[Scalar]]


def count_operations(block: Block) -> int:
    """The static instruction count, including nested loops and branches."""
    nested = (
        x.test + x.body if isinstance(x, Loop) else x.body
        for x in block
        if not isinstance(x, Scalar)
    )
    return sum(isinstance(x, Scalar) for x in block) + sum(map(count_operations, nested))
