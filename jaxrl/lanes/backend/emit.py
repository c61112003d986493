"""Writes a scalar program as LLVM IR in which every scalar is a vector, with one row per lane."""

import itertools
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from jaxrl.lanes.backend.cfg import BasicBlock, linearize
from jaxrl.lanes.backend.stack_slots import assign_slots
from jaxrl.lanes.ir.program import BOOL, Opcode, Program, Scalar

# Each op's instruction for floats, signed integers and unsigned integers (booleans included).
_INSTRUCTIONS = {
    Opcode.ADD: ("fadd contract", "add", "add"),
    Opcode.SUB: ("fsub contract", "sub", "sub"),
    Opcode.MUL: ("fmul contract", "mul", "mul"),
    Opcode.DIV: ("fdiv", "sdiv", "udiv"),
    Opcode.NEG: ("fneg contract", None, None),
    Opcode.AND: (None, "and", "and"),
    Opcode.OR: (None, "or", "or"),
    Opcode.XOR: (None, "xor", "xor"),
    Opcode.SHL: (None, "shl", "shl"),
    Opcode.SHR: (None, "ashr", "lshr"),
    Opcode.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    Opcode.LE: ("fcmp ole", "icmp sle", "icmp ule"),
    Opcode.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
}
_COLUMN_BY_KIND = {"f": 0, "i": 1, "u": 2, "b": 2}
_INTRINSICS = {
    Opcode.ABS: "fabs",
    Opcode.SQRT: "sqrt",
    Opcode.FLOOR: "floor",
    Opcode.ROUND: "roundeven",
}
_BYTE = np.dtype(np.uint8)  # How XLA stores a boolean.
_ACCESSES_PER_BLOCK = 32  # LLVM's time grows with the square of a block's scatters.


# Takes the IR of one basic block and its branch predicate, and returns IR to run in its place.
type Outliner = Callable[[list[str], str], list[str]]


class Code(NamedTuple):
    frame: str  # For the function's first block. It defines `%slot<n>` for each of `slot_dtypes`.
    body: str
    slot_dtypes: dict[int, np.dtype]


def emit(
    program: Program, width: int, vote: str | None = None, outline: Outliner | None = None
) -> Code:
    """Returns the IR of a function body, which each target wraps in its entry point.

    It computes `width` rows, starting at row `%first` of `%rows` (both i64). The pointers
    `%buffer0`, `%buffer1`... point to the row-major arguments and then the results. `vote`
    is IR that combines a branch's `{predicate}` with those of other threads into `{result}`.
    """
    blocks = linearize(program)
    slots = assign_slots(blocks, (scalar for result in program.outputs for scalar in result))
    emitter = _Emitter(width, slots, vote)
    emitter.emit_row_indices()
    for buffer, scalars in enumerate(program.inputs):
        for scalar, addresses in emitter.emit_addresses(buffer, scalars):
            emitter.load(scalar, addresses)
    for index, block in enumerate(blocks[:-1]):
        first_line = len(emitter.lines)
        emitter.emit_instructions(block.instructions)
        predicate = emitter.finish_block(block)
        if outline and index:  # The first block reads the values that were loaded above.
            emitter.lines[first_line:] = outline(emitter.lines[first_line:], predicate)
        emitter.emit_terminator(block, predicate, next_index=index + 1)
    for buffer, scalars in enumerate(program.outputs, len(program.inputs)):
        for scalar, addresses in emitter.emit_addresses(buffer, scalars):
            emitter.store(scalar, addresses)
    emitter.lines += "br label %stored", "stored:"
    slot_dtypes = {slot: scalar.dtype for scalar, slot in slots.items()}
    return Code(emitter.format_frame(slot_dtypes), "\n".join(emitter.lines), slot_dtypes)


def _format_element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"


def _format_literal(scalar: Scalar) -> str:
    element_type = _format_element_type(scalar.dtype)
    if scalar.dtype.kind == "f":  # A float literal is the bits of a double.
        return f"splat ({element_type} 0x{struct.pack('>d', scalar.value).hex()})"
    return f"splat ({element_type} {int(scalar.value)})"


def _format_call(intrinsic: str, result_type: str, *arguments: str) -> str:
    # LLVM's parser declares an intrinsic, and completes its name, from the call's types.
    return f"call {result_type} @llvm.{intrinsic}({', '.join(arguments)})"


class _Emitter:
    def __init__(self, width: int, slots: dict[Scalar, int], vote: str | None) -> None:
        self.width, self.slots, self.vote = width, slots, vote
        self.lines: list[str] = []
        self._temporary_indices, self._access_counter = itertools.count(), itertools.count(1)
        self._value_names: dict[Scalar, str] = {}  # Values computed or loaded in this block.
        self._all_lanes = f"<{width} x i1> splat (i1 1)"

    def format_frame(self, dtypes: dict[int, np.dtype]) -> str:
        """One `alloca` for each stack slot. For a GPU, LLVM promotes them to registers."""
        return "\n".join(f"%slot{slot} = alloca {self._get_type(x)}" for slot, x in dtypes.items())

    def emit_row_indices(self) -> None:
        """Lanes past the end repeat the last row, so they need no mask and compute no garbage."""
        vector = f"<{self.width} x i64>"
        steps = ", ".join(f"i64 {lane}" for lane in range(self.width))
        rows = self._define(f"add {vector} {self._splat('%first')}, <{steps}>")
        last = self._splat(self._define("sub i64 %rows, 1"))
        smaller = _format_call("umin", vector, f"{vector} {rows}", f"{vector} {last}")
        self.lines.append(f"%row = {smaller}")

    def emit_addresses(self, buffer: int, scalars: list[Scalar]) -> Iterator[tuple[Scalar, str]]:
        """Yields each scalar of an array with its vector of pointers, one for each lane."""
        for offset, scalar in enumerate(scalars):
            if (count := next(self._access_counter)) % _ACCESSES_PER_BLOCK == 0:
                self.lines += self._make_opaque_branch(f"access{count}"), f"access{count}:"
            row = f"[{len(scalars)} x i{8 * scalar.dtype.itemsize}]"
            indices = f"<{self.width} x i64> %row, i64 {offset}"
            pointers = self._define(f"getelementptr {row}, ptr %buffer{buffer}, {indices}")
            yield scalar, f"<{self.width} x ptr> align {scalar.dtype.itemsize} {pointers}"

    def load(self, scalar: Scalar, addresses: str) -> None:
        stored = self._get_type(_BYTE if scalar.dtype == BOOL else scalar.dtype)
        value = _format_call(
            "masked.gather", stored, addresses, self._all_lanes, f"{stored} poison"
        )
        if scalar.dtype == BOOL:
            value = f"icmp ne {stored} {self._define(value)}, zeroinitializer"
        self._assign(scalar, self._define(value))

    def store(self, scalar: Scalar, addresses: str) -> None:
        value = self._get_argument(scalar)
        if scalar.dtype == BOOL:
            byte = self._get_type(_BYTE)
            value = f"{byte} {self._define(f'zext {value} to {byte}')}"
        self.lines.append(_format_call("masked.scatter", "void", value, addresses, self._all_lanes))

    def emit_instructions(self, instructions: list[Scalar]) -> None:
        for scalar in instructions:
            if scalar.op is Opcode.BRANCH_PHI:
                self._assign(scalar, self._get_operand(scalar.args[0]))
            elif scalar.op is not Opcode.INPUT:
                self._assign(scalar, self._define(self._format_instruction(scalar)))

    def finish_block(self, block: BasicBlock) -> str:
        """Emits the phi copies. Returns the branch predicate, or "true" if unconditional."""
        predicate = "true"
        if block.condition:
            bits = self._define(f"bitcast {self._get_argument(block.condition)} to i{self.width}")
            predicate = self._define(f"icmp ne i{self.width} {bits}, 0")
        copies = {
            destination: self._get_operand(source)
            for destination, source in block.phi_copies.items()
            if self.slots[destination] != self.slots.get(source)
        }
        for destination, name in copies.items():
            self._assign(destination, name)
        self._value_names.clear()
        return predicate

    def emit_terminator(self, block: BasicBlock, predicate: str, next_index: int) -> None:
        next_label, target = f"bb{next_index}", f"bb{block.target}"
        if block.condition:
            if self.vote:
                self.lines.append(self.vote.format(predicate=predicate, result=f"{predicate}.any"))
                predicate += ".any"
            jump = f"br i1 {predicate}, label %{next_label}, label %{target}"
        elif block.is_full:
            jump = self._make_opaque_branch(next_label)
        else:
            jump = f"br label %{next_label if block.target is None else target}"
        self.lines += jump, f"{next_label}:"

    def _make_opaque_branch(self, label: str) -> str:
        """An always-taken branch to `label` that keeps LLVM from merging two blocks."""
        return f"br i1 {self._define('icmp ne i64 %rows, 0')}, label %{label}, label %stored"

    def _assign(self, scalar: Scalar, name: str) -> None:
        self._value_names[scalar] = name
        if scalar in self.slots:
            self.lines.append(f"store {self._get_argument(scalar)}, ptr %slot{self.slots[scalar]}")

    def _get_operand(self, scalar: Scalar) -> str:
        if scalar.value is not None:
            return _format_literal(scalar)
        if scalar not in self._value_names:
            slot = f"ptr %slot{self.slots[scalar]}"
            self._value_names[scalar] = self._define(f"load {self._get_type(scalar.dtype)}, {slot}")
        return self._value_names[scalar]

    def _format_instruction(self, scalar: Scalar) -> str:
        op, (first, *others) = scalar.op, scalar.args
        if op in _INSTRUCTIONS:
            operands = ", ".join([self._get_argument(first), *map(self._get_operand, others)])
            return f"{_INSTRUCTIONS[op][_COLUMN_BY_KIND[first.dtype.kind]]} {operands}"
        if op in _INTRINSICS:
            return _format_call(
                _INTRINSICS[op], self._get_type(scalar.dtype), self._get_argument(first)
            )
        if op is Opcode.SELECT:
            return "select " + ", ".join(map(self._get_argument, scalar.args))
        cast = "bitcast" if op is Opcode.BITCAST else _select_conversion(first.dtype, scalar.dtype)
        if cast.endswith(".sat"):
            return _format_call(cast, self._get_type(scalar.dtype), self._get_argument(first))
        return f"{cast} {self._get_argument(first)} to {self._get_type(scalar.dtype)}"

    def _splat(self, integer: str) -> str:
        one = self._define(f"bitcast i64 {integer} to <1 x i64>")
        mask = f"<{self.width} x i32> zeroinitializer"
        return self._define(f"shufflevector <1 x i64> {one}, <1 x i64> poison, {mask}")

    def _get_type(self, dtype: np.dtype) -> str:
        return f"<{self.width} x {_format_element_type(dtype)}>"

    def _get_argument(self, scalar: Scalar) -> str:
        """The operand, preceded by its type."""
        return f"{self._get_type(scalar.dtype)} {self._get_operand(scalar)}"

    def _define(self, instruction: str) -> str:
        name = f"%t{next(self._temporary_indices)}"
        self.lines.append(f"{name} = {instruction}")
        return name


def _select_conversion(source: np.dtype, target: np.dtype) -> str:
    if source.kind == "f":
        if target.kind == "f":
            return "fpext" if target.itemsize > source.itemsize else "fptrunc"
        return "fptosi.sat" if target.kind == "i" else "fptoui.sat"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if source == BOOL or target.itemsize > source.itemsize:
        return "sext" if source.kind == "i" else "zext"
    return "trunc" if target.itemsize < source.itemsize else "bitcast"
