"""Legged robots: the quadruped example, Menagerie's Go2, and Playground's joystick tasks."""

import importlib.util
import os
import re
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp

import jaxrl
from measure import processes, table

_EXAMPLES = Path(__file__).parents[2] / "examples"
_QUADRUPED = "env=examples.quadruped:joystick"
_GO1, _G1 = "playground/Go1JoystickFlatTerrain", "playground/G1JoystickFlatTerrain"
_COMMAND_INDICES = {_GO1: 45, _G1: 9}  # In the observation's entry "state".
_EPISODE_COUNT = 256


def quadruped() -> None:
    runs = processes.train_with_warm_cache(_QUADRUPED)
    print_sim_to_sim_rows("Quadruped", runs, _EXAMPLES / "quadruped.xml")


def go2() -> None:
    package = Path(importlib.util.find_spec("mujoco_playground").origin).parent
    path = package / "external_deps" / "mujoco_menagerie" / "unitree_go2" / "scene_mjx.xml"
    runs = processes.train_with_warm_cache(_QUADRUPED, f"env.kwargs.path={path}")
    print_sim_to_sim_rows("Go2", runs, path)


def print_sim_to_sim_rows(name: str, runs: list[processes.Run], model_path: Path) -> None:
    table.print_run_summary(name, runs)
    errors, fall_counts = [], []
    for run in runs:
        policy_path = run.directory / "policy.onnx"
        policy_path.write_bytes(jaxrl.load_policy(run.directory).to_onnx())
        command = sys.executable, _EXAMPLES / "quadruped_onnx.py", policy_path, model_path
        error, fall_count, _ = re.findall(r"\d[\d.]*", processes.run_timed(*command).stdout)
        errors.append(float(error))
        fall_counts.append(int(fall_count))
    table.print_row(
        f"{name}'s ONNX policy in C MuJoCo: velocity error in m/s; falls in 100 episodes",
        f"{table.format_median(errors, '.3f')}; {table.format_median(fall_counts)}",
    )


def task_edits() -> None:
    directory = Path(processes.make_directory())
    for name in ("quadruped.py", "quadruped.xml"):
        shutil.copy(_EXAMPLES / name, directory)
    overrides = "env=quadruped:joystick", "preset=locomotion", "total_steps=1"
    search_path = os.pathsep.join([str(directory), os.environ.get("PYTHONPATH", "")])
    processes.train(*overrides, PYTHONPATH=search_path)
    source = (directory / "quadruped.py").read_text()
    edits = {
        "a reward weight": ('"alive": 1.0', '"alive": 1.{}'),
        "an observation": ("+ physics.noise", "+ 1.{} * physics.noise"),
    }
    for title, (old, template) in edits.items():
        assert old in source
        seconds = []
        for _ in processes.SEEDS:  # Random digits, so that no cache holds the program.
            edited = source.replace(old, template.format(int.from_bytes(os.urandom(2))))
            (directory / "quadruped.py").write_text(edited)
            run = processes.train(*overrides, PYTHONPATH=search_path)
            seconds.append(run.seconds_until_training)
        measure = f"Quadruped: s until training begins, after editing {title}"
        table.print_row(measure, table.format_median(seconds, ".1f"))


def go1() -> None:
    runs = train_joystick(_GO1, processes.SEEDS)
    table.print_row(f"{_GO1}: s to a return of 25", table.format_seconds_to(runs, 25))


def g1() -> None:
    train_joystick(_G1, processes.SEEDS[:1])


def train_joystick(task: str, seeds: tuple[int, ...]) -> list[processes.Run]:
    runs = processes.train_with_warm_cache("algo=ppo", f"env={task}", seeds=seeds)
    table.print_run_summary(task, runs)
    errors = [compute_tracking_error(task, jaxrl.load_policy(run.directory)) for run in runs]
    table.print_row(f"{task}: mean velocity error in m/s", table.format_median(errors, ".3f"))
    return runs


def compute_tracking_error(task: str, policy: jaxrl.Policy) -> float:
    """The mean distance between the commanded and the true planar velocity."""
    env = jaxrl.envs.make(task, privileged_obs=True)
    command_index, velocity_index = _COMMAND_INDICES[task], env.spec.obs_shape["state"][0] + 9

    def run_episode(key: jax.Array) -> jax.Array:
        def step(carry: tuple, key: jax.Array) -> tuple[tuple, jax.Array]:
            state, obs = carry
            state, timestep = env.step(key, state, policy(obs))
            command = obs["state"][command_index:][:2]
            velocity = timestep.final_obs["privileged_state"][velocity_index:][:2]
            return (state, timestep.obs), jnp.linalg.norm(velocity - command)

        state, first = env.reset(key)
        return jax.lax.scan(step, (state, first.obs), jax.random.split(key, env.spec.max_steps))[1]

    keys = jax.random.split(jax.random.key(99), _EPISODE_COUNT)
    return float(jax.jit(jax.vmap(run_episode))(keys).mean())


def go1_speed() -> None:
    """Against Brax's PPO, which is Playground's trainer, with the preset's sizes and networks."""
    overrides = "algo=ppo", f"env={_GO1}", "total_steps=2e6", "log.every=1e5"
    runs = processes.train_with_warm_cache(*overrides)
    short_run = processes.train(*overrides, "total_steps=163840")
    curve = processes.run_peer("brax_ppo", short_run, "equal", seconds=30)
    table.compare_rates(
        f"{_GO1}: steps/s, against Playground's trainer",
        [table.compute_steps_per_second(run.metrics) for run in runs],
        [table.compute_steps_per_second(curve)],
    )


PARTS = quadruped, go2, task_edits, go1, go1_speed, g1
