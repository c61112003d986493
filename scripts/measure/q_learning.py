"""The benchmark's parts for DQN and PQN."""

from measure import processes, table
from measure.processes import SEEDS

EPISODES = 256
# What Rejax can express: one-step returns, a plain head and two layers of 64.
_REJAX_SETTINGS = {
    "dqn": (
        "algo.n_steps=1 algo.network.dueling=false algo.network.layer_norm=false "
        "algo.network.hidden_sizes=[64,64] algo.lr_schedule=constant"
    ),
    "pqn": "algo.network.hidden_sizes=[64,64] algo.lr_schedule=constant",
}
_HELD_OUT_TASKS = "cartpole", "gymnax/FourRooms-misc", "minatar/space_invaders"


def q_learning_cartpole() -> None:
    for algo in ("dqn", "pqn"):
        runs = processes.train_with_warm_cache(f"algo={algo}", "env=cartpole")
        table.print_run_summary(f"{algo} on cartpole", runs)
        returns = (processes.evaluate(run, EPISODES)["return_mean"] for run in runs)
        table.print_row(
            f"{algo} on cartpole: return over {EPISODES} new episodes", table.format_median(returns)
        )


def q_learning_against_rejax() -> None:
    """Alternates the two for each seed. Rates exclude compilation and evaluation."""
    for algo, settings in _REJAX_SETTINGS.items():
        rates, peer_rates = [], []
        for seed in SEEDS:
            run = processes.train(f"algo={algo}", "env=cartpole", *settings.split(), f"seed={seed}")
            rates.append(table.compute_steps_per_second(run.metrics))
            curve = processes.run_peer("rejax_train", run, "equal", seconds=30)
            peer_rates.append(table.compute_steps_per_second(curve))
        table.compare_rates(
            f"{algo} on cartpole, against Rejax (equal): steps/s", rates, peer_rates
        )


def q_learning_defaults() -> None:
    """Scores on tasks that had no part in choosing the defaults."""
    for task in _HELD_OUT_TASKS:
        for algo in ("dqn", "pqn"):
            overrides = f"algo={algo}", f"env={task}", "preset=none", "total_steps=5e5"
            run = processes.train(
                *overrides, f"eval.episodes={EPISODES}", f"num_seeds={len(SEEDS)}"
            )
            returns = (member["return_mean"] for member in run.summary["members"])
            table.print_row(f"{algo} on {task}, preset=none", table.format_median(returns, ".2f"))


def pqn_asterix() -> None:
    run = processes.train("algo=pqn", "env=minatar/asterix", f"eval.episodes={EPISODES}")
    table.print_run_summary("pqn on minatar/asterix, one seed", [run])


def dqn_atari_memory() -> None:
    """The buffer is zeroed at the start, so a short run has the peak memory of a long one."""
    overrides = "total_steps=2048", "algo.warmup_steps=1024", "checkpoint.every=1024"
    run = processes.train("algo=dqn", "env=atari/breakout", "eval.every=1e6", *overrides)
    table.print_row(
        "dqn on atari/breakout with 1M steps of replay: peak GB", f"{run.timing.peak_gigabytes:.2f}"
    )


PARTS = (
    q_learning_cartpole,
    q_learning_against_rejax,
    q_learning_defaults,
    pqn_asterix,
    dqn_atari_memory,
)
