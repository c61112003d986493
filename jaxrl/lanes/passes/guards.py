"""Finds work that can be skipped when a mask is false in every lane.

Array code has no `if`: it computes every possible contact, and multiplies by a mask. Three kinds
of instruction can then be left out, without changing any lane's finite result:

- One that is zero wherever the mask is false.
- One that adds such a zero to something.
- One that is used only by such instructions.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from jaxrl.lanes.ir.program import BOOL, Block, Branch, Loop, Opcode, Program, Scalar, Statement

_MIN_ZEROED_VALUES = 24  # A mask that zeroes fewer values saves less than its jumps cost.
_NO_MASKS: frozenset[Scalar] = frozenset()


class Guard(NamedTuple):
    """If `mask` is false in all lanes, the instruction equals `otherwise`, or is not read."""

    mask: Scalar
    otherwise: Scalar | None


def find_guards(program: Program) -> dict[Scalar, Guard]:
    zeros = _KnownZeroAnalysis()
    zeros.visit(program.body, depth=0)
    uses = _UseAnalysis(zeros.select_masks())
    uses.mark_unconditional_use(*(scalar for result in program.outputs for scalar in result))
    uses.visit(program.body, _find_booleans(x for argument in program.inputs for x in argument))
    return uses.guards


def _is_zero(x: Scalar) -> bool:
    return x.value is not None and x.value == 0


def _find_booleans(block: Iterable[Statement]) -> set[Scalar]:
    return {x for x in block if isinstance(x, Scalar) and x.dtype == BOOL}


class _KnownZeroAnalysis:
    """A forward analysis: for each value, the masks whose being false implies that it is zero."""

    def __init__(self) -> None:
        self.masks: dict[Scalar, frozenset[Scalar]] = {}
        self.depths: dict[Scalar, int] = {}

    def select_masks(self) -> dict[Scalar, Scalar]:
        """For each value, its outermost mask. Ties go to the mask that zeroes the most values."""
        counts = Counter(mask for masks in self.masks.values() for mask in masks)
        ranks = {
            mask: (self.depths.get(mask, 0), -count, mask.index)
            for mask, count in counts.items()
            if count >= _MIN_ZEROED_VALUES
        }
        candidates = ((x, masks & ranks.keys()) for x, masks in self.masks.items() if masks)
        return {x: min(masks, key=ranks.__getitem__) for x, masks in candidates if masks}

    def visit(self, block: Block, depth: int) -> None:
        for statement in block:
            if isinstance(statement, Loop):
                self._visit_loop(statement, depth + 1)
            elif isinstance(statement, Branch):
                self.visit(statement.body, depth + 1)
            else:
                self.masks[statement] = self._infer_masks(statement)
                if statement.dtype == BOOL:
                    self.depths[statement] = depth

    def _visit_loop(self, loop: Loop, depth: int) -> None:
        """Gives each loop phi the masks of its initial value, and narrows them to a fixed point."""
        kept = {x: self._get_masks(x.args[0]) for x in loop.results}
        self.depths |= dict.fromkeys(loop.results, depth)
        while True:
            self.masks |= kept
            self.visit(loop.test + loop.body, depth)
            narrowed = {x: masks & self._get_masks(x.args[1]) for x, masks in kept.items()}
            if narrowed == kept:
                return
            kept = narrowed

    def _infer_masks(self, x: Scalar) -> frozenset[Scalar]:
        first, *others = x.args
        if x.op in (Opcode.MUL, Opcode.AND):
            return self._get_masks(first) | self._get_masks(others[0])
        if x.op in (Opcode.ADD, Opcode.SUB, Opcode.OR):
            return self._get_masks(first) & self._get_masks(others[0])
        if x.op is Opcode.SELECT and _is_zero(others[1]):
            return self._get_masks(first) | self._get_masks(others[0]) | {first}
        if x.op is Opcode.SELECT:
            return self._get_masks(others[0]) & self._get_masks(others[1])
        if x.op is Opcode.CONVERT and first.dtype == BOOL:
            return self._get_masks(first) | {first}
        if x.op in (Opcode.NEG, Opcode.ABS, Opcode.CONVERT) or (
            x.op is Opcode.LT and _is_zero(others[0])
        ):
            return self._get_masks(first)
        return _NO_MASKS

    def _get_masks(self, x: Scalar) -> frozenset[Scalar]:
        return self.masks.get(x, _NO_MASKS)


class _UseAnalysis:
    """A backward analysis: for each value, the mask that guards all of its uses, if one does."""

    def __init__(self, zero_outside: dict[Scalar, Scalar]) -> None:
        self.zero_outside = zero_outside
        self.guards: dict[Scalar, Guard] = {}
        self._use_masks: dict[Scalar, Scalar | None] = {}

    def mark_unconditional_use(self, *scalars: Scalar) -> None:
        self._use_masks.update(dict.fromkeys(scalars))

    def visit(self, block: Block, visible: set[Scalar]) -> None:
        """`visible` holds the masks that the enclosing blocks compute."""
        visible = visible | _find_booleans(block)
        for statement in reversed(block):
            if isinstance(statement, Loop):
                self.mark_unconditional_use(*(arg for x in statement.results for arg in x.args))
                self.visit(statement.body, visible | _find_booleans(statement.test))
                self.visit(statement.test, visible)
            elif isinstance(statement, Branch):
                self.mark_unconditional_use(*statement.otherwise, *statement.otherwise.values())
                self.mark_unconditional_use(statement.condition)
                self.visit(statement.body, visible)
            else:
                self._insert_guard(statement, visible)

    def _insert_guard(self, x: Scalar, visible: set[Scalar]) -> None:
        use_mask = self._use_masks[x]
        guard = Guard(use_mask, None) if use_mask in visible else self._get_direct_guard(x)
        mask = guard and guard.mask
        for (
            arg
        ) in x.args:  # Uses under different masks, or an unguarded use, make it unconditional.
            self._use_masks[arg] = mask if self._use_masks.get(arg, mask) is mask else None
        if guard:
            self.guards[x] = guard
            self.mark_unconditional_use(*filter(None, guard))

    def _get_direct_guard(self, x: Scalar) -> Guard | None:
        if mask := self.zero_outside.get(x):
            # The loop phi is zero under the same mask, so reusing it saves a copy.
            kept = x.op is Opcode.SELECT and x.args[2].op is Opcode.LOOP_PHI
            return Guard(mask, x.args[2] if kept else x.coerce(0))
        operand_orders = {Opcode.ADD: (x.args, x.args[::-1]), Opcode.SUB: (x.args,)}.get(x.op, ())
        guards = [
            Guard(self.zero_outside[term], total)
            for total, term in operand_orders
            if term in self.zero_outside
        ]
        return max(guards, key=lambda guard: guard.mask.index, default=None)
