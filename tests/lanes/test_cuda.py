"""The CUDA target. Without a GPU, its code is assembled and inspected, but not run."""

import ctypes
import dataclasses
import importlib.metadata
import re
import subprocess
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import llvmlite.binding as llvm
import numpy as np
import pytest
from jax.extend.mlir import ir

from jaxrl import lanes
from jaxrl.lanes.backend import codegen, cpu, cuda
from jaxrl.lanes.backend.outlining import Workspace
from jaxrl.lanes.kernel import Kernel
from tests.lanes.compare import assert_kernel_matches_vmap, assert_same
from tests.lanes.test_targets import run_mixed_operations

OPTIONS = [
    {},
    {"block_size": 128, "branch_scope": "block", "fast_division": True},
    {"branch_scope": "warp"},
    {"branch_scope": "block", "max_function_size": 0},
]


@pytest.fixture(scope="module")
def kernel():
    argument = jax.ShapeDtypeStruct((3,), np.float32)
    return Kernel(
        "run_mixed_operations",
        run_mixed_operations,
        [argument],
        jax.eval_shape(run_mixed_operations, argument),
    )


@pytest.fixture
def compile_ptx(kernel):
    return lambda **options: kernel.get_code(dataclasses.replace(cuda.TARGET, **options)).decode()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("capability", [60, 70, 75, 89, 90, 120])
def test_ptx_assembles(compile_ptx, options, capability, tmp_path):
    try:
        files = importlib.metadata.files("nvidia-cuda-nvcc")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs ptxas, which the dev extra installs on Linux")
    ptxas = next(file.locate() for file in files if file.name == "ptxas")
    (tmp_path / "kernel.ptx").write_text(compile_ptx(capability=capability, **options))
    architecture = f"sm_{max(capability, 75)}"  # CUDA 13 has no earlier one, but reads its PTX.
    command = [ptxas, f"-arch={architecture}", "kernel.ptx", "-o", "kernel.cubin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "kernel.cubin").read_bytes()[:4] == b"\x7fELF"


@pytest.mark.parametrize(
    ("capabilities", "architecture", "version"),
    [
        (["7.0"], "sm_70", "6.0"),
        (["9.0", "8.6"], "sm_86", "7.1"),
        (["10.0", "12.0"], "sm_100", "8.6"),
        (["9.5"], "sm_90", "7.8"),
        (["14.0"], "sm_121", "8.8"),
    ],
)
def test_the_ptx_targets_the_oldest_local_gpu(
    kernel, capabilities, architecture, version, monkeypatch
):
    devices = [SimpleNamespace(compute_capability=x) for x in capabilities]
    with monkeypatch.context() as patch:
        patch.setattr(jax, "local_devices", lambda backend: devices)
        target = cuda.get_target()
    assert f".version {version}\n.target {architecture}\n" in kernel.get_code(target).decode()


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_every_option_gives_the_results_of_a_cpu(options, monkeypatch):
    if jax.default_backend() != "gpu":
        pytest.skip("needs an NVIDIA GPU")
    monkeypatch.setattr(cuda, "TARGET", dataclasses.replace(cuda.TARGET, **options))
    rows = np.random.default_rng(0).standard_normal((300, 3), np.float32)  # A partial last block.
    assert_kernel_matches_vmap(lambda x: run_mixed_operations(x), rows)


@pytest.mark.parametrize("max_function_size", [0, 10**6])
def test_the_ir_matches_vmap_when_each_thread_runs_on_a_cpu(kernel, max_function_size):
    target = cuda.Cuda(block_size=32, branch_scope="thread", max_function_size=max_function_size)
    source, workspace_bytes = target.generate_ir(kernel.build_program())
    source = re.sub(
        r"call i32 @llvm\.nvvm\.read\.ptx\.sreg\.(\w+)\.x\(\)", r"load i32, ptr @\1", source
    )
    source = source.replace("ptx_kernel", "") + "@ctaid = global i32 0\n@tid = global i32 0"
    machine = codegen.create_target_machine(
        cpu.get_host().triple, cpu.get_host().processor, cpu.get_host().features
    )
    engine = llvm.create_mcjit_compiler(codegen.parse_module(source, machine), machine)
    engine.finalize_object()

    rows = np.random.default_rng(0).standard_normal((40, 3), np.float32)
    results = [np.zeros((len(rows), *x.shape), x.dtype) for x in kernel.results]
    workspace = np.full((3, workspace_bytes), 0xFF, np.uint8)  # Two blocks, and a guard.
    buffers = np.array([len(rows)], np.int32), rows, *results, workspace
    run_thread = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(buffers))(
        engine.get_function_address("lanes")
    )
    for indices in np.ndindex(2, 32):
        for name, index in zip(("ctaid", "tid"), indices, strict=True):
            ctypes.c_int32.from_address(engine.get_global_value_address(name)).value = index
        run_thread(*(x.ctypes.data for x in buffers))
    assert_same(results, jax.vmap(run_mixed_operations)(rows))
    assert (workspace != 0xFF).any(1).tolist() == [not max_function_size] * 2 + [False]


def test_slots_stay_in_registers_and_ptxas_may_use_all_of_them(compile_ptx):
    assert ".local" not in compile_ptx()
    assert ".minnctapersm 1" in compile_ptx()


def test_branch_scope_chooses_the_vote(compile_ptx):
    def find_votes(scope):
        return set(re.findall(r"vote\.sync\.any|bar\.red\.or", compile_ptx(branch_scope=scope)))

    assert find_votes("thread") == set()
    assert find_votes("warp") == {"vote.sync.any"}
    assert find_votes("block") == {"bar.red.or"}


def test_fast_division_leaves_float64_correctly_rounded(compile_ptx):
    def find_divisions(is_fast):
        return set(re.findall(r"div\.\w+\.f\d+", compile_ptx(fast_division=is_fast)))

    assert find_divisions(False) == {"div.rn.f32", "div.rn.f64"}
    assert find_divisions(True) == {"div.full.f32", "div.rn.f64"}


def test_only_a_large_program_is_outlined(compile_ptx):
    assert ".func" not in compile_ptx()
    assert compile_ptx(max_function_size=0).count("call.uni") > 1


def test_each_slot_has_an_element_for_each_thread():
    dtypes = {0: np.dtype(bool), 1: np.dtype(np.float64), 2: np.dtype(np.float32)}
    workspace = Workspace(dtypes, block_size=32)
    assert workspace.byte_count == 32 + 256 + 128
    pointers = workspace.define_pointers("store %slot2, load %slot1")
    found = re.findall(r"%slot(\d) = .* ptr %slots(\d), i64 (\d+)", pointers)
    assert found == [("2", "4", "288"), ("1", "8", "32")]


@pytest.mark.parametrize("max_function_size", [0, 10**6])
def test_there_is_one_launch_whose_settings_xla_can_read(max_function_size, monkeypatch):
    target = cuda.Cuda(block_size=64, max_function_size=max_function_size)
    monkeypatch.setattr(cuda, "TARGET", target)
    traced = jax.jit(jax.vmap(lanes.vectorize(run_mixed_operations))).trace(jnp.zeros((200, 3)))
    module, calls = traced.lower(lowering_platforms=("cuda",)).compiler_ir(), []

    def collect_call(operation):
        if operation.name == "stablehlo.custom_call":
            calls.append(operation)
        return ir.WalkResult.ADVANCE

    module.operation.walk(collect_call)
    (call,) = calls
    config = ir.Attribute.parse(call.attributes["backend_config"].value, module.context)
    ptx = config["kernel_data"].value
    assert (config["grid_x"].value, config["block_x"].value) == (4, 64)
    assert f".entry {config['name'].value}(" in ptx
    assert len(set(re.findall(r"lanes_param_\d+", ptx))) == len(call.operands) + len(call.results)
    block_count, byte_count = call.results[len(call.results) - 1].type.shape
    offsets = map(int, re.findall(r"st\.global\S* \s*\[%rd\d+\+(\d+)\]", ptx))
    assert block_count == 4
    assert byte_count == 1 if max_function_size else byte_count > max(offsets) > 64
