"""Checks and times jaxrl on one NVIDIA GPU, beside MuJoCo Warp, MJX, Brax and Playground.

Results go to a JSON file as they arrive, and are printed as Markdown at the end. Each part that
runs replaces its own entry in that file, and keeps the others.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gpu import jobs, report, scheduler

_GPU_LIBRARIES = "jax", "mujoco", "warp-lang", "brax", "playground"
_ASSEMBLY_LIBRARIES = "jax", "mujoco", "playground", "nvidia-cuda-nvcc"
_REQUIREMENTS = "'.[cuda13,marl,playground,warp]'"
_BYTES_PER_WORKER = 5e9


def find_gpu() -> str:
    probe = "import jax; print(jax.devices('cuda')[0].device_kind)"
    process = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    if process.returncode:
        sys.exit("JAX finds no NVIDIA GPU. Only the part `assembly` runs without one.")
    return process.stdout.strip()


def describe_machine(needs_gpu: bool) -> str:
    hardware = f"{find_gpu()}, " if needs_gpu else ""
    libraries = _GPU_LIBRARIES if needs_gpu else _ASSEMBLY_LIBRARIES
    try:
        versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in libraries)
    except importlib.metadata.PackageNotFoundError as error:
        sys.exit(f"{error.name} is not installed: pip install {_REQUIREMENTS}")
    cores = f"{len(os.sched_getaffinity(0))} CPU cores"
    return f"{hardware}{cores}; Python {platform.python_version()}, {versions}"


def download_robots() -> None:
    """Playground clones MuJoCo Menagerie on first use, which parallel workers would race to do."""
    script = "from mujoco_playground._src import mjx_env; mjx_env.ensure_menagerie_exists()"
    subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL, check=True)


def run_parts(parts: list[str], output: Path, process_count: int, timeout_seconds: float) -> bool:
    """Returns whether every job gave a result."""
    start_time, machine = time.monotonic(), describe_machine(parts != ["assembly"])
    download_robots()
    results: dict[str, Any] = json.loads(output.read_text()) if output.exists() else {}
    results |= {part: {"machine": machine, "jobs": {}} for part in parts}
    part_of = {job: part for part in parts for job in jobs.PARTS[part]}
    remaining_seconds, succeeded = timeout_seconds - (time.monotonic() - start_time), True
    for job, result in scheduler.run_jobs(part_of, process_count, remaining_seconds):
        results[part_of[job]]["jobs"][job.name] = result
        output.write_text(json.dumps(results, indent=1) + "\n")
        status = result.get("error", "done")
        print(f"[{time.monotonic() - start_time:3.0f} s] {job.name}: {status}", file=sys.stderr)
        succeeded &= "error" not in result
    return succeeded


def main() -> None:
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    process_count = max(1, min(len(os.sched_getaffinity(0)), int(memory_bytes / _BYTES_PER_WORKER)))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=jobs.PARTS, help="default: the first four")
    parser.add_argument("--output", type=Path, default=Path("gpu_results.json"))
    parser.add_argument("--timeout", type=float, default=600, help="in seconds; default: 600")
    parser.add_argument("--processes", type=int, default=process_count, help="that compile at once")
    parser.add_argument("--page", type=Path, help="measure nothing; rewrite this page's tables")
    options = parser.parse_args()
    if options.page:
        results = json.loads(options.output.read_text())
        page = report.update_page(options.page.read_text("utf-8"), results)
        options.page.write_text(page, "utf-8")
        return
    parts = options.parts or jobs.DEFAULT_PARTS
    succeeded = run_parts(parts, options.output, options.processes, options.timeout)
    for part, entry in json.loads(options.output.read_text()).items():
        print(f"## {part}\n\n{report.format_part(part, entry)}\n")
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
