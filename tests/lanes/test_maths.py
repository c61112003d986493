"""The elementary functions over the whole range of float32, against NumPy's float64."""

import itertools

import jax
import numpy as np
import pytest
from jax import lax

from jaxrl import lanes

rng = np.random.default_rng(0)
TINY, MAX_FLOAT = np.finfo(np.float32).tiny, np.finfo(np.float32).max


def sample(count=100_000):
    any_size = np.exp(rng.uniform(np.log(TINY) + 5, np.log(MAX_FLOAT), count))
    moderate = rng.uniform(0, 100, count) * rng.choice([0.02, 1], count)
    signs = rng.choice([-1, 1], 2 * count)
    return rng.permutation(np.concatenate([any_size, moderate]) * signs).astype(np.float32)


def assert_within_ulps(function, reference, ulps, *args):
    actual = np.asarray(jax.vmap(lanes.vectorize(function))(*args))
    with np.errstate(all="ignore"):
        expected = reference(*(x.astype(np.float64) for x in args)).astype(np.float32)
    np.testing.assert_allclose(actual, expected, rtol=ulps * 2.0**-23, atol=2 * TINY)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (lax.sin, np.sin),
        (lax.cos, np.cos),
        (lax.tan, np.tan),
        (lax.exp, np.exp),
        (lax.expm1, np.expm1),
        (lax.log, np.log),
        (lax.log1p, np.log1p),
        (lax.tanh, np.tanh),
        (lax.cbrt, np.cbrt),
    ],
)
def test_functions_of_one_argument(function, reference):
    special = np.float32([0, 1, -1, np.pi, np.pi / 2, MAX_FLOAT, np.inf, -np.inf, np.nan])
    assert_within_ulps(function, reference, 4, np.concatenate([sample(), special]))


@pytest.mark.parametrize(
    ("function", "reference", "ulps"),
    [(lax.atan2, np.arctan2, 4), (lax.pow, np.power, 4), (lax.rem, np.fmod, 0)],
)
def test_functions_of_two_arguments(function, reference, ulps):
    values = [0, 0.5, 1, -1, 2, -2, 3, -3, MAX_FLOAT, np.nan]
    special = np.float32(list(itertools.product(values, repeat=2))).T
    assert_within_ulps(function, reference, ulps, *np.hstack([[sample(), sample()], special]))


def test_remainders_by_constants_are_exact_at_and_around_their_multiples():
    divisors = np.float32([49, np.pi, 2 * np.pi, 0.1, *rng.uniform(0, 100, 20)])
    multiples = np.outer(np.float32([1, 2, 3, 4, 1024, 1e9]), divisors)
    x = np.concatenate([multiples, np.nextafter(multiples, 0), np.nextafter(multiples, MAX_FLOAT)])
    actual = jax.vmap(lanes.vectorize(lambda x: lax.rem(x, divisors)))(x)
    np.testing.assert_array_equal(actual, np.fmod(x, divisors))
