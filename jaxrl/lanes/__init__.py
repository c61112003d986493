"""A faster `jax.vmap` for functions with a small state.

A function passes through these modules, in this order:

    frontend/tracing        JAX function -> StableHLO
    frontend/stablehlo      StableHLO -> plain Python objects
    frontend/scalarization  every array becomes its scalars, by the `rules/`
    ir/builder              scalars -> an `ir/program`, with constant folding and CSE
    passes/dead_code        dead code is eliminated
    passes/guards           instructions that a false mask lets a lane skip are found
    passes/schedule         instructions are ordered, and guarded ones grouped into branches
    backend/cfg             loops and branches -> basic blocks
    backend/stack_slots     values that outlive a basic block get stack slots
    backend/emit            basic blocks -> LLVM IR, one instance of the function per vector lane
    backend/cpu, cuda       LLVM IR -> machine code, and the call that launches it

`primitive` registers the kernel with JAX's transformations, and `cache` stores it on disk.
`gpu_checks` rejects a GPU kernel that is too large or wrong.
`linking` lets XLA compile a program before its kernels exist.
`kernels/` are written by hand. `ir/printing` formats a program as text.
"""

from jaxrl.lanes.api import vectorize
from jaxrl.lanes.backend.cpu import vector_width

__all__ = ["vector_width", "vectorize"]
