"""Three benchmark rows through each interface and at untuned sizes, and the other commands."""

import json
import os
import re
import statistics
import sys
import time
from pathlib import Path

from jaxrl.runner.storage import checkpoints
from jaxrl.runner.storage.run_directory import RunDirectory
from measure import processes, table
from measure.processes import SEEDS

ROOT = Path(__file__).parents[2]
_WIDE = "algo.network.hidden_sizes"
# Name: (overrides, {overrides of an untuned size: its total steps}).
CASES = {
    "ppo on hopper": (
        "algo=ppo env=hopper total_steps=1e6",
        {"num_envs=8": 2e5, "num_envs=50": 5e5, "num_envs=4096": 1.5e6, f"{_WIDE}=[512,512]": 5e4},
    ),
    "acktr on minatar/breakout": (
        "algo=acktr env=minatar/breakout total_steps=5e5",
        {"num_envs=8": 1e5, "num_envs=50": 3e5, "num_envs=4096": 5e5, f"{_WIDE}=[512,512]": 5e4},
    ),
    "matd3 with sarnet on navigation": (
        "algo=matd3 env=navigation comm=sarnet total_steps=1e5",
        {
            **{"num_envs=8": 3e4, "num_envs=50 algo.batch_size=104": 1e5, "num_envs=4096": 3e5},
            **{f"{_WIDE}=[512,512,512]": 2e4, "env.num_agents=20 algo.buffer_steps=2e4": 2e4},
        },
    ),
}


def interfaces() -> None:
    script = sys.executable, Path(__file__).with_name("interfaces.py")
    for name, (overrides, _) in CASES.items():
        (run,) = processes.train_with_warm_cache(*overrides.split(), seeds=SEEDS[:1])
        cells = [f"command {run.timing.seconds:.1f} s, {run.summary['steps_per_second']:,.0f}/s"]
        for interface in ("fit", "update"):
            for _ in range(2):  # The first run warms the caches.
                directory = [f"run_dir={processes.make_directory()}"] if interface == "fit" else []
                timing = processes.run_timed(*script, interface, *overrides.split(), *directory)
            cells.append(f"{interface} {timing.seconds:.1f} s, {json.loads(timing.stdout):,.0f}/s")
        table.print_row(f"{name}, {run.summary['steps']:,} steps", "; ".join(cells))
        _report_save_time(name, RunDirectory(run.directory))


def sizes() -> None:
    """Once each, as a user who tries a new size would: it has to be compiled."""
    for name, (overrides, untuned) in CASES.items():
        for size, steps in untuned.items():
            run = processes.train(*overrides.split(), *size.split(), f"total_steps={steps}")
            cell = (
                f"{run.timing.seconds:.1f} s, {run.summary['compile_seconds']:.1f} to compile; "
                f"{table.compute_steps_per_second(run.metrics):,.0f} steps/s; "
                f"{run.timing.peak_gigabytes:.2f} GB"
            )
            table.print_row(f"{name}, `{size}`, {run.summary['steps']:,} steps", cell)


def commands() -> None:
    directory = processes.train("env=hopper").directory
    command_lines = {
        "train --help": lambda _: ("jaxrl.train", "--help"),
        "a mistake in a setting": lambda _: ("jaxrl.train", "algo.lr=fast"),
        "evaluate": lambda _: ("jaxrl.evaluate", directory),
        "play": lambda n: ("jaxrl.play", directory, f"file={directory}/{n}.gif"),
        "plot": lambda n: ("jaxrl.plot", directory, f"file={directory}/{n}.png"),
        "export": lambda n: ("jaxrl.export", directory, f"file={directory}/{n}.jaxexport"),
    }
    for name, make_arguments in command_lines.items():
        status = 2 if "mistake" in name else 0
        _, *warm = (
            processes.run_timed(sys.executable, "-m", *make_arguments(n), status=status)
            for n in range(4)
        )
        table.print_row(f"{name}: s in all", table.format_median((x.seconds for x in warm), ".1f"))


def custom_loops() -> None:
    """The examples have the commands' settings, and alternate with them."""
    navigation = "algo=maddpg env=navigation env.num_agents=3 total_steps=512000"
    for script, overrides in {"ppo_loop.py": "env=cartpole", "maddpg_loop.py": navigation}.items():
        processes.train(*overrides.split(), "total_steps=1")
        runs, loops = [], []
        for seed in SEEDS:
            code = (ROOT / "examples" / script).read_text("utf-8").replace("key(0)", f"key({seed})")
            process = processes.run_timed(
                sys.executable, "-c", code, JAX_NUM_CPU_DEVICES=str(os.cpu_count())
            )
            loops.append([float(x) for x in re.findall(r"-?[\d.]+", process.stdout)])
            runs.append(processes.train(*overrides.split(), f"seed={seed}"))
        scores, speeds = zip(*loops, strict=True)
        table.print_row(
            f"{script}: return, against the command",
            table.format_median(scores),
            table.format_scores(runs),
        )
        table.compare_rates(
            f"{script}: steps/s", speeds, [x.summary["steps_per_second"] for x in runs]
        )


def _report_save_time(name: str, run: RunDirectory) -> None:
    checkpoint, seconds = checkpoints.read(run), []
    for _ in range(3):
        target, start_time = RunDirectory(Path(processes.make_directory())), time.monotonic()
        target.append_metrics({})
        checkpoints.save(target, checkpoint)
        seconds.append(time.monotonic() - start_time)
    size = sum(x.nbytes for x in checkpoint.arrays.values()) / 1e6
    table.print_row(f"{name}: s to save {size:,.1f} MB", f"{statistics.median(seconds):.2f}")


PARTS = interfaces, sizes, commands, custom_loops
