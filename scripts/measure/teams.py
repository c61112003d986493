"""The benchmark's parts for teams: channels on Traffic Junction, and particle scenarios."""

import jax
import jax.numpy as jnp

import jaxrl
from measure import processes, table
from measure.processes import SEEDS

EPISODES = 4000


def junction_easy() -> None:
    _report_level("easy", "none", "commnet", "ic3net", "tarmac", "sarnet")


def junction_medium() -> None:
    _report_level("medium", "none", "commnet", "sarnet")


def junction_hard() -> None:
    _report_level("hard", "none", "tarmac", "sarnet")


def reinforce() -> None:
    _report_channel("reinforce", "easy", "ic3net")


def mappo() -> None:
    runs = processes.train_with_warm_cache("algo=mappo", "env=mpe/simple_spread")
    table.print_run_summary("mappo on mpe/simple_spread", runs)
    for score in (-16, -11):
        measure = f"mappo on mpe/simple_spread: s until an evaluation reaches {score}"
        table.print_row(measure, table.format_seconds_to(runs, score))


def _report_level(level: str, *channels: str) -> None:
    success, finished = _evaluate_never_braking(level)
    table.print_row(f"{level}: never braking", f"{100 * success:.1f}%; {finished:.1f} cars")
    for channel in channels:
        _report_channel("ppo", level, channel)


def _report_channel(algo: str, level: str, channel: str) -> None:
    overrides = f"algo={algo}", "env=traffic_junction", f"env.level={level}", f"comm={channel}"
    runs = [processes.train(*overrides, f"seed={seed}") for seed in SEEDS]
    scores = [processes.evaluate(run, EPISODES) for run in runs]
    cells = [
        table.format_median((100 * score["success_rate"] for score in scores), ".1f") + "%",
        table.format_median((score["cars_finished"] for score in scores), ".1f") + " cars",
        table.format_median(run.timing.seconds for run in runs) + " s",
    ]
    if channel != "none":
        muted = (
            100 * processes.evaluate(run, EPISODES, "mute=true")["success_rate"] for run in runs
        )
        cells.append(f"muted {table.format_median(muted, '.1f')}%")
    table.print_row(
        f"{level}: {algo}, comm={channel}, {runs[0].summary['steps']:,} steps", "; ".join(cells)
    )


def _evaluate_never_braking(level: str) -> tuple[float, float]:
    env = jaxrl.envs.make("traffic_junction", level=level)

    def step(state: object, key: jax.Array) -> tuple[object, dict[str, jax.Array]]:
        state, timestep = env.step(key, state, jnp.zeros(env.spec.team_shape, int))
        return state, timestep.measures

    def episode(key: jax.Array) -> dict[str, jax.Array]:
        return jax.lax.scan(step, env.reset(key)[0], jax.random.split(key, env.spec.max_steps))[1]

    measures = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), 5 * EPISODES))
    return measures["success_rate"][:, -1].mean(), measures["cars_finished"][:, -1].mean()


PARTS = junction_easy, junction_medium, junction_hard, reinforce, mappo
