"""The benchmark's parts for the off-policy learner and its replay."""

import json
import sys
from pathlib import Path

import jax

from jaxrl.envs import particles
from jaxrl.settings.env import EnvConfig
from measure import processes, table
from measure.processes import SEEDS

CHANNELS = "none", "commnet", "ic3net", "tarmac", "sarnet"
EPISODES = 1000


def speaker_listener() -> None:
    runs = processes.train_with_warm_cache(
        "algo=maddpg", "env=mpe/simple_speaker_listener", seeds=range(5)
    )
    table.print_run_summary("maddpg on mpe/simple_speaker_listener, seeds 0 to 4", runs)
    for name, mute in (("", "false"), (", muted", "true")):
        scores = (processes.evaluate(run, EPISODES, f"mute={mute}") for run in runs)
        arrivals = table.format_median((100 * score["success_rate"] for score in scores), ".1f")
        table.print_row(f"% of listeners that end within 0.15{name}", arrivals)


def replay() -> None:
    script = Path(__file__).with_name("replay.py")
    pythons = {"jaxrl": sys.executable, "flashbax": processes.get_peer_python("flashbax")}
    for kind in ("uniform", "prioritised"):
        for capacity in (2**14, 2**17, 2**20):
            times = (
                json.loads(processes.run_timed(python, script, library, capacity, kind).stdout)
                for library, python in pythons.items()
            )
            cells = ("{add:,.0f} and {draw:,.0f}".format(**x) for x in times)
            table.print_row(
                f"{kind} replay of {capacity:,}: µs to add 256, and to draw 256", *cells
            )


def particle_tasks() -> None:
    for task in ("navigation", "predator_prey", "deception"):
        scripted = {} if task == "navigation" else {"opponents": "scripted"}
        unwrapped = particles.make(EnvConfig(task, **scripted))
        random, script = (
            _measure_baseline_return(unwrapped, scripted=False),
            _measure_baseline_return(unwrapped, scripted=True),
        )
        table.print_row(f"{task}: random play, and the script", f"{random:.1f} and {script:.1f}")
        overrides = f"env={task}", "comm=sarnet", *(f"env.{x}={y}" for x, y in scripted.items())
        runs = processes.train_one_per_core(("algo=matd3", *overrides, f"seed={x}") for x in SEEDS)
        returns = [processes.evaluate(run, EPISODES)["return_mean"] for run in runs]
        percent = table.format_median(100 * (x - random) / (script - random) for x in returns)
        seconds = table.format_median(run.timing.seconds for run in runs)
        cell = f"{table.format_median(returns, '.1f')}; {percent}% of the gap; {seconds} s"
        table.print_row(f"{task}: matd3 with sarnet, {runs[0].summary['steps']:,} steps", cell)


def navigation_channels() -> None:
    """Each channel gets the steps that it can take in ten minutes, estimated from a short run."""
    overrides = [("algo=matd3", "env=navigation", f"comm={name}") for name in CHANNELS]
    trials = processes.train_one_per_core(
        (*x, "total_steps=1e5", "algo.warmup_steps=0") for x in overrides
    )
    budgets = (round(600 * trial.summary["steps_per_second"], -4) for trial in trials)
    runs = processes.train_one_per_core(
        (*x, f"total_steps={steps}") for x, steps in zip(overrides, budgets, strict=True)
    )
    metric_names = "return_mean", "distance", "collisions", "landmarks_held"
    for name, run in zip(CHANNELS, runs, strict=True):
        score = processes.evaluate(run, EPISODES)
        cells = [f"{measure} {score[measure]:.1f}" for measure in metric_names]
        if name != "none":
            cells.append(
                f"muted {processes.evaluate(run, EPISODES, 'mute=true')['return_mean']:.1f}"
            )
        budget = f"{run.summary['steps']:,} steps in {run.timing.seconds:.0f} s"
        table.print_row(f"navigation: comm={name}, {budget}", "; ".join(cells))


def predators() -> None:
    """Evaluates every team against the prey of a held-out run."""
    task = "algo=matd3", "env=predator_prey", "algo.opponents.comm=commnet"
    teams = [(f"comm={name}", f"seed={seed}") for name in ("sarnet", "none") for seed in SEEDS]
    prey, *runs = processes.train_one_per_core(
        (*task, *team) for team in [("comm=commnet", "seed=3"), *teams]
    )
    communicating, silent = runs[: len(SEEDS)], runs[len(SEEDS) :]
    for name, team in (("sarnet", communicating), ("silent", silent)):
        cotrained = (processes.evaluate(run, EPISODES)["captures"] for run in team)
        common = (
            processes.evaluate(run, EPISODES, f"opponents={prey.directory}")["captures"]
            for run in team
        )
        cell = "; against their own prey ".join(
            table.format_median(x, ".1f") for x in (common, cotrained)
        )
        table.print_row(f"{name} predators: captures of the common prey", cell)


def _measure_baseline_return(task: particles.ParticleTask, scripted: bool) -> float:
    """The return per agent of the task's script, or of uniform choices."""

    def step(state: object, key: jax.Array) -> tuple[object, jax.Array]:
        random_action = jax.random.randint(
            key, task.spec.team_shape, 0, task.spec.action_space.choices
        )
        state, timestep = task.step(
            key, state, task.compute_scripted_action(state) if scripted else random_action
        )
        return state, timestep.reward.mean()

    def episode(key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, task.spec.max_steps)
        return jax.lax.scan(step, task.reset(key)[0], keys)[1].sum()

    return float(jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), EPISODES)).mean())


PARTS = speaker_listener, replay, particle_tasks, navigation_channels, predators
