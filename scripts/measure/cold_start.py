"""The time until training begins, in this checkout and in the one that $JAXRL_BASELINE names.

The two alternate. Each repetition trains once with empty caches, and once with the caches that
this left. $JAXRL_COLD_START_TASKS replaces the default tasks, as a comma-separated list.
"""

import os
import sys
from pathlib import Path
from typing import NamedTuple

from measure import processes, table

_CHECKOUT = Path(__file__).parents[2]
_DEFAULT_TASKS = "hopper,ant,humanoid"
_WARM_STEP_COUNT = 300_000


class Sample(NamedTuple):
    cold_seconds: float
    warm_seconds: float
    steps_per_second: float


def cold_starts() -> None:
    checkouts = [_CHECKOUT, *map(Path, filter(None, [os.environ.get("JAXRL_BASELINE")]))]
    for checkout in checkouts:
        if not ((checkout / "jaxrl" / "train.py").is_file() and get_python(checkout).exists()):
            sys.exit(f"$JAXRL_BASELINE must be a jaxrl checkout with a .venv; got '{checkout}'.")
        processes.run_timed(sys.executable, "-m", "compileall", "-q", checkout / "jaxrl")
    for task in os.environ.get("JAXRL_COLD_START_TASKS", _DEFAULT_TASKS).split(","):
        samples_by_seed = [
            [measure_starts(x, task, seed) for x in checkouts] for seed in processes.SEEDS
        ]
        samples_by_checkout = list(zip(*samples_by_seed, strict=True))
        for field, title, compare, format_spec in (
            ("cold_seconds", "s until training begins, empty caches", table.compare_times, ".1f"),
            ("warm_seconds", "s until training begins, warm caches", table.compare_times, ".1f"),
            ("steps_per_second", "steps/s", table.compare_rates, ",.0f"),
        ):
            ours, *baseline = ([getattr(x, field) for x in xs] for xs in samples_by_checkout)
            if baseline:
                compare(f"ppo on {task}: {title}", ours, baseline[0])
            else:
                table.print_row(f"ppo on {task}: {title}", table.format_median(ours, format_spec))


def get_python(checkout: Path) -> Path:
    """The baseline has a virtual environment of its own, since it may need another MuJoCo."""
    return Path(sys.executable) if checkout == _CHECKOUT else checkout / ".venv" / "bin" / "python"


def measure_starts(checkout: Path, task: str, seed: int) -> Sample:
    environment = {
        "JAXRL_CACHE_DIR": processes.make_directory(),
        "PYTHONPATH": str(checkout.resolve()),
        "python": get_python(checkout),
        "PYTHONSAFEPATH": "1",  # Otherwise `-m` prefers the working directory.
    }
    overrides = "algo=ppo", f"env={task}", f"seed={seed}"
    cold, warm = (
        processes.train(*overrides, f"total_steps={step_count}", **environment)
        for step_count in (1, _WARM_STEP_COUNT)
    )
    return Sample(
        cold.seconds_until_training,
        warm.seconds_until_training,
        table.compute_steps_per_second(warm.metrics),
    )


PARTS = (cold_starts,)
