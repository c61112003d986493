import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from jaxrl.ops import gamma, shuffle
from jaxrl.ops.distributions import Beta, Categorical, Gaussian, TanhGaussian, bound_log_std

KEYS = jax.random.split(jax.random.key(0), 20_000)


def test_gaussian_matches_scipy():
    mean, std, action = np.float32([[1, -2], [0.5, 3], [0.2, 4]])
    ours, theirs = Gaussian(mean, np.log(std)), stats.norm(mean, std)
    np.testing.assert_allclose(ours.log_prob(action), theirs.logpdf(action).sum(), rtol=1e-6)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy().sum(), rtol=1e-6)
    samples = np.asarray(jax.vmap(ours.sample)(KEYS))
    assert stats.kstest(theirs.cdf(samples).ravel(), "uniform").pvalue > 0.01


def test_beta_matches_scipy():
    alpha, beta, action = np.float32([[1.2, 30], [4, 2.5], [-0.6, 0.9]])
    ours, theirs = Beta(alpha, beta), stats.beta(alpha, beta, loc=-1, scale=2)
    np.testing.assert_allclose(ours.log_prob(action), theirs.logpdf(action).sum(), rtol=1e-4)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy().sum(), atol=1e-4)
    np.testing.assert_allclose(ours.mode(), theirs.mean(), rtol=1e-6)
    samples = np.asarray(jax.vmap(ours.sample)(KEYS))
    assert stats.kstest(theirs.cdf(samples).ravel(), "uniform").pvalue > 0.01


def test_the_gamma_functions_and_their_slopes_match_scipy():
    x = np.geomspace(1, 1e6, 200, dtype=np.float32)
    for ours, truth in (
        (gamma.log_gamma, special.gammaln),
        (gamma.digamma, special.digamma),
        (jax.grad(gamma.log_gamma), special.digamma),
        (jax.grad(gamma.digamma), lambda x: special.polygamma(1, x)),
    ):
        np.testing.assert_allclose(jax.jit(jax.vmap(ours))(x), truth(x), rtol=2e-6, atol=3e-6)


def test_gamma_draws_follow_scipy_and_nan_does_not_hang_them():
    shapes = np.float32([[1], [1.7], [400], [np.nan]]).repeat(100_000, 1)
    *draws, lost = np.asarray(jax.jit(gamma.sample)(KEYS[0], shapes))
    for shape, x in zip(shapes[:3, 0], draws, strict=True):
        assert stats.kstest(x, stats.gamma(shape).cdf).pvalue > 0.01
    assert np.isnan(lost).all()


def test_a_beta_pressed_against_its_bounds_has_finite_log_probabilities():
    pressed = Beta(jnp.array([1.0, 1e7]), jnp.array([1e7, 1.0]))
    assert np.isfinite(jax.vmap(lambda key: pressed.log_prob(pressed.sample(key)))(KEYS)).all()


def test_a_masked_categorical_shares_out_the_rest():
    allowed = np.array([True, False, True])
    choice = Categorical(jnp.log(jnp.array([1.0, 50, 3]))).masked(allowed)
    assert choice.mode() == 2
    np.testing.assert_allclose(choice.log_prob(jnp.array(0)), np.log(0.25), rtol=1e-6)
    np.testing.assert_allclose(choice.entropy(), stats.entropy([1, 3]), rtol=1e-6)
    counts = np.bincount(jax.vmap(choice.sample)(KEYS))
    assert counts[1] == 0
    assert stats.binomtest(int(counts[0]), len(KEYS), 0.25).pvalue > 0.01
    assert np.isfinite(
        jax.grad(lambda x: Categorical(x).masked(allowed).entropy())(jnp.ones(3))
    ).all()


@pytest.mark.parametrize("size", [1, 2, 7, 64, 1000, 100_003])
def test_a_shuffle_is_a_permutation(size):
    np.testing.assert_array_equal(np.sort(shuffle.permutation(KEYS[0], size)), np.arange(size))


def test_every_order_of_four_is_equally_likely():
    orders = jax.vmap(lambda key: shuffle.permutation(key, 4))(KEYS)
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


def test_neighbours_are_decorrelated():
    order = np.asarray(shuffle.permutation(KEYS[0], 100_000))
    table = np.histogram2d(order[:-1], order[1:], bins=8)[0]
    assert stats.chisquare(table.ravel()).pvalue > 0.01


def test_a_tanh_gaussians_density_integrates_to_one_and_gives_its_entropy():
    distribution = TanhGaussian(Gaussian(jnp.array([0.4]), jnp.log(jnp.array([0.6]))))
    actions = np.linspace(-0.9999, 0.9999, 20001, dtype=np.float32)
    log_density = np.float64(jax.vmap(distribution.log_prob)(actions[:, None]))
    assert np.trapezoid(np.exp(log_density), actions) == pytest.approx(1, abs=1e-3)
    entropy = -np.trapezoid(np.exp(log_density) * log_density, actions)
    assert distribution.entropy() == pytest.approx(entropy, abs=2e-3)
    samples = jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), 20000))
    assert np.median(samples) == pytest.approx(np.tanh(0.4), abs=0.015)


def test_a_saturated_tanh_gaussian_has_a_finite_log_probability():
    distribution = TanhGaussian(Gaussian(jnp.array([30.0, -30.0]), jnp.zeros(2)))
    log_prob = distribution.log_prob(distribution.sample(jax.random.key(0)))
    assert np.isfinite([log_prob, distribution.entropy()]).all()


def test_beyond_a_bound_only_the_gradient_that_leads_back_passes():
    log_std = jnp.log(jnp.array([0.1, 0.5, 3.0]))
    bounded, pull_back = jax.vjp(lambda x: bound_log_std(x, 0.2, 1), log_std)
    np.testing.assert_allclose(jnp.exp(bounded), [0.2, 0.5, 1], rtol=1e-6)
    assert pull_back(jnp.ones(3))[0].tolist() == [0, 1, 1]
    assert pull_back(-jnp.ones(3))[0].tolist() == [-1, -1, 0]
