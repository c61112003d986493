"""The benchmark's parts for SAC and TD3, and for defaults on tasks that are untuned."""

import numpy as np

import jaxrl
from measure import processes, reference, table
from measure.processes import SEEDS

# No default was chosen on these.
HELD_OUT_TASKS = (
    *("BallInCup", "CartpoleSwingup", "FingerSpin", "FingerTurnEasy"),
    *("HopperStand", "PointMass", "ReacherHard", "WalkerStand"),
)


def off_policy_scores() -> None:
    for algo in ("sac", "td3"):
        for task in ("hopper", "halfcheetah", "walker2d", "ant", "humanoid"):
            runs = _train_seeds(f"algo={algo}", f"env={task}")
            policies = (jaxrl.load_policy(run.directory) for run in runs)
            scores = (np.mean(reference.evaluate_in_gymnasium(task, x, 10)) for x in policies)
            seconds = table.format_median(run.timing.seconds for run in runs)
            table.print_row(
                f"{algo} on {task}, {runs[0].summary['steps']:,} steps: return in Gymnasium",
                f"{table.format_median(scores)}; {seconds} s on one core",
            )


def untuned_tasks() -> None:
    for task in HELD_OUT_TASKS:
        for overrides in (("algo=sac",), ("algo=ppo", "total_steps=1e7")):
            runs = _train_seeds(*overrides, f"env=playground/{task}", "preset=none")
            table.print_run_summary(f"{overrides[0]} on {task}, preset=none", runs)


def mountain_car() -> None:
    overrides = "algo=ppo", "env=gymnax/MountainCarContinuous-v0"
    table.print_run_summary(" ".join(overrides), _train_seeds(*overrides))


def _train_seeds(*overrides: str) -> list[processes.Run]:
    return processes.train_one_per_core((*overrides, f"seed={seed}") for seed in SEEDS)


PARTS = off_policy_scores, untuned_tasks, mountain_car
