"""What every peer's script shares: its arguments, its clock and its report.

usage: SCRIPT CONFIG_YAML VARIANT LAUNCHED SCORE SECONDS

CONFIG_YAML is a jaxrl run's. VARIANT is `own` for the peer's best known settings; any other takes
that run's. LAUNCHED is on the system's monotonic clock. A peer stops at SCORE, after SECONDS or
after the run's steps, and prints its curve as JSON. Evaluation time is excluded.
"""

import json
import sys
import time
from pathlib import Path

import yaml

config, variant = yaml.safe_load(Path(sys.argv[1]).read_bytes()), sys.argv[2]
algo, task, seed = config["algo"], config["env"]["name"], config["seed"]
batch_steps = config["num_envs"] * algo["rollout_steps"]
_launch_time, _target_score, seconds = map(float, sys.argv[3:6])
_curve = []
_MIN_POINTS, _MIN_STEPS = 6, 3000  # Enough for a rate, and to get past any warm-up.


def get_elapsed_seconds() -> float:
    return time.monotonic() - _launch_time


def record_point(
    step: int, score: float | None, excluded_seconds: float = 0, timestamp: float | None = None
) -> bool:
    """Adds a point to the curve, and returns whether the run should stop."""
    global _launch_time
    _launch_time += excluded_seconds
    _curve.append(
        {
            "step": int(step),
            "seconds": timestamp or get_elapsed_seconds(),
            "score": score and float(score),
        }
    )
    has_reached_target = any(x["score"] is not None and x["score"] >= _target_score for x in _curve)
    is_over = has_reached_target or _curve[-1]["seconds"] > seconds or step >= config["total_steps"]
    return is_over and step > _MIN_STEPS and len(_curve) >= (_MIN_POINTS if seconds else 3)


def print_curve() -> None:
    print(json.dumps(_curve))


def run(train, evaluate=lambda: None) -> None:
    """Alternates `train()`, which returns the total steps so far, with `evaluate()`."""
    while True:
        step, evaluation_start = train(), get_elapsed_seconds()
        score = evaluate()
        if record_point(step, score, excluded_seconds=get_elapsed_seconds() - evaluation_start):
            return print_curve()
