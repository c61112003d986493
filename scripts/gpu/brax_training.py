"""Trains with Brax's PPO on the published recipe, until a target return or the recipe's end.

usage: python -m gpu.brax_training brax/TASK|playground/TASK TARGET_RETURN SEED
"""

import itertools
import statistics
import sys
import time
from typing import Any

from peers import brax_trainer

from gpu import scheduler


def main(task: str, target_return: str, seed: str) -> None:
    steps, returns, durations = [], [], []
    previous_time = time.monotonic()

    def record_evaluation(step: int, metrics: dict[str, Any]) -> bool:
        nonlocal previous_time
        steps.append(int(step))
        returns.append(round(float(metrics["eval/episode_reward"]), 2))
        durations.append(time.monotonic() - previous_time - metrics["eval/epoch_eval_time"])
        if len(steps) == 2:  # One evaluation and one epoch have run, so everything is compiled.
            scheduler.wait_for_exclusive_use()
        previous_time = time.monotonic()
        return len(steps) > 4 and max(returns) >= float(target_return)

    brax_trainer.train(task, brax_trainer.get_recipe(task), int(seed), record_evaluation)
    # The median epoch stands for all of them, which leaves out compilation and evaluations.
    epoch_steps = (after - before for before, after in itertools.pairwise(steps))
    rate = statistics.median(epoch_steps) / statistics.median(durations[2:])
    scheduler.report_result(
        steps=steps[-1],
        train_seconds=steps[-1] / rate,
        curve=[(round(step / rate, 3), score) for step, score in zip(steps, returns, strict=True)],
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
