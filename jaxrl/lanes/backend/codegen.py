"""The interface of a compilation target, and the LLVM helpers that targets share."""

from collections.abc import Sequence
from typing import Protocol

import jax
import llvmlite.binding as llvm

from jaxrl.lanes.ir.program import Program


class Target(Protocol):
    """A processor type. Its `repr` is part of the cache key, so it must cover every option."""

    def compile(self, program: Program) -> bytes: ...

    def launch(
        self, code: bytes, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
    ) -> Sequence[jax.Array]:
        """Stages a call over the leading axis. `arguments[0]` is its length, as one int32."""
        ...


def create_target_machine(triple: str, processor: str, features: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(processor, features, opt=2)


def parse_module(ir: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    # A new context, since the global one is not thread-safe and never frees its types.
    module = llvm.parse_assembly(ir, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    return module
