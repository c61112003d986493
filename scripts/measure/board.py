"""The main table: every algorithm, channel and family of tasks, each beside its fastest peers."""

import functools
import math
import os
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from measure import processes, table
from measure.processes import SEEDS, Run


class Peer(NamedTuple):
    name: str
    script: str
    seconds: float  # For each run.
    variants: tuple[str, ...] = ("equal",)  # See peers/race.py.
    seeds: tuple[int, ...] = SEEDS[:1]


class Row(NamedTuple):
    overrides: str
    score: float | None = None
    peers: tuple[Peer, ...] = ()
    metric: str = "eval_return_mean"
    seeds: tuple[int, ...] = SEEDS


_BOTH_VARIANTS = "equal", "own"
_REJAX = Peer("Rejax", "rejax_train", 60, _BOTH_VARIANTS, SEEDS)
_SB3 = Peer("Stable-Baselines3", "sb3_a2c", 0.1, ("dummy", "subprocess"), SEEDS)
_CARTPOLE = "algo=ppo env=cartpole eval.actions=sample"  # Rejax samples in its evaluations.
_ATARI = "algo=a2c env=atari/breakout total_steps=16000 eval.episodes=1 eval.every=1e6"
_LAYERS = "algo.network.conv_layers={} algo.network.hidden_sizes={}"
_SUCCESS = "eval_success_rate"
_JAXMARL_SETTINGS = (
    "preset=none total_steps=2048000 num_envs=16 algo.rollout_steps=128 algo.lr=2.5e-4 "
    "algo.entropy_weight=0.01 algo.max_grad_norm=0.5 algo.normalize_obs=false "
    "algo.normalize_returns=false"
)
ROWS = {
    "ppo_hopper": Row(
        "algo=ppo env=hopper", 2300, (Peer("SBX", "sbx_ppo", 600, _BOTH_VARIANTS),), "return_mean"
    ),
    "ppo_brax": Row("algo=ppo env=brax/hopper", 1800, (Peer("Brax", "brax_ppo", 120),)),
    "ppo_playground": Row(
        "algo=ppo env=playground/CartpoleBalance preset=none", 950, (Peer("Brax", "brax_ppo", 90),)
    ),
    "ppo_cartpole": Row(_CARTPOLE, 475, (_REJAX,)),
    "ppo_4_envs": Row(
        f"{_CARTPOLE} num_envs=4 algo.rollout_steps=128 algo.minibatches=4 algo.lr=1e-3 "
        "algo.clip=0.2",
        475,
        (_REJAX._replace(variants=("equal",)),),
    ),
    "ppo_64_seeds": Row(
        f"{_CARTPOLE} num_seeds=64 total_steps=153600",
        peers=tuple(Peer(f"Rejax, {x}", "rejax_train", 0.1, (x,)) for x in ("vmap", "pmap")),
        seeds=SEEDS[:1],
    ),
    "ppo_minatar": Row(
        "algo=ppo env=minatar/space_invaders", 100, (Peer("Rejax", "rejax_train", 120),)
    ),
    "ppo_gym": Row(
        "algo=ppo env=gym/CartPole-v1 total_steps=1e5",
        475,
        (Peer("SBX", "sbx_ppo", 60, _BOTH_VARIANTS, SEEDS),),
        "return_mean",
    ),
    "ippo": Row(
        f"algo=ppo env=mpe/simple_spread {_JAXMARL_SETTINGS}",
        -23,
        (Peer("JaxMARL", "jaxmarl_ippo", 600),) if "JAXMARL_IPPO" in os.environ else (),
        "return_mean",
    ),
    "a2c_atari": Row(f"{_ATARI} {_LAYERS.format('[[16,8,4],[32,4,2]]', [256])}", peers=(_SB3,)),
    "a2c_nature": Row(
        f"{_ATARI} {_LAYERS.format('[[32,8,4],[64,4,2],[64,3,1]]', [512])}", peers=(_SB3,)
    ),
    "sac_halfcheetah": Row(
        "algo=sac env=halfcheetah",
        10_000,
        (Peer("SBX", "sbx_off_policy", 120, _BOTH_VARIANTS),),
        seeds=SEEDS[:1],
    ),
    "td3_hopper": Row("algo=td3 env=hopper", 3000, (Peer("SBX", "sbx_off_policy", 120),)),
    "td3_pendulum": Row("algo=td3 env=pendulum", -200, (_REJAX,)),
    "ddpg_pendulum": Row(
        "algo=ddpg env=pendulum", -200, (Peer("SBX", "sbx_off_policy", 60, _BOTH_VARIANTS),)
    ),
    "maddpg_spread": Row(
        "algo=maddpg env=mpe/simple_spread",
        -11,
        (Peer("TorchRL", "torchrl_maddpg", 20), Peer("BenchMARL", "benchmarl_maddpg", 20)),
    ),
    "dppo_hopper": Row("algo=dppo env=hopper", 2500),
    "a3c_cartpole": Row("algo=a3c env=cartpole", 475),
    "acktr_minatar": Row("algo=acktr env=minatar/breakout", 20),
    "mappo_commnet": Row("algo=mappo env=predator_prey env.opponents=scripted comm=commnet", 30),
    "reinforce_ic3net": Row(
        "algo=reinforce env=traffic_junction comm=ic3net", 0.9, metric=_SUCCESS
    ),
    "ppo_tarmac": Row("algo=ppo env=traffic_junction comm=tarmac", 0.9, metric=_SUCCESS),
    "matd3_sarnet": Row("algo=matd3 env=navigation comm=sarnet total_steps=1e6", -115),
}


def measure(name: str) -> None:
    """Alternates jaxrl and its peers for each seed, in case the machine's speed drifts."""
    row, cache = ROWS[name], processes.make_directory()
    cold = processes.train(*row.overrides.split(), "total_steps=1", JAXRL_CACHE_DIR=cache)
    runs: list[Run] = []
    curves = {peer: {variant: [] for variant in peer.variants} for peer in row.peers}
    for seed in row.seeds:
        runs.append(processes.train(*row.overrides.split(), f"seed={seed}", JAXRL_CACHE_DIR=cache))
        for peer in (peer for peer in row.peers if seed in peer.seeds):
            for variant, peer_curves in curves[peer].items():
                if not peer_curves and processes.uses_xla(peer.script):
                    processes.run_peer(
                        peer.script, runs[-1], variant, seconds=0
                    )  # Warms its cache.
                limits = row.score or math.inf, peer.seconds
                peer_curves.append(processes.run_peer(peer.script, runs[-1], variant, *limits))
    _report(name, row, cold, runs)
    for peer, variants in curves.items():
        for variant, peer_curves in variants.items():
            title = f"{name}, against {peer.name} ({variant})"
            if variant != "own":
                theirs = [
                    _count_members(cold) * table.compute_steps_per_second(curve)
                    for curve in peer_curves
                ]
                table.compare_rates(f"{title}: steps/s", _compute_rates(runs), theirs)
            _compare_times(title, row, runs, peer_curves)


def _report(name: str, row: Row, cold: Run, runs: list[Run]) -> None:
    table.print_row(f"{name}: return of `{row.overrides}`", table.format_scores(runs, ",.1f"))
    figures = {
        "s until training begins": lambda run: run.seconds_until_training,
        "s of that to compile or load": lambda run: run.summary["compile_seconds"],
        "peak GB": lambda run: run.timing.peak_gigabytes,
    }
    for figure, read in figures.items():
        cell = f"{read(cold):.2f} and {table.format_median(map(read, runs), '.2f')}"
        table.print_row(f"{name}: {figure}, with empty and warm caches", cell)
    table.print_row(
        f"{name}: s in all",
        table.format_median((run.timing.seconds for run in runs), ".1f"),
    )
    table.print_row(f"{name}: steps/s", table.format_median(_compute_rates(runs)))
    if row.score is not None:
        seconds = [table.get_seconds_to(run, row.score, row.metric) for run in runs]
        table.print_row(f"{name}: s to {row.score:,}", table.format_median(seconds, ".1f"))


def _compare_times(title: str, row: Row, runs: list[Run], curves: list[list[dict]]) -> None:
    """Compares the seconds to the row's score, or to the peer's best score if that is lower."""
    scores = [[x["score"] for x in curve if x["score"] is not None] for curve in curves]
    if row.score is not None and all(scores):
        score = min(row.score, statistics.median_low(map(max, scores)))
        ours = [table.get_seconds_to(run, score, row.metric) for run in runs]
        theirs = [table.find_first_reaching(curve, "score", score, "seconds") for curve in curves]
        table.compare_times(f"{title}: s to {score:,.0f}", ours, theirs)


def _compute_rates(runs: list[Run]) -> list[float]:
    return [_count_members(run) * table.compute_steps_per_second(run.metrics) for run in runs]


def _count_members(run: Run) -> int:
    return len(run.summary.get("members", [None]))


def _make_part(name: str) -> Callable[[], None]:
    part: Any = functools.partial(measure, name)
    part.__name__ = name
    return part


PARTS = tuple(map(_make_part, ROWS))
