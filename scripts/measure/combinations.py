"""Tries every algorithm with every channel on every task."""

import collections
import functools
import itertools
import logging
import math
import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jaxrl
from jaxrl.runner.configuration import composition
from jaxrl.runner.training import validation
from jaxrl.runner.training.train_step import Job
from jaxrl.settings import comm, tasks
from jaxrl.settings.algorithms import VARIANTS
from measure import processes, table

ALGOS, CHANNELS = sorted(VARIANTS), sorted(comm.DESCRIPTIONS)
MULTI_AGENT_TASKS = "traffic_junction", "mpe/simple_tag", "navigation", "deception"
SINGLE_AGENT_TASKS = "pendulum", "hopper", "minatar/breakout", "gym/FrozenLake-v1"


def traces() -> None:
    """Traces each combination with its preset. Large suites are only sampled."""
    from jaxrl.envs.adapters import brax, gymnax, mpe

    others = [x for x in gymnax.gymnax.registered_envs if not x.endswith("MinAtar")]
    names = [
        *(f"mpe/{name}" for name in mpe.SCENARIOS),
        *(f"traffic_junction env.level={level}" for level in ("easy", "medium", "hard")),
        *("navigation", "predator_prey", "deception", "predator_prey env.opponents=scripted"),
        *tasks.MUJOCO,
        *(f"brax/{name}" for name in brax.TASKS),
        *(f"gymnax/{name}" for name in others),
        *(f"minatar/{name}" for name in gymnax.MINATAR),
        *("atari/pong", "gym/FrozenLake-v1", "gym/Pendulum-v1", "playground/CartpoleSwingup"),
    ]
    _report(f"traced on {len(names)} tasks", _trace_task, names)


def cover() -> None:
    """Trains each algorithm on each kind of task, and each channel with each algorithm and team."""
    channels = [name for name in CHANNELS if name != "none"]
    cases = [f"algo={algo} env={task}" for algo in ALGOS for task in SINGLE_AGENT_TASKS]
    for (algo_index, algo), (task_index, task) in itertools.product(
        enumerate(ALGOS), enumerate(MULTI_AGENT_TASKS)
    ):
        cases.append(
            f"algo={algo} env={task} comm={channels[(algo_index + task_index) % len(channels)]}"
        )
    cases += [
        f"algo={algo} env={task}" for algo, task in zip(ALGOS[::3], MULTI_AGENT_TASKS, strict=True)
    ]
    _report("trained briefly", _train, cases)


def _report(title: str, attempt: Callable[[str], list[str]], cases: list[str]) -> None:
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn")) as pool:
        outcomes = collections.Counter(itertools.chain(*pool.map(attempt, cases)))
    for outcome, count in outcomes.most_common():
        table.print_row(f"{title}: {outcome}", f"{count:,}")
    assert not any(outcome.startswith("FAILED") for outcome in outcomes)


def _describe_outcome(case: str, action: Callable[[], object]) -> str:
    try:
        action()
    except jaxrl.UserError as error:
        return f"refused, {error}"
    except Exception as error:
        return f"FAILED, {case}: {error!r:.300}"
    return "fine"


def _trace_task(task: str) -> list[str]:
    make = functools.cache(jaxrl.envs.from_config)

    def trace(case: str) -> None:
        settings = composition.compose(composition.parse(case.split()), "cpu")
        settings.check_sizes()
        job = Job(settings, make(settings.env), {})
        validation.check_channel(job)
        validation.trace_train_step(job, learn=True)

    cases = (f"algo={algo} comm={comm} env={task}" for algo in ALGOS for comm in CHANNELS)
    return [_describe_outcome(case, functools.partial(trace, case)) for case in cases]


def _train(case: str) -> list[str]:
    logging.getLogger("jaxrl").setLevel("ERROR")
    settings = composition.compose(composition.parse(case.split()), "cpu")
    steps = 2 * 8 * settings.algo.rollout_steps
    short_run_overrides = (
        f"num_envs=8 total_steps={steps} devices=1 eval.episodes=2 env.max_steps=20".split()
    )
    if settings.algo.buffer_steps:
        short_run_overrides += [
            "algo.warmup_steps=0",
            "algo.buffer_steps=1000",
            "algo.gradient_steps=2",
        ]
    elif hasattr(settings.algo, "minibatches"):
        short_run_overrides += ["algo.minibatches=2"]

    def train() -> None:
        result = jaxrl.fit(
            *case.split(), *short_run_overrides, f"run_dir={processes.make_directory()}"
        )
        last = result.metrics[-1]
        assert math.isfinite(
            last.get("value_loss", last.get("critic_loss")) + last["eval_return_mean"]
        )

    print(case, file=sys.stderr)
    return [_describe_outcome(case, train)]


PARTS = traces, cover
