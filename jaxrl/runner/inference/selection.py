"""Compares evaluations, to choose a run's best policy."""

import numpy as np

from jaxrl.runner.inference.evaluation import EpisodeResult


def is_at_least_as_good(candidate: EpisodeResult, incumbent: EpisodeResult) -> bool:
    """Compares mean returns, with each diverged episode counted as the lowest return of both.

    A diverged episode pays no further costs, so its own return would reward divergence. On equal
    means, the smaller fraction of diverged episodes wins.
    """
    lowest_return = min(candidate.episode_return.min(), incumbent.episode_return.min())

    def get_rank(result: EpisodeResult) -> tuple[float, float]:
        returns = np.where(result.diverged, lowest_return, result.episode_return)
        return returns.mean(), -np.mean(result.diverged)

    return get_rank(candidate) >= get_rank(incumbent)
