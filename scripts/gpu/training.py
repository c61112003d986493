"""Runs the train command, and then evaluates its checkpoint on the CPU.

usage: python -m gpu.training timed|untimed SETTING=VALUE ...
"""

import json
import logging
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from gpu import scheduler
from jaxrl.runner.inference.evaluation import Evaluator
from jaxrl.runner.storage.run_directory import RunDirectory


class PauseAfterCompilation(logging.Filter):
    """Waits for exclusive use of the machine when the run logs that it has compiled."""

    paused_seconds = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.getMessage().startswith("Compiled in"):
            self.paused_seconds = scheduler.wait_for_exclusive_use()
        return True


def time_evaluations() -> list[float]:
    """Returns a list to which each later evaluation appends its seconds."""
    durations, evaluate = [], Evaluator.run_episodes

    def evaluate_and_time(*arguments: Any) -> Any:
        start_time = time.monotonic()
        outcomes = evaluate(*arguments)
        durations.append(time.monotonic() - start_time)
        return outcomes

    Evaluator.run_episodes = evaluate_and_time
    return durations


def main(mode: str, *overrides: str) -> None:
    run_directory, pause = Path(tempfile.mkdtemp()), PauseAfterCompilation()
    if mode == "timed":
        logging.getLogger("jaxrl.runner.training.loop").addFilter(pause)
    durations = time_evaluations()
    sys.argv[1:] = [*overrides, f"run_dir={run_directory}"]
    runpy.run_module("jaxrl.train", run_name="__main__")

    summary = json.loads((run_directory / "summary.json").read_text())
    records = RunDirectory(run_directory).read_metrics()
    start = summary["startup_seconds"] + pause.paused_seconds
    result = {
        "steps": summary["steps"],
        "first_return": next(x["return_mean"] for x in records if x["return_mean"] is not None),
        "final_return": summary["return_mean"],
    }
    if mode == "timed":
        train_seconds = summary["steps"] / summary["steps_per_second"]
        result |= {
            "train_seconds": train_seconds,
            "seconds": summary["wall_seconds"] - start,
            # All the time between chunks, and the two evaluations that follow the last chunk.
            "eval_seconds": records[-1]["seconds"] - start - train_seconds + sum(durations[-2:]),
            "curve": [
                (round(x["seconds"] - start, 3), round(x["eval_return_mean"], 2))
                for x in records
                if "eval_return_mean" in x
            ],
        }
    else:
        command = sys.executable, "-m", "jaxrl.evaluate", run_directory
        output = subprocess.check_output(command, env=os.environ | {"JAX_PLATFORMS": "cpu"})
        result["cpu_return"] = json.loads(output)["return_mean"]
    scheduler.report_result(**result)


if __name__ == "__main__":
    main(*sys.argv[1:])
