"""Kernels for NVIDIA GPUs: one lane per thread, as PTX that XLA launches inside its program."""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Literal

import jax

from jaxrl import jax_internals
from jaxrl.lanes.backend import codegen
from jaxrl.lanes.backend.emit import emit
from jaxrl.lanes.backend.outlining import Outliner, Workspace
from jaxrl.lanes.ir.program import Program, UnsupportedError, count_operations

_MAX_PARAMETERS = 512  # CUDA passes at most 4 KiB of them.
# Compute capabilities that LLVM knows. A GPU runs the PTX of its own, and of every earlier one.
_CAPABILITIES = 50, 52, 60, 61, 70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121

# LLVM IR that sets {result} to whether {predicate} holds in any thread of the scope.
_VOTES = {
    "thread": None,
    "warp": "{result} = call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 {predicate})",
    "block": """{result}.in = zext i1 {predicate} to i32
{result}.out = call i32 @llvm.nvvm.barrier0.or(i32 {result}.in)
{result} = icmp ne i32 {result}.out, 0""",
}
# Each correctly rounded instruction expands to a branch and a subroutine call. These do not.
_FAST_INSTRUCTIONS = {
    "div.rn.f32": "div.full.f32",
    "rcp.rn.f32": "rcp.approx.f32",
    "sqrt.rn.f32": "sqrt.approx.f32",
}

# Without minctasm, ptxas may give a large kernel 32 registers in place of 255, to fit more blocks.
_ENTRY = """
define ptx_kernel void @lanes(ptr %count, {buffers}, ptr %scratch)
    "nvvm.maxntid"="{threads}" "nvvm.minctasm"="1" {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %block.start = mul i32 %block, {threads}
  %first.narrow = add i32 %block.start, %thread
  %first = zext i32 %first.narrow to i64
  %rows.narrow = load i32, ptr %count
  %rows = zext i32 %rows.narrow to i64
{frame}
{body}
  ret void
}}
"""
_FIND_WORKSPACE = """
  %workspace.generic = getelementptr [{byte_count} x i8], ptr %scratch, i32 %block
  %workspace = addrspacecast ptr %workspace.generic to ptr addrspace(1)
"""
_HEADER = "// Workspace bytes per block: "


@dataclasses.dataclass(frozen=True)
class Cuda:
    """Code generation options. scripts/benchmark_gpu.py times the alternatives.

    Attributes:
        capability: The compute capability, times 10. `get_target` replaces it by the device's.
        block_size: Threads per block, a multiple of 32.
        branch_scope: The threads that take each branch together. With "block", the warps of a
            block stay at the same instructions, and share their fetches.
        fast_division: float32 division and square root are within 2 ulp, not correctly rounded.
        max_function_size: A program with more operations is split: see `outlining`.
    """

    capability: int = 75
    block_size: int = 32
    branch_scope: Literal["thread", "warp", "block"] = "thread"
    fast_division: bool = False
    max_function_size: int = 55_000  # ptxas takes 60 s and 2.6 GB for a function of 64,000.

    def compile(self, program: Program) -> bytes:
        ir, workspace_bytes = self.generate_ir(program)
        capability = max(x for x in _CAPABILITIES if x <= self.capability)
        # LLVM's default is the first PTX version that has the architecture, so every driver for
        # that GPU reads it. Votes need 6.0.
        features = "+ptx60" if capability < 70 else ""
        machine = codegen.create_target_machine("nvptx64-nvidia-cuda", f"sm_{capability}", features)
        ptx = machine.emit_assembly(codegen.parse_module(ir, machine))
        if self.fast_division:
            for exact, fast in _FAST_INSTRUCTIONS.items():
                ptx = ptx.replace(exact, fast)
        return f"{_HEADER}{workspace_bytes}\n{ptx}".encode()

    def generate_ir(self, program: Program) -> tuple[str, int]:
        """The LLVM IR, and the bytes of workspace that each block needs."""
        count = len(program.inputs) + len(program.outputs)
        if count + 2 > _MAX_PARAMETERS:
            raise UnsupportedError(f"it has {count} arguments and results, too many for CUDA")
        buffers = ", ".join(f"ptr %buffer{k}" for k in range(count))
        outliner = Outliner() if count_operations(program.body) > self.max_function_size else None
        frame, body, slot_dtypes = emit(program, 1, _VOTES[self.branch_scope], outliner)
        functions, workspace_bytes = "", 0
        if outliner:
            workspace = Workspace(slot_dtypes, self.block_size)
            functions, workspace_bytes = outliner.define_functions(workspace), workspace.byte_count
            frame = _FIND_WORKSPACE.format(byte_count=workspace_bytes)
            frame += workspace.define_pointers(body)
        entry = _ENTRY.format(buffers=buffers, threads=self.block_size, frame=frame, body=body)
        return functions + entry, workspace_bytes

    def launch(
        self, code: bytes, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
    ) -> Sequence[jax.Array]:
        block_count = math.ceil(results[0].shape[0] / self.block_size)
        workspace_bytes = int(code[len(_HEADER) : code.index(b"\n")])
        workspace = jax.ShapeDtypeStruct((block_count, max(workspace_bytes, 1)), "uint8")
        fields = {
            "name": "lanes",
            "kernel_type": "ptx",
            "kernel_data": code.decode(),
            **{"grid_x": block_count, "grid_y": 1, "grid_z": 1},
            **{"block_x": self.block_size, "block_y": 1, "block_z": 1},
            "shared_mem_bytes": 0,
        }
        # An MLIR string literal escapes PTX's whitespace as JSON does.
        attributes = {name: json.dumps(value) for name, value in fields.items()}
        call = jax_internals.make_ptx_call([*results, workspace], attributes)
        return call(*arguments)[:-1]


TARGET = Cuda()


def get_oldest_device() -> jax.Device | None:
    """The local GPU of the lowest compute capability. A program can be lowered without one."""
    try:
        return min(jax.local_devices(backend="cuda"), key=_get_capability)
    except RuntimeError:
        return None


def get_target() -> Cuda:
    """`TARGET`, for a compute capability that every local GPU has."""
    device = get_oldest_device()
    return dataclasses.replace(TARGET, capability=_get_capability(device)) if device else TARGET


def _get_capability(device: jax.Device) -> int:
    return round(10 * float(device.compute_capability))
