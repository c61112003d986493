"""Robust running statistics, against NumPy's statistics of the uncontaminated data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops import losses, outliers
from jaxrl.ops.statistics import RunningStatistics

pytestmark = pytest.mark.usefixtures("strict", "quick_compilation")
SHAPE = 50, 512  # Batches, and samples in each.


@jax.jit
def accumulate(batches):
    def add(statistics, batch):
        return statistics.add_samples(batch, jnp.ones(len(batch), bool)), None

    return jax.lax.scan(add, RunningStatistics.create(), batches.astype(jnp.float32))[0]


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (5, 1e-3), (2e10, 1e7), (0, 1e17)])
def test_clean_data_gives_exact_statistics(mean, std):
    data = np.random.default_rng(0).normal(mean, std, SHAPE)
    statistics = accumulate(data)
    assert statistics.mean == pytest.approx(data.mean(), abs=0.01 * std)
    assert np.sqrt(statistics.variance) == pytest.approx(data.std(), rel=1e-3)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (5, 1e-3), (2e10, 1e7)])
@pytest.mark.parametrize("kind", ["first_batch", "frequent", "exponential"])
def test_outliers_barely_move_the_statistics(mean, std, kind):
    data = np.random.default_rng(0).normal(0, 1, SHAPE)
    if kind == "first_batch":
        data[0, 7] = -1e6
    elif kind == "frequent":
        data[:, ::40] = 1e6
    else:
        data[::25, :10] = 10.0 ** np.arange(1, 11)
    statistics = accumulate(mean + std * data)
    assert statistics.mean == pytest.approx(mean, abs=0.05 * std)
    assert np.sqrt(statistics.variance) == pytest.approx(std, rel=0.05)


def test_a_sparse_indicator_is_not_an_outlier():
    data = (np.random.default_rng(0).random(SHAPE) < 0.03).astype(float)
    assert accumulate(data).variance == pytest.approx(data.var(), rel=1e-4)


def test_a_lasting_shift_is_followed():
    data = np.random.default_rng(0).normal(0, 1, SHAPE)
    data[5:] += 1e6
    assert abs(accumulate(data).normalize(jnp.float32(1e6))) < 1


@pytest.mark.parametrize("constant", [0, 0.3, 2e10])
def test_a_constant_feature_may_begin_to_vary(constant):
    data = np.full(SHAPE, float(constant))
    data[25:] += max(constant, 1) * np.random.default_rng(0).normal(0, 1, data[25:].shape)
    assert np.sqrt(accumulate(data).variance) == pytest.approx(data.std(), rel=0.1)


def test_quartiles_ignore_invalid_samples():
    values = jnp.array([9.0, 1, jnp.nan, 5, 3, -1e9, 7])
    valid = jnp.array([1, 1, 0, 1, 1, 0, 1], bool)
    assert outliers.estimate_quartiles(values, valid).tolist() == [3, 5, 7]
    assert outliers.estimate_quartiles(values, jnp.zeros(7, bool)).tolist() == [0, 0, 0]


def test_the_error_scale_is_a_geometric_mean_with_a_floor():
    error, valid = jnp.array([-32.0, 0, 8, jnp.nan]), jnp.array([True, True, True, False])
    assert outliers.compute_error_scale(error, valid, 2.0) == pytest.approx(8)


def test_the_huber_error_is_linear_beyond_its_limit():
    assert losses.compute_huber_error(jnp.array([-5.0, 1, 3]), 2.0).tolist() == [16, 1, 8]
