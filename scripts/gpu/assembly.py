"""Measures ptxas on a model's physics kernel or an environment's step. It needs no GPU.

usage: python -m gpu.assembly MODEL|env=NAME
"""

import importlib.metadata
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp

from gpu import physics, scheduler
from jaxrl import envs
from jaxrl.lanes.backend import cuda
from jaxrl.lanes.ir.program import Program, count_operations
from jaxrl.lanes.kernel import Kernel

_CAPABILITY = 90
# A child's peak memory includes its parent's at the fork, so a small process starts ptxas.
_MEASURE_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, "KiB resident")
"""


def trace_step(name: str) -> jax.stages.Traced:
    if name.startswith("env="):
        env, key = envs.make(name.removeprefix("env="), engine="lanes"), jax.random.key(0)
        action = jnp.zeros((*env.spec.team_shape, *env.spec.action_space.sample_shape))
        action = env.spec.action_space.from_policy(action)
        return env.step.trace(key, jax.eval_shape(env.reset, key)[0], action)
    simulator, rows = physics.load_workload(name)
    control = rows.pop("ctrl")
    return jax.jit(jax.vmap(simulator.advance)).trace(envs.Physics(**rows), control)


def build_program(name: str) -> Program:
    traced = trace_step(name)
    with (
        mock.patch.object(Kernel, "get_code", autospec=True, return_value=b"") as get_code,
        mock.patch.object(cuda.Cuda, "launch", side_effect=make_zeros),
    ):
        traced.lower(lowering_platforms=("cuda",))
    return get_code.call_args.args[0].build_program()


def make_zeros(code: bytes, arguments: list, results: list) -> list[jax.Array]:
    return [jnp.zeros(x.shape, x.dtype) for x in results]


def main(name: str) -> None:
    ptxas = next(
        x.locate() for x in importlib.metadata.files("nvidia-cuda-nvcc") if x.name == "ptxas"
    )
    program, path = build_program(name), Path(tempfile.mkdtemp()) / "kernel.ptx"
    path.write_bytes(ptx := cuda.Cuda(_CAPABILITY).compile(program))
    scheduler.wait_for_exclusive_use()
    start_time = time.monotonic()
    command = ptxas, "--verbose", f"-arch=sm_{_CAPABILITY}", path, "-o", path.with_suffix(".cubin")
    log = subprocess.check_output(
        [sys.executable, "-c", _MEASURE_MEMORY, *command], stderr=subprocess.STDOUT, text=True
    )
    scheduler.report_result(
        operation_count=count_operations(program.body),
        ptx_bytes=len(ptx),
        register_count=int(re.search(r"(\d+) registers", log)[1]),
        stack_bytes=int(re.search(r"(\d+) bytes stack frame", log)[1]),
        spill_store_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", log))),
        is_outlined=b".func" in ptx,
        seconds=round(time.monotonic() - start_time, 1),
        peak_bytes=1024 * int(re.search(r"(\d+) KiB resident", log)[1]),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
