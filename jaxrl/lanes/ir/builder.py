"""Builds the scalar IR, with constant folding, simplification and divergent control flow."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from jaxrl.lanes.ir import simplify
from jaxrl.lanes.ir.program import BOOL, Block, Branch, Loop, Opcode, Scalar, UnsupportedError

MAX_INSTRUCTIONS = 1_000_000  # Beyond this, LLVM takes many minutes.


class Builder:
    """Appends instructions to `block`. Equal constants and expressions are interned (CSE)."""

    def __init__(self) -> None:
        self.block: Block = []
        self._indices = itertools.count()
        self._instruction_count = 0
        self._constants: dict[tuple[np.dtype, bytes], Scalar] = {}
        self._expressions: dict[tuple[Opcode, np.dtype, tuple[Scalar, ...]], Scalar] = {}
        self._folded: dict[tuple[Opcode, np.dtype, tuple[Scalar, ...]], Scalar] = {}
        # The execution mask of the current block. Inactive lanes compute values that are
        # discarded, and must not prolong a loop.
        self._active = self.constant(True, BOOL)

    def create_value(self, op: Opcode, dtype: np.dtype, args: tuple[Scalar, ...] = ()) -> Scalar:
        """Creates a value without appending it to `block`, as for an input or a phi."""
        return Scalar(self, next(self._indices), op, dtype, args)

    def constant(self, value: float | np.generic, dtype: np.dtype) -> Scalar:
        value = dtype.type(value)
        key = dtype, value.tobytes()
        if key not in self._constants:
            self._constants[key] = self.create_value(Opcode.CONSTANT, dtype)
            self._constants[key].value = value
        return self._constants[key]

    def apply(self, op: Opcode, dtype: np.dtype, args: tuple[Scalar, ...]) -> Scalar:
        """Returns `op(*args)`. An instruction is added only if it cannot be folded or reused."""
        for arg in args:  # Several times faster than `all`, and this runs millions of times.
            if arg.value is None:
                break
        else:
            return self._fold(op, dtype, args)
        if op in simplify.COMMUTATIVE:
            x, y = args
            if x.value is not None or (y.value is None and y.index < x.index):
                args = y, x
        existing = simplify.rewrite(op, args) or self._expressions.get((op, dtype, args))
        if existing:
            return existing
        self._instruction_count += 1
        if self._instruction_count > MAX_INSTRUCTIONS:
            raise UnsupportedError(f"it needs over {MAX_INSTRUCTIONS:,} scalar operations")
        scalar = self._expressions[op, dtype, args] = self.create_value(op, dtype, args)
        self.block.append(scalar)
        return scalar

    def _fold(self, op: Opcode, dtype: np.dtype, args: tuple[Scalar, ...]) -> Scalar:
        key = op, dtype, args
        if (folded := self._folded.get(key)) is None:
            value = simplify.fold(op, dtype, [arg.value for arg in args])
            folded = self._folded[key] = self.constant(value, dtype)
        return folded

    def loop(
        self,
        test: Callable[[list[Scalar]], Scalar],
        body: Callable[[list[Scalar]], list[Scalar]],
        initial: list[Scalar],
        carried_indices: set[int],
    ) -> list[Scalar]:
        """`while test(values): values = body(values)`, where a finished lane keeps its values.

        Only the values that the body changes are loop-carried, so constants stay constants.
        `carried_indices` is an initial estimate of them, which grows to a fixed point.
        """
        initial_instruction_count = self._instruction_count
        while True:
            self._instruction_count = initial_instruction_count
            current = [
                self.create_value(Opcode.LOOP_PHI, first.dtype)
                if index in carried_indices
                else first
                for index, first in enumerate(initial)
            ]
            with self._open_scope(self._active) as test_block:
                condition = self._active & test(current)
                with self._open_scope(condition) as body_block:
                    updated = body(current)
                    next_values = list(map(condition.select, updated, current))
            changed = {k for k, value in enumerate(updated) if value is not current[k]}
            if changed <= carried_indices:
                break
            carried_indices = carried_indices | changed
        for k in carried_indices:
            current[k].args = initial[k], next_values[k], condition
        carried = [current[k] for k in sorted(carried_indices)]
        self.block.append(Loop(carried, test_block, condition, body_block))
        # A value that was carried needlessly is replaced by its initial value after the loop.
        return [
            first if last is first or last is x else x
            for first, x, last in zip(initial, current, updated, strict=True)
        ]

    def branch(
        self, condition: Scalar, body: Callable[[], list[Scalar]], otherwise: list[Scalar] | None
    ) -> list[Scalar]:
        """`body() if condition else otherwise`. The body is skipped when no lane needs it.

        Pass `otherwise=None` if the other lanes' results will not be used.
        """
        taken = self._active & condition
        start_index = next(self._indices)
        with self._open_scope(taken) as block:
            results = body()
            inside = [k for k, x in enumerate(results) if x.index > start_index and x.value is None]
            skipped = otherwise or [x.coerce(0) for x in results]
            taken_values = {
                k: condition.select(results[k], skipped[k]) if otherwise else results[k]
                for k in inside
            }
        # A phi is opaque to `simplify`, so no rewrite refers to a value inside the branch.
        phis = {
            k: self.create_value(Opcode.BRANCH_PHI, x.dtype, (x, skipped[k], taken))
            for k, x in taken_values.items()
        }
        block += phis.values()
        self.block.append(Branch(taken, block, {x: skipped[k] for k, x in phis.items()}))
        return [
            phis.get(k) or (condition.select(x, skipped[k]) if otherwise else x)
            for k, x in enumerate(results)
        ]

    @contextmanager
    def _open_scope(self, active: Scalar) -> Iterator[Block]:
        """Opens a nested block under the mask `active`. Its expressions are not reused outside."""
        outer, expression_count = (self.block, self._active), len(self._expressions)
        self.block, self._active = [], active
        yield self.block
        self.block, self._active = outer
        while len(self._expressions) > expression_count:
            self._expressions.popitem()
