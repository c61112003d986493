import numpy as np
import pytest
from scipy import stats

from jaxrl.viz.intervals import estimate_iqm, estimate_stratified_iqm


def compute_pooled_iqm(*strata, axis=-1):
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


@pytest.mark.parametrize("run_count", range(1, 10))
def test_the_iqm_equals_scipys_trimmed_mean(run_count):
    scores = np.random.default_rng(run_count).normal(size=(3, run_count))
    assert estimate_iqm(scores[0]).iqm == pytest.approx(compute_pooled_iqm(scores[0]))
    assert estimate_stratified_iqm(scores).iqm == pytest.approx(compute_pooled_iqm(*scores))


def test_a_trimmed_outlier_has_no_weight():
    for run_count in range(4, 30):
        scores = np.array([-1e30, *[1.0] * (run_count - 2), 1e30])
        assert estimate_iqm(scores).iqm == pytest.approx(1)


def test_strata_have_equal_weights_whatever_their_run_counts():
    # Sorted, 0 1 2 3 4 5 10 20 weigh 1 1 1 1 1 1 3 3. The middle half is 3, 4, 5 and 10 x 3.
    assert estimate_stratified_iqm([np.arange(6), np.array([20, 10])]).iqm == pytest.approx(7)


def test_the_interval_matches_scipys_stratified_bootstrap():
    strata = np.random.default_rng(0).normal([[0], [1], [3]], size=(3, 10))
    expected = stats.bootstrap(strata, compute_pooled_iqm, method="percentile", random_state=0)
    _, *interval = estimate_stratified_iqm(strata)
    np.testing.assert_allclose(interval, expected.confidence_interval, atol=0.03)


def test_runs_are_resampled_only_within_their_stratum():
    np.testing.assert_allclose(estimate_stratified_iqm([np.zeros(4), np.ones(4)]), 0.5)


def test_the_interval_covers_the_population_iqm():
    generator = np.random.default_rng(0)
    # With equal weights, the mixture of the two tasks is symmetric about 0.5.
    estimates = [
        estimate_stratified_iqm([generator.normal(0, 1, 10), generator.normal(1, 1, 20)])
        for _ in range(200)
    ]
    assert 0.89 <= np.mean([x.low <= 0.5 <= x.high for x in estimates]) <= 0.98
