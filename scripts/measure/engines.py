"""The `mujoco` engine: its speed beside `mujoco.rollout`, and the start of Menagerie's robots."""

import importlib.util
from functools import partial
from pathlib import Path

from jaxrl.envs import Robot
from measure import processes, reference, stepping, table

_BATCH_SIZE, _REPEAT_COUNT = 256, 5


def declare_unitree_robot(name: str) -> Robot:
    """From the copy of MuJoCo Menagerie that Playground downloads."""
    package = Path(importlib.util.find_spec("mujoco_playground").origin).parent
    return reference.declare_robot(
        package / "external_deps" / "mujoco_menagerie" / f"unitree_{name}" / "scene.xml"
    )


go1, go2, h1 = (partial(declare_unitree_robot, name) for name in ("go1", "go2", "h1"))


def mujoco_engine() -> None:
    for task in ("inverted_pendulum", "hopper", "halfcheetah", "ant", "humanoid"):
        transitions = reference.collect_transitions(task, _BATCH_SIZE)
        advance = reference.make_jaxrl_task(task, "mujoco").simulator.advance
        job = stepping.make_mjx_job(advance, transitions, _BATCH_SIZE)
        compiled = job.lowered.compile()
        pairs = [
            (stepping.measure_job_rate(job, compiled), stepping.measure_c_rate(task, transitions))
            for _ in range(_REPEAT_COUNT)
        ]
        ours, theirs = zip(*pairs, strict=True)
        table.compare_rates(f"{task}: steps/s, against mujoco.rollout", ours, theirs)


def menagerie() -> None:
    for name in ("go1", "go2", "h1"):
        run = processes.train(
            *("algo=ppo", f"env={__name__}:{name}", "total_steps=1e4", "env.max_steps=100"),
            JAXRL_CACHE_DIR=processes.make_directory(),
            PYTHONPATH=str(Path(__file__).parents[1]),
        )
        table.print_row(
            f"{name}: s until training begins, with empty caches; steps/s",
            f"{run.seconds_until_training:.1f}; {run.summary['steps_per_second']:,.0f}",
        )


PARTS = mujoco_engine, menagerie
