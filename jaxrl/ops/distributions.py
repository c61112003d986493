"""Action distributions. Leading axes are a batch; the last axis belongs to one distribution."""

import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.ops import gamma

# A forbidden choice's logit. It is finite, so that it adds 0 to the entropy's gradient, not NaN.
MASKED_LOGIT = -1e9
# In float32 a sample can round to a bound, where the density is zero or infinite.
_MAX_SAMPLE = 0.999999


class Distribution(Protocol):
    def sample(self, key: jax.Array) -> jax.Array: ...
    def mode(self) -> jax.Array: ...
    def log_prob(self, action: jax.Array) -> jax.Array: ...
    def entropy(self) -> jax.Array: ...


class Categorical(NamedTuple):
    logits: jax.Array  # [..., choices]

    def masked(self, allowed: jax.typing.ArrayLike) -> "Categorical":
        return Categorical(
            jnp.where(jnp.broadcast_to(allowed, self.logits.shape), self.logits, MASKED_LOGIT)
        )

    def sample(self, key: jax.Array) -> jax.Array:
        return jax.random.categorical(key, self.logits)

    def mode(self) -> jax.Array:
        return jnp.argmax(self.logits, axis=-1)

    def log_prob(self, action: jax.Array) -> jax.Array:
        chosen = jax.nn.one_hot(action, self.logits.shape[-1], dtype=bool)
        return jnp.where(chosen, jax.nn.log_softmax(self.logits), 0).sum(-1)

    def entropy(self) -> jax.Array:
        log_probs = jax.nn.log_softmax(self.logits)
        return -(jnp.exp(log_probs) * log_probs).sum(-1)


class Gaussian(NamedTuple):
    """Independent in each dimension."""

    mean: jax.Array  # [..., dimensions]
    log_std: jax.Array  # [..., dimensions]

    def sample(self, key: jax.Array) -> jax.Array:
        return self.transform_noise(jax.random.normal(key, self.mean.shape))

    def transform_noise(self, noise: jax.Array) -> jax.Array:
        """The sample for standard normal `noise` [..., dimensions]."""
        return self.mean + jnp.exp(self.log_std) * noise

    def mode(self) -> jax.Array:
        return self.mean

    def log_prob(self, action: jax.Array) -> jax.Array:
        deviations = (action - self.mean) * jnp.exp(-self.log_std)
        return (-0.5 * deviations**2 - self.log_std - 0.5 * math.log(2 * math.pi)).sum(-1)

    def entropy(self) -> jax.Array:
        return (self.log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


class TanhGaussian(NamedTuple):
    """a = tanh(u) with u ~ `base`, over -1 to 1 (Haarnoja et al. 2018, arXiv:1801.01290)."""

    base: Gaussian

    def sample(self, key: jax.Array) -> jax.Array:
        return jnp.clip(jnp.tanh(self.base.sample(key)), -_MAX_SAMPLE, _MAX_SAMPLE)

    def sample_with_log_prob(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """A reparameterized sample and its log-density, which stays exact where tanh saturates."""
        noise = jax.random.normal(key, self.base.mean.shape, jnp.float32)
        pre_tanh = self.base.transform_noise(noise)
        log_probs = -0.5 * (noise**2 + math.log(2 * math.pi)) - self.base.log_std
        return jnp.tanh(pre_tanh), (log_probs - _log_tanh_derivative(pre_tanh)).sum(-1)

    def mode(self) -> jax.Array:
        """The median, tanh(mean), which is the usual deterministic action."""
        return jnp.tanh(self.base.mean)

    def log_prob(self, action: jax.Array) -> jax.Array:
        """log N(u) - sum log(1 - a ** 2), with u = arctanh(a)."""
        pre_tanh = jnp.arctanh(action)
        return self.base.log_prob(pre_tanh) - _log_tanh_derivative(pre_tanh).sum(-1)

    def entropy(self) -> jax.Array:
        """H(u) + sum E[log(1 - a ** 2)], by Gauss-Hermite quadrature, which needs no sample."""
        nodes, weights = np.polynomial.hermite_e.hermegauss(5)
        mean, std = self.base.mean, jnp.exp(self.base.log_std)
        terms = (
            weight * _log_tanh_derivative(mean + node * std)
            for node, weight in zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True)
        )
        return self.base.entropy() + sum(terms, jnp.zeros_like(mean)).sum(-1)


def _log_tanh_derivative(x: jax.Array) -> jax.Array:
    """log(1 - tanh(x) ** 2), in a form that stays finite for a large x."""
    # Not softplus, since XLA does not vectorise log1p on a CPU.
    return 2 * (math.log(2) - jnp.abs(x) - jnp.log(1 + jnp.exp(-2 * jnp.abs(x))))


def bound_log_std(log_std: jax.Array, min_std: float | None, max_std: float | None) -> jax.Array:
    """Clips exp(`log_std`) to the bounds. Beyond one, only a gradient that leads back passes:
    with a plain clip, a value that the optimiser carried past a bound would stay there."""
    if min_std is None and max_std is None:
        return log_std
    low = -math.inf if min_std is None else math.log(min_std)
    high = math.inf if max_std is None else math.log(max_std)

    @jax.custom_vjp
    def clip(x: jax.Array) -> jax.Array:
        return jnp.clip(x, low, high)

    def mask_gradient(x: jax.Array, gradient: jax.Array) -> tuple[jax.Array]:
        return (jnp.where(jnp.where(gradient > 0, x <= low, x >= high), 0, gradient),)

    clip.defvjp(lambda x: (clip(x), x), mask_gradient)
    return clip(log_std)


class Beta(NamedTuple):
    """Independent in each dimension, over -1 to 1 (Chou, Maturana and Scherer 2017)."""

    alpha: jax.Array  # [..., dimensions], at least 1.
    beta: jax.Array  # [..., dimensions], at least 1.

    def sample(self, key: jax.Array) -> jax.Array:
        above, below = gamma.sample(key, jnp.stack(self))
        return jnp.clip((above - below) / (above + below), -_MAX_SAMPLE, _MAX_SAMPLE)

    def mode(self) -> jax.Array:
        """The mean: the true mode is ill-defined for the flat shapes near alpha = beta = 1."""
        return (self.alpha - self.beta) / (self.alpha + self.beta)

    def log_prob(self, action: jax.Array) -> jax.Array:
        above, below = jnp.log((1 + action) / 2), jnp.log((1 - action) / 2)
        return ((self.alpha - 1) * above + (self.beta - 1) * below - self._log_normalizer()).sum(-1)

    def entropy(self) -> jax.Array:
        def term(x: jax.Array, offset: int) -> jax.Array:
            return (x - offset) * gamma.digamma(x)

        terms = term(self.alpha + self.beta, 2) - term(self.alpha, 1) - term(self.beta, 1)
        return (self._log_normalizer() + terms).sum(-1)

    def _log_normalizer(self) -> jax.Array:
        alpha, beta, both = map(gamma.log_gamma, (*self, self.alpha + self.beta))
        return alpha + beta - both + math.log(2)
