"""The MuJoCo suite, Brax and a custom robot: speed, agreement and scores."""

import pkgutil
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np

import jaxrl
from jaxrl.envs.robots.task import RobotTask
from jaxrl.settings.tasks import MUJOCO
from measure import processes, reference, stepping, table

WALKERS = "hopper", "halfcheetah", "walker2d", "ant", "humanoid"
_ROOT = Path(__file__).parents[2]


def kernels() -> None:
    script = sys.executable, Path(__file__).with_name("ready.py")
    for task in WALKERS:
        cache = processes.make_directory()
        timings = (processes.run_timed(*script, task, JAXRL_CACHE_DIR=cache) for _ in range(2))
        cold, warm = (float(timing.stdout) for timing in timings)
        table.print_row(
            f"{task}: s to a first step, empty and warm caches", f"{cold:.1f} and {warm:.1f}"
        )


def physics() -> None:
    for task in WALKERS:
        transitions, simulator = (
            reference.collect_transitions(task, 2048),
            reference.make_jaxrl_task(task).simulator,
        )
        ours = _measure_best_rate(partial(stepping.make_mjx_job, simulator.advance, transitions))
        measure = f"{task} physics: steps/s, against"
        table.compare_rates(
            f"{measure} C MuJoCo's rollout", ours, [stepping.measure_c_rate(task, transitions)]
        )
        if task == "hopper":
            theirs = _measure_best_rate(
                partial(
                    stepping.make_mjx_job,
                    jax.jit(stepping.make_unpatched_mjx_step(simulator)),
                    transitions,
                )
            )
            table.compare_rates(f"{measure} MJX under vmap", ours, theirs)
    table.compare_rates(
        "brax/hopper physics: steps/s, against Brax under vmap",
        _measure_best_rate(partial(stepping.make_brax_job, "hopper", kernel=True)),
        _measure_best_rate(partial(stepping.make_brax_job, "hopper")),
    )


def resets() -> None:
    for task in ("hopper", "cartpole", "brax/hopper"):
        wrapped, unwrapped = stepping.measure_wrapper_overhead(task)
        table.print_row(
            f"{task}: steps/s with resets and statistics, and without",
            f"{wrapped:,.0f} and {unwrapped:,.0f}",
        )


def planar_scores() -> None:
    for task in MUJOCO:
        if task not in ("ant", "humanoid"):
            _report_score("ppo", task)


def ant() -> None:
    _report_score("ppo", "ant")


def humanoid() -> None:
    _report_score("ppo", "humanoid", seeds=(0,))


def dppo_walker() -> None:
    _report_score("dppo", "walker2d")


def custom_robot() -> None:
    name = "examples.tripod:walk"
    runs = processes.train_with_warm_cache("algo=ppo", f"env={name}")
    table.print_run_summary(f"ppo on {name}", runs)
    sys.path.append(str(_ROOT))
    task, generator = RobotTask(pkgutil.resolve_name(name)), np.random.default_rng(0)
    actors = lambda obs: generator.uniform(-0.8, 0.8, 6), jaxrl.load_policy(runs[0].directory)
    _report_agreement(
        name, *(reference.compute_errors_from_c(task, actor, 5000) for actor in actors)
    )


def _measure_best_rate(job: Callable[[int], stepping.Job]) -> list[float]:
    return [
        max(
            stepping.measure_job_rate(job(size * jax.local_device_count()))
            for size in (16, 64, 256)
        )
    ]


def _report_score(algo: str, task: str, seeds: tuple[int, ...] = processes.SEEDS) -> None:
    runs = processes.train_with_warm_cache(f"algo={algo}", f"env={task}", seeds=seeds)
    policies = [jaxrl.load_policy(run.directory) for run in runs]
    scores = [np.mean(reference.evaluate_in_gymnasium(task, x, episodes=10)) for x in policies]
    seconds = statistics.median(run.timing.seconds for run in runs)
    speed = statistics.median(run.summary["steps_per_second"] for run in runs)
    table.print_row(
        f"{algo} on {task}, {runs[0].summary['steps']:,} steps: return in Gymnasium",
        f"{table.format_median(scores, ',.1f')}; {seconds:.1f} s in all; {speed:,.0f} steps/s",
    )
    if algo == "ppo":
        _check_steps(task, policies[0])


def _check_steps(task: str, policy: reference.Actor) -> None:
    visits = (reference.collect_transitions(task, 5000, actor) for actor in (None, policy))
    _report_agreement(
        task, *(reference.compute_step_errors(task, transitions) for transitions in visits)
    )


def _report_agreement(task: str, *errors: np.ndarray) -> None:
    fractions = " and ".join(f"{np.mean(x < 1e-3):.2%}" for x in errors)
    table.print_row(f"{task}: steps within 1e-3 of MuJoCo, random and trained policy", fractions)


PARTS = kernels, physics, resets, planar_scores, ant, humanoid, dppo_walker, custom_robot
