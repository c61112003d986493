import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops.statistics import RunningStatistics, compute_moments

pytestmark = pytest.mark.usefixtures("strict")


def test_a_thousand_batches_on_four_devices_match_numpy():
    rng = np.random.default_rng(0)
    drift = np.linspace(0, 3, 1000)[:, None, None] + np.arange(4)[:, None, None, None]
    data = (rng.standard_normal((4, 1000, 7, 2)) * [1, 0.01] + [0, 100] + drift).astype(np.float32)
    valid = rng.random(data.shape[:-1]) < 0.8
    data[~valid] = np.nan

    def run(batches, valid):
        def add(statistics, batch):
            return statistics.add(compute_moments(*batch, "devices")), None

        return jax.lax.scan(add, RunningStatistics.create((2,)), (batches, valid))[0]

    pooled = jax.pmap(run, "devices")(data, valid)
    expected = data[valid].astype(np.float64)
    np.testing.assert_allclose(pooled.mean, [expected.mean(0)] * 4, rtol=1e-5)
    np.testing.assert_allclose(pooled.variance, [expected.var(0)] * 4, rtol=1e-4)
    np.testing.assert_array_equal(pooled.count, valid.sum())


@pytest.mark.parametrize("count", [2**31 - 2, 2**32 - 2, 2**45])
def test_the_count_stays_exact_past_32_bits(count):
    high, low = map(jnp.int32, divmod(count, 2**30))
    statistics = RunningStatistics.create().replace(count_high=high, count_low=low)
    statistics = statistics.add(compute_moments(jnp.full(5, 3.0), jnp.ones(5, bool)))
    assert int(statistics.count_high) * 2**30 + int(statistics.count_low) == count + 5
    np.testing.assert_allclose(statistics.mean, 15 / (count + 5), rtol=1e-5)


def test_a_batch_with_nothing_valid_changes_nothing():
    statistics = RunningStatistics.create().add(
        compute_moments(jnp.full(5, jnp.nan), jnp.zeros(5, bool))
    )
    assert (statistics.mean, statistics.variance, statistics.count) == (0, 1, 0)


def test_denormalize_inverts_normalize():
    statistics = RunningStatistics.create().add(
        compute_moments(jnp.array([1.0, 5.0]), jnp.ones(2, bool))
    )
    np.testing.assert_allclose(statistics.normalize(jnp.array([3.0, 7.0])), [0, 2])
    np.testing.assert_allclose(statistics.denormalize(jnp.array([0.0, 2.0])), [3, 7])
