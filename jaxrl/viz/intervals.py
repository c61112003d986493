"""The interquartile mean (IQM) of runs and its 95% percentile bootstrap interval, as in Agarwal
et al. 2021 (arXiv:2108.13264). The resamples have a fixed seed, so results are deterministic."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RESAMPLE_COUNT = 2000


class Estimate(NamedTuple):
    iqm: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate_iqm(scores: np.ndarray) -> Estimate:
    """Reduces `scores` [runs] or [runs, points] over the runs."""
    return _estimate_from_sorted(np.sort(scores, 0), np.zeros(len(scores), int))


def estimate_stratified_iqm(strata: Sequence[np.ndarray]) -> Estimate:
    """Pools the scores [runs] of all `strata` (tasks), and resamples the runs within each.

    The paper assumes equal run counts. Here each stratum has the same total weight, whatever its
    run count, which gives the paper's estimate if the counts are equal.
    """
    scores = np.concatenate(strata)
    stratum_indices = np.repeat(np.arange(len(strata)), [len(stratum) for stratum in strata])
    order = np.argsort(scores, kind="stable")
    return _estimate_from_sorted(scores[order], stratum_indices[order])


def _estimate_from_sorted(scores: np.ndarray, stratum_indices: np.ndarray) -> Estimate:
    """A resample only reweights the sorted `scores`, so one sort serves all resamples."""
    generator, run_counts = np.random.default_rng(0), np.bincount(stratum_indices)
    resampled_weights = np.empty((RESAMPLE_COUNT, len(scores)))
    for index, run_count in enumerate(run_counts):
        draw_counts = generator.multinomial(run_count, [1 / run_count] * run_count, RESAMPLE_COUNT)
        resampled_weights[:, stratum_indices == index] = draw_counts / run_count
    low, high = np.percentile(_trim_weights(resampled_weights) @ scores, [2.5, 97.5], 0)
    return Estimate(_trim_weights(1 / run_counts[stratum_indices]) @ scores, low, high)


def _trim_weights(weights: np.ndarray) -> np.ndarray:
    """Removes a quarter of `weights` [..., runs] from each end, and normalises the rest.

    The quarter is rounded down to whole runs, as in `scipy.stats.trim_mean`.
    """
    run_count = weights.shape[-1]
    fraction = run_count // 4 / run_count
    cumulative = np.cumsum(weights, -1) / weights.sum(-1, keepdims=True)
    trimmed = np.diff(np.clip(cumulative, fraction, 1 - fraction), prepend=fraction)
    trimmed[trimmed < 1e-12] = 0  # Rounding must not give a trimmed outlier any weight.
    return trimmed / trimmed.sum(-1, keepdims=True)
