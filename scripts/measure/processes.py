"""Runs jaxrl's command, or a peer's script, and times it from process start to exit."""

import json
import math
import os
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.paths import get_cache_directory

SEEDS = (0, 1, 2)  # No preset was tuned on these.
PEERS = Path(__file__).parent.parent / "peers"
# Each peer has a virtual environment of its own, since their requirements conflict with jaxrl's.
REQUIREMENTS = {
    "sbx": ["sbx-rl==0.28.0", "torch==2.13.0", "gymnasium[mujoco]", "mujoco==3.17.0", "pyyaml"],
    "sb3": [
        "stable-baselines3==2.9.2",
        "torch==2.13.0",
        "ale-py==0.12.1",
        "opencv-python-headless",
        "pyyaml",
    ],
    "rejax": ["rejax==0.1.3", "jax==0.9.2", "gymnax==0.0.9"],
    "jaxmarl": ["jaxmarl[algs]==0.2.0", "jax==0.9.2"],
    "torchrl": ["torchrl==0.15.0", "torch==2.13.0", "vmas==1.5.2", "pyyaml"],
    "benchmarl": ["benchmarl==1.5.2", "torch==2.13.0", "vmas==1.5.2"],
    "flashbax": ["flashbax==0.1.3", "jax==0.10.2"],
}
_PYTHON_VERSIONS = {"benchmarl": "3.13"}  # It needs av 13, which has no build for a later one.
# A child inherits its parent's peak memory, so a small launcher process starts it.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.time()
status = subprocess.run(sys.argv[1:]).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(f"\\n{began} {time.time() - began} {peak}", file=sys.stderr)
sys.exit(status)
"""
_temporary_directory = tempfile.TemporaryDirectory(prefix="jaxrl-benchmark-")


@dataclass(frozen=True)
class Timing:
    start_time: float
    seconds: float
    peak_gigabytes: float
    stdout: str


@dataclass(frozen=True)
class Run:
    timing: Timing
    directory: Path
    summary: dict[str, Any]
    metrics: list[dict[str, Any]]

    @property
    def clock_offset_seconds(self) -> float:
        """The seconds from the start of the process until the run's own clock began."""
        end_time = (self.directory / "summary.json").stat().st_mtime
        return end_time - self.summary["wall_seconds"] - self.timing.start_time

    @property
    def seconds_until_training(self) -> float:
        """Seconds from the start of the process until the first update."""
        return self.clock_offset_seconds + self.summary["startup_seconds"]


def make_directory() -> str:
    return tempfile.mkdtemp(dir=_temporary_directory.name)


def run_timed(*command: object, status: int = 0, **environment: str) -> Timing:
    """Runs `command`, which must exit with `status`. Bytecode caching is always enabled."""
    process = subprocess.run(
        [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | environment | {"PYTHONDONTWRITEBYTECODE": ""},
    )
    if process.returncode != status:
        raise RuntimeError(f"{command} failed:\n{process.stderr[-3000:]}")
    start_time, seconds, peak = map(float, process.stderr.splitlines()[-1].split())
    return Timing(
        start_time, seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9, process.stdout
    )


def train(*overrides: str, python: object = sys.executable, **environment: str) -> Run:
    directory = Path(make_directory())
    command = python, "-m", "jaxrl.train", *overrides, f"run_dir={directory}"
    timing = run_timed(*command, **environment)
    summary = json.loads((directory / "summary.json").read_text())
    return Run(timing, directory, summary, RunDirectory(directory).read_metrics())


def train_with_warm_cache(*overrides: str, seeds: Iterable[int] = SEEDS) -> list[Run]:
    train(*overrides, "total_steps=1")
    return [train(*overrides, f"seed={seed}") for seed in seeds]


def train_one_per_core(overrides: Iterable[Sequence[str]]) -> list[Run]:
    """Trains several runs at once, which is quicker than giving each all cores. Needs Linux."""
    cores: queue.SimpleQueue[int] = queue.SimpleQueue()
    for core in os.sched_getaffinity(0):
        cores.put(core)
    # A process inherits the affinity of the thread that starts it.
    with ThreadPoolExecutor(
        cores.qsize(), initializer=lambda: os.sched_setaffinity(0, {cores.get()})
    ) as pool:
        return list(pool.map(lambda command: train(*command, "devices=1"), overrides))


def evaluate(run: Run, episodes: int, *overrides: str) -> dict[str, float]:
    command = (
        sys.executable,
        "-m",
        "jaxrl.evaluate",
        run.directory,
        f"episodes={episodes}",
        "seed=99",
    )
    return json.loads(run_timed(*command, *overrides).stdout)


def run_peer(
    script: str,
    reference_run: Run,
    variant: str,
    score: float = math.inf,
    seconds: float = math.inf,
) -> list[dict[str, Any]]:
    """The curve of peers/<script>.py, with a compilation cache. See peers/race.py."""
    name = script.partition("_")[0]
    timing = run_timed(
        get_peer_python(name) if name in REQUIREMENTS else sys.executable,
        *(PEERS / f"{script}.py", reference_run.directory / "config.yaml", variant),
        *(time.monotonic(), score, seconds),
        JAX_COMPILATION_CACHE_DIR=str(get_cache_directory() / "peers" / f"{name}-xla"),
        JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0",
    )
    return json.loads(timing.stdout.splitlines()[-1])


def uses_xla(script: str) -> bool:
    return script.startswith(("brax", "jaxmarl", "rejax", "sbx"))


def get_peer_python(name: str) -> Path:
    """The interpreter of a peer's environment, which is installed on first use."""
    directory = get_cache_directory() / "peers" / name
    python, requirements_path = directory / "bin" / "python", directory / "installed.json"
    if (
        not requirements_path.exists()
        or json.loads(requirements_path.read_text()) != REQUIREMENTS[name]
    ):
        print(f"Installing {name} in {directory}", file=sys.stderr)
        base = f"python{_PYTHON_VERSIONS[name]}" if name in _PYTHON_VERSIONS else sys.executable
        run_timed(base, "-m", "venv", "--clear", directory)
        run_timed(python, "-m", "pip", "install", *REQUIREMENTS[name])
        requirements_path.write_text(json.dumps(REQUIREMENTS[name]))
    return python
