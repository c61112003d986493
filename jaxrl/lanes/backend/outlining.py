"""Splits a large CUDA kernel into one function for each basic block.

The time and memory of ptxas grow much faster than a function's length, but far less with the
number of functions. Values pass between them through a workspace in global memory, laid out as
[block, slot, thread], so that accesses coalesce and a slot is a constant offset from its thread.
"""

import itertools
import re

import numpy as np

_MIN_LINES = 32  # A shorter basic block stays in the kernel's own function.
_ITEM_SIZES = 1, 2, 4, 8
_SLOT = re.compile(r"%slot(\d+)")

_FUNCTION = """
define internal i1 @part{index}(ptr addrspace(1) noalias %workspace) noinline {{
{pointers}
{body}
  ret i1 {predicate}
}}
"""


class Outliner:
    """Collects the basic blocks that `emit` passes to it."""

    def __init__(self) -> None:
        self._blocks: list[tuple[str, str]] = []

    def __call__(self, lines: list[str], predicate: str) -> list[str]:
        if len(lines) < _MIN_LINES:
            return lines
        call = f"call i1 @part{len(self._blocks)}(ptr addrspace(1) %workspace)"
        self._blocks.append(("\n".join(lines), predicate))
        return [f"{predicate} = {call}" if predicate.startswith("%") else call]

    def define_functions(self, workspace: "Workspace") -> str:
        return "".join(
            _FUNCTION.format(
                index=index, pointers=workspace.define_pointers(body), body=body, predicate=result
            )
            for index, (body, result) in enumerate(self._blocks)
        )


class Workspace:
    """The layout of one thread block's slots, which start at `%workspace`."""

    def __init__(self, slot_dtypes: dict[int, np.dtype], block_size: int) -> None:
        self._item_sizes = {slot: dtype.itemsize for slot, dtype in slot_dtypes.items()}
        sizes = (block_size * size for size in self._item_sizes.values())
        *offsets, self.byte_count = itertools.accumulate(sizes, initial=0)
        self._offsets = dict(zip(slot_dtypes, offsets, strict=True))

    def define_pointers(self, body: str) -> str:
        """IR that defines each `%slot<n>` that `body` uses, for the current thread."""
        lines = [
            "%lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()",
            "%slots = addrspacecast ptr addrspace(1) %workspace to ptr",
            *(f"%slots{n} = getelementptr [{n} x i8], ptr %slots, i32 %lane" for n in _ITEM_SIZES),
        ]
        for slot in map(int, dict.fromkeys(_SLOT.findall(body))):
            base, offset = f"%slots{self._item_sizes[slot]}", self._offsets[slot]
            lines.append(f"%slot{slot} = getelementptr inbounds i8, ptr {base}, i64 {offset}")
        return "\n".join(lines)
