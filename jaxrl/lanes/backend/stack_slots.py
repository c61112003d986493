"""Assigns a stack slot to each value that outlives its basic block.

Left to LLVM, thousands of values that live across thousands of jumps take minutes to allocate.
A phi is coalesced with the value that it replaces, so that a skipped branch needs no copy.
"""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxrl.lanes.backend.cfg import BasicBlock
from jaxrl.lanes.ir.program import Opcode, Scalar


@dataclass(eq=False)
class _LiveInterval:
    """The live interval of a stack slot, and the values that are coalesced into it."""

    start: int
    end: int
    values: list[Scalar]
    in_memory: bool = False


def assign_slots(blocks: Sequence[BasicBlock], outputs: Iterable[Scalar]) -> dict[Scalar, int]:
    """Maps values to slot indices by linear scan. A slot is reused only for the same dtype."""
    liveness = _Liveness(blocks, outputs)
    liveness.coalesce()
    slots: dict[Scalar, int] = {}
    slot_indices = itertools.count()
    free: dict[np.dtype, list[int]] = defaultdict(list)
    active: list[tuple[int, int, np.dtype]] = []
    intervals = dict.fromkeys(x for x in liveness.intervals.values() if x.in_memory)
    for interval in sorted(intervals, key=lambda interval: interval.start):
        while active and active[0][0] <= interval.start:
            _, slot, dtype = heapq.heappop(active)
            free[dtype].append(slot)
        dtype = interval.values[0].dtype
        slot = free[dtype].pop() if free[dtype] else next(slot_indices)
        heapq.heappush(active, (interval.end, slot, dtype))
        slots |= dict.fromkeys(interval.values, slot)
    return slots


class _Liveness:
    """Computes live intervals.

    Time counts instructions, and a block's phi copies as one more. Each reads before it writes.
    """

    def __init__(self, blocks: Sequence[BasicBlock], outputs: Iterable[Scalar]) -> None:
        self.intervals: dict[Scalar, _LiveInterval] = {}
        self._write_times: dict[Scalar, int] = {}  # For a loop phi, the loop's entry.
        self._entry_values: dict[Scalar, Scalar] = {}
        self._back_edge_copies: list[tuple[Scalar, Scalar, int]] = []
        self._loops: list[tuple[int, int]] = []

        starts = [0, *itertools.accumulate(len(x.instructions) + 1 for x in blocks)]
        loop_ends = {
            x.target: starts[index + 1] - 1
            for index, x in enumerate(blocks)
            if x.target is not None and x.condition is None
        }
        for index, block in enumerate(blocks):
            self._block_start = starts[index]
            if index in loop_ends:
                self._loops.append((starts[index], loop_ends[index]))
            for time, x in enumerate(block.instructions, starts[index]):
                self._record_uses(x.args, time)
                self._record_definition(x, time)
            self._visit_terminator(block, starts[index + 1] - 1)
        self._record_uses(outputs, starts[-1])

    def coalesce(self) -> None:
        """Merges a phi with its source if the source's last use precedes the phi's next write."""
        for x, source in self._entry_values.items():
            if source.value is None and self.intervals[source].end <= self._write_times[x]:
                self._merge_intervals(source, x)
        for x, next_value, last_read in self._back_edge_copies:
            # A loop-invariant value, or another loop phi, must not be overwritten.
            if next_value.value is None and self.intervals[next_value].start > self._write_times[x]:
                starts_as_x = self._entry_values.get(next_value) is x
                overwrite_time = (
                    self._write_times[next_value]
                    if starts_as_x
                    else self.intervals[next_value].start
                )
                if last_read <= overwrite_time:
                    self._merge_intervals(x, next_value)

    def _merge_intervals(self, first: Scalar, second: Scalar) -> None:
        kept, merged = self.intervals[first], self.intervals[second]
        kept.end, kept.in_memory = max(kept.end, merged.end), True
        kept.values += merged.values
        self.intervals |= dict.fromkeys(merged.values, kept)

    def _visit_terminator(self, block: BasicBlock, time: int) -> None:
        self._record_uses(filter(None, [*block.phi_copies.values(), block.condition]), time)
        if block.target is not None and block.condition is None:
            self._loops.pop()
            for x, next_value in block.phi_copies.items():
                self._back_edge_copies.append((x, next_value, self.intervals[x].end))
                self.intervals[x].end = time + 1
        else:
            for x, source in block.phi_copies.items():
                self._record_definition(x, time)
                self.intervals[x].in_memory = True
                self._entry_values[x] = source

    def _record_definition(self, x: Scalar, time: int) -> None:
        self._write_times[x] = time
        self.intervals.setdefault(x, _LiveInterval(time, time, [x])).end = time + 1

    def _record_uses(self, scalars: Iterable[Scalar], time: int) -> None:
        for x in scalars:
            if x.value is None:
                interval = self.intervals[x]
                interval.in_memory |= interval.start < self._block_start
                # A value that is defined before a loop is live until that loop ends. A loop phi is
                # initialized just before its loop, but is redefined in each iteration.
                definition_time = interval.start + (x.op is Opcode.LOOP_PHI)
                last_use = next(
                    (end + 1 for start, end in self._loops if start > definition_time), time
                )
                interval.end = max(interval.end, last_use)
