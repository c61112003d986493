"""Stress tests: resuming after kills, counter overflow, oversized settings and scaling."""

import collections
import json
import os
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from measure import processes, table

TRAIN = sys.executable, "-m", "jaxrl.train"
SMALL = "env.max_steps=20 eval.episodes=4 algo.network.hidden_sizes=[16,16] devices=2 log.every=1"
LEARNERS = {
    "ppo": "env=pendulum num_envs=32 algo.rollout_steps=8",
    "a3c": "env=cartpole num_envs=32 algo.rollout_steps=8",
    "acktr": "env=cartpole num_envs=32 algo.rollout_steps=8",
    "matd3": "env=navigation env.num_agents=2 comm=commnet num_envs=32 algo.rollout_steps=8 "
    "algo.buffer_steps=4096 algo.warmup_steps=512 algo.critic.hidden_sizes=[16] "
    "algo.prioritized=true",
}
KILL_PHASES = "compiling", "saving", "saving", "logging", "logging", "saving", "logging", "any time"


def kills() -> None:
    """Kills runs 32 times. They spend half their time saving, so some kills interrupt a save."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        kill_counts = sum(pool.map(_kill_and_compare, LEARNERS), collections.Counter())
    table.print_row(
        "kills, after which every run equalled the unbroken one", str(dict(kill_counts))
    )


def _kill_and_compare(algo: str) -> collections.Counter:
    arguments = _make_small_overrides(algo, "total_steps=51200", "checkpoint.every=1024")
    uninterrupted, run = processes.train(*arguments), RunDirectory(Path(processes.make_directory()))
    generator, kill_counts, cache = (
        random.Random(algo),
        collections.Counter(),
        processes.make_directory(),
    )
    for phase in KILL_PHASES:
        start = [*arguments, f"run_dir={run.path}"] if not kill_counts else [f"resume={run.path}"]
        cold = {"JAXRL_CACHE_DIR": cache} if phase == "compiling" else {}
        with subprocess.Popen(
            [*TRAIN, *start], stderr=subprocess.PIPE, text=True, env=os.environ | cold
        ) as process:
            next(x for x in process.stderr if x.startswith("Compiling" if cold else "Compiled"))
            time.sleep(generator.uniform(0, 2 if cold else 0.3))
            _wait_for_phase(phase, run, generator)
            assert process.poll() is None, "The run ended before it could be killed."
            process.kill()
        kill_counts[
            "saving"
            if (run.checkpoints / ".scratch").exists()
            else phase.replace("saving", "after a save")
        ] += 1
    processes.run_timed(*TRAIN, f"resume={run.path}")
    np.testing.assert_equal(
        checkpoints.read(run).arrays, checkpoints.read(RunDirectory(uninterrupted.directory)).arrays
    )
    records = map(json.loads, (run.path / "metrics.jsonl").read_text().splitlines())
    assert [x | {"seconds": 0} for x in records] == [
        x | {"seconds": 0} for x in uninterrupted.metrics
    ]
    return kill_counts


def _wait_for_phase(phase: str, run: RunDirectory, generator: random.Random) -> None:
    log, deadline = run.path / "metrics.jsonl", time.monotonic() + 20
    size = log.stat().st_size
    is_in_phase = {
        "saving": lambda: any((run.checkpoints / ".scratch").glob("*")),
        "logging": lambda: log.stat().st_size > size,
    }.get(phase, lambda: True)
    while not is_in_phase() and time.monotonic() < deadline:
        time.sleep(2e-4)
    time.sleep(generator.uniform(0, 0.05) if phase == "saving" else 0)


def counters() -> None:
    """Resumes runs whose step and normalizer counters are set to just under 2^32."""
    for algo in LEARNERS:
        arguments = _make_small_overrides(algo, "total_steps=1024", "algo.lr_schedule=linear")
        run, updates = RunDirectory(processes.train(*arguments).directory), 2**32 // 256 - 2
        last = checkpoints.read(run)
        large_counters = {"learner.updates": updates, "learner.obs_statistics.count_high": 3}
        large_counters |= {"learner.obs_statistics.count_low": 2**30 - 1}
        arrays = last.arrays | {name: np.array(x, np.int32) for name, x in large_counters.items()}
        checkpoints.save(run, checkpoints.Checkpoint(updates * 256, arrays, last.metadata))
        processes.run_timed(*TRAIN, f"resume={run.path}", f"total_steps={2**32 + 512}")
        records = run.read_metrics()[4:]
        assert [record["step"] - 2**32 for record in records] == [-256, 0, 256, 512]
        assert all(0 <= record["lr"] < 1e-6 for record in records)
        assert checkpoints.read(run).arrays["learner.obs_statistics.count_high"] == 4
    table.print_row("learners that passed 2^32 steps", ", ".join(LEARNERS))


def limits() -> None:
    """Each oversized setting must be rejected in one line, within 8 GB and 60 s."""
    cases = (
        "num_envs=1e9", "num_envs=4e6", "total_steps=1e30", "algo.epochs=1e9", "eval.episodes=1e12",
        "algo.network.hidden_sizes=[1000000]", "algo.network.hidden_sizes=[4096] num_envs=1e5",
        "num_seeds=1e6", "num_seeds=4096 algo.network.hidden_sizes=[2048,2048]", "algo.lr=1e39",
        "algo=td3 env=pendulum algo.buffer_steps=1e9",
        "algo=td3 env=pendulum algo.batch_size=16777216 algo.critic.hidden_sizes=[1024]",
        "algo=a3c algo.num_workers=4096 num_envs=4096 algo.network.hidden_sizes=[2048,2048]",
        "env=navigation env.num_agents=1024 comm=sarnet", "env=navigation env.num_agents=1e5",
        "env=traffic_junction env.level=hard env.vision=17 env.num_agents=1024",
        "algo=acktr env=atari/pong algo.network.torso=mlp",
        "env=atari/pong num_envs=1e5",
    )  # fmt: skip
    slowest = 0.0
    for case in cases:
        arguments = (
            *TRAIN,
            "env=cartpole",
            *case.split(),
            f"run_dir={processes.make_directory()}/run",
        )
        start_time = time.monotonic()
        process = subprocess.run(
            ["prlimit", "--as=8000000000", *arguments], capture_output=True, text=True, timeout=60
        )
        slowest = max(slowest, time.monotonic() - start_time)
        assert (process.returncode, len(process.stderr.splitlines())) == (2, 1), (
            case,
            process.stderr,
        )
    table.print_row(
        "sizes refused in one line, before compiling", f"{len(cases)}, within {slowest:.0f} s"
    )


def growth() -> None:
    navigation = "algo=maddpg env=navigation total_steps=4e4 eval.episodes=4 env.engine=vmap"
    cases = {
        "steps": ("env=cartpole", "total_steps={}", 500_000),
        "replayed steps": (
            "algo=td3 env=hopper algo.buffer_steps=3e4",
            "total_steps={}",
            40_000,
        ),
        "environments": ("env=hopper total_steps=5e5", "num_envs={}", 384),
        "agents": (f"{navigation} algo.buffer_steps=2e4", "env.num_agents={}", 3),
        "buffer": (f"{navigation} env.num_agents=3", "algo.buffer_steps={}", 200_000),
    }
    for name, (arguments, setting, size) in cases.items():
        cells = []
        for value in (size, 10 * size):
            overrides = *arguments.split(), setting.format(value)
            processes.train(*overrides, "total_steps=1")
            run = processes.train(*overrides)
            speed = run.summary["steps_per_second"]
            cells.append(f"{run.timing.peak_gigabytes:.2f} GB, {speed:,.0f} steps/s")
        table.print_row(f"10 times the {name}, from {size:,}", " to ".join(cells))


def _make_small_overrides(algo: str, *overrides: str) -> list[str]:
    return [f"algo={algo}", *LEARNERS[algo].split(), *SMALL.split(), *overrides]


PARTS = kills, counters, limits, growth
