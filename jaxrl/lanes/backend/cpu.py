"""Kernels for the CPU: an object file, loaded into this process and called through XLA's FFI."""

import ctypes
import functools
import hashlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import llvmlite.binding as llvm

from jaxrl.lanes.backend import codegen
from jaxrl.lanes.backend.emit import emit
from jaxrl.lanes.ir.program import Program

registered: dict[str, bytes] = {}
_stub_targets: dict[str, ctypes.c_void_p] = {}  # Each stub reads its handler's address here.
_registration_lock = threading.Lock()  # XLA rejects a second handler with the same name.

# The structures are the leading fields of those in jaxlib's include/xla/ffi/api/c_api.h.
# XLA first calls a handler with a metadata extension, to learn which API version it implements.
_HANDLER = """
%List = type {{i64, ptr, i64, ptr, ptr}}                 ; ..., 4: buffers
%Frame = type {{i64, ptr, ptr, ptr, i32, %List, %List}}  ; 1: extension, 5: arguments, 6: results
%Buffer = type {{i64, ptr, i32, ptr}}                    ; 3: data
%Extension = type {{i64, i32, ptr, ptr}}                 ; 1: kind, 3: metadata
%Metadata = type {{i64, i64, ptr, [3 x i32]}}            ; 3: major, minor, traits

define ptr @handler(ptr %frame) "min-legal-vector-width"="512" {{
{frame}
  %call = load %Frame, ptr %frame
  %extension.address = extractvalue %Frame %call, 1
  %plain = icmp eq ptr %extension.address, null
  br i1 %plain, label %run, label %extended
extended:
  %kind.address = getelementptr %Extension, ptr %extension.address, i32 0, i32 1
  %kind = load i32, ptr %kind.address
  %wants.metadata = icmp eq i32 %kind, 1
  br i1 %wants.metadata, label %describe, label %run
describe:
  %extension = load %Extension, ptr %extension.address
  %metadata = extractvalue %Extension %extension, 3
  %version = getelementptr %Metadata, ptr %metadata, i32 0, i32 3
  store [3 x i32] [i32 0, i32 1, i32 0], ptr %version
  ret ptr null
run:
  %arguments = extractvalue %Frame %call, 5, 4
  %results = extractvalue %Frame %call, 6, 4
{pointers}
  %rows.narrow = load i32, ptr %count
  %rows = zext i32 %rows.narrow to i64
  br label %vector
vector:
  %first = phi i64 [0, %run], [%following, %advance]
{body}
advance:
  %following = add i64 %first, {width}
  %more = icmp ult i64 %following, %rows
  br i1 %more, label %vector, label %done
done:
  ret ptr null
}}
"""

_POINTER = """
  %{name}.slot = getelementptr ptr, ptr %{source}, i32 {position}
  %{name}.buffer = load ptr, ptr %{name}.slot
  %{name}.data = getelementptr %Buffer, ptr %{name}.buffer, i32 0, i32 3
  %{name} = load ptr, ptr %{name}.data"""

_STUB = """
  %target = load ptr, ptr inttoptr (i64 {address} to ptr)
  call ptr %target(ptr %frame)
  br label %done"""


@dataclass(frozen=True)
class Cpu:
    """A processor as LLVM names it, and the number of float32 lanes in its vectors."""

    triple: str
    processor: str
    features: str
    width: int

    def compile(self, program: Program) -> bytes:
        code = emit(program, self.width)
        counts = len(program.inputs), len(program.outputs)
        return self.assemble(f"{code.body}\n  br label %advance", *counts, self.width, code.frame)

    def assemble(
        self,
        body: str,
        input_count: int,
        output_count: int,
        rows_per_iteration: int,
        frame: str = "",
    ) -> bytes:
        """Compiles an FFI handler that loops over rows, to an object file.

        `body` is LLVM IR that starts at row %first, and ends by jumping to %advance. `frame` is IR
        for the entry block.
        """
        sources = [("arguments", k) for k in range(input_count + 1)]
        sources += [("results", k) for k in range(output_count)]
        names = ["count", *(f"buffer{k}" for k in range(len(sources) - 1))]
        pointers = "".join(
            _POINTER.format(name=name, source=source, position=position)
            for name, (source, position) in zip(names, sources, strict=True)
        )
        ir = _HANDLER.format(pointers=pointers, frame=frame, body=body, width=rows_per_iteration)
        machine = codegen.create_target_machine(self.triple, self.processor, self.features)
        return machine.emit_object(codegen.parse_module(ir, machine))

    def launch(
        self, code: bytes, arguments: Sequence[jax.Array], results: Sequence[jax.ShapeDtypeStruct]
    ) -> Sequence[jax.Array]:
        return jax.ffi.ffi_call(self.register(code), results)(*arguments)

    def register(self, code: bytes, symbol: str | None = None) -> str:
        """Returns the symbol under which XLA finds `code`. By default it is a hash of `code`."""
        symbol = symbol or make_symbol(code)
        with _registration_lock:
            if symbol not in registered:
                address, _ = _load_handler(self, code)
                if symbol in _stub_targets:
                    _stub_targets[symbol].value = address
                else:
                    _register_handler(symbol, address)
                registered[symbol] = code
        return symbol

    def declare(self, symbol: str) -> None:
        """Registers a stub for XLA to compile against. It forwards to the code from `register`."""
        with _registration_lock:
            if symbol not in registered and symbol not in _stub_targets:
                target = ctypes.c_void_p()
                body = _STUB.format(address=ctypes.addressof(target))
                stub = self.assemble(body, input_count=0, output_count=0, rows_per_iteration=1)
                _register_handler(symbol, _load_handler(self, stub)[0])
                _stub_targets[symbol] = target


@functools.cache
def get_host() -> Cpu:
    features = llvm.get_host_cpu_features()
    width = 16 if features.get("avx512f") else 8 if features.get("avx") else 4
    return Cpu(llvm.get_process_triple(), llvm.get_host_cpu_name(), features.flatten(), width)


def vector_width() -> int:
    """The number of float32 lanes in this CPU's vectors: 4, 8 or 16."""
    return get_host().width


def make_symbol(content: bytes) -> str:
    return f"jaxrl_lanes_{hashlib.sha256(content).hexdigest()[:32]}"


@functools.cache  # Also keeps the engine, and so the machine code, alive until exit.
def _load_handler(cpu: Cpu, code: bytes) -> tuple[int, llvm.ExecutionEngine]:
    machine = codegen.create_target_machine(cpu.triple, cpu.processor, cpu.features)
    engine = llvm.create_mcjit_compiler(codegen.parse_module("", machine), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return engine.get_function_address("handler"), engine


def _register_handler(symbol: str, address: int) -> None:
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(address)
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(handler), platform="cpu")
