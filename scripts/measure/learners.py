"""Benchmark parts for scores on classic control, recurrent policies, MinAtar and Atari."""

import contextlib

import numpy as np

import jaxrl
from measure import processes, table
from measure.processes import SEEDS


def classic_control() -> None:
    for algo, task in (("a2c", "cartpole"), ("acktr", "cartpole"), ("ppo", "pendulum")):
        table.print_run_summary(
            f"{algo} on {task}", processes.train_with_warm_cache(f"algo={algo}", f"env={task}")
        )


def recall() -> None:
    for memory in ("none", "gru", "lstm"):
        task = "env=gymnax/MemoryChain-bsuite", "total_steps=2e5", "eval.episodes=1000"
        runs = [processes.train(*task, f"algo.network.memory={memory}", f"seed={s}") for s in SEEDS]
        table.print_row(
            f"ppo on MemoryChain, memory={memory}: return", table.format_scores(runs, ".2f")
        )


def breakout() -> None:
    for algo in ("ppo", "a2c"):
        runs = processes.train_with_warm_cache(f"algo={algo}", "env=minatar/breakout")
        table.print_run_summary(f"{algo} on minatar/breakout", runs)


def atari_score() -> None:
    table.print_row(
        "atari/breakout: score of random play", f"{_measure_random_score('atari/breakout'):.1f}"
    )
    for algo, steps in (("a2c", 1.5e6), ("acktr", 2e5)):
        run = processes.train(
            f"algo={algo}", "env=atari/breakout", f"total_steps={steps}", "eval.every=5e5"
        )
        table.print_run_summary(f"{algo} on atari/breakout, one seed", [run])


def _measure_random_score(name: str, episode_count: int = 64) -> float:
    env, generator = jaxrl.envs.make(name), np.random.default_rng(0)
    scores = np.full(episode_count, np.nan)
    with contextlib.closing(env.open(episode_count)) as batch:
        batch.reset(generator)
        while np.isnan(scores).any():
            timestep = batch.step(
                generator.integers(env.spec.action_space.choices, size=episode_count)
            )
            scores = np.where(np.isnan(scores) & timestep.done, timestep.episode_return, scores)
    return float(scores.mean())


PARTS = classic_control, recall, breakout, atari_score
