"""A channel's random samples, recorded so that a loss can recompute the step exactly."""

from typing import Self

import jax
import jax.numpy as jnp

Draws = dict[str, jax.Array]  # Each is [..., agents, ...].


class Chance:
    """The noise source of one step. It reuses `draws`, or else samples from `key`, or with neither
    is deterministic."""

    def __init__(
        self, key: jax.Array | None = None, draws: Draws | None = None, training: bool = False
    ) -> None:
        self.draws = dict(draws or {})
        self.log_prob: jax.Array | float = 0.0  # Of each agent's decisions, as [..., agents].
        self._key, self._training, self._relaxed = key, training, False

    def decide(self, name: str, logit: jax.Array) -> jax.Array:
        """Samples Bernoulli(sigmoid(`logit`)) [..., agents], as 0 or 1.

        Its log-probability is added to the action's, so the policy gradient trains it.
        """
        if name not in self.draws:
            noise = 0 if self._key is None else jax.random.logistic(self._next_key(), logit.shape)
            self.draws[name] = logit > noise
        self.log_prob += jax.nn.log_sigmoid(jnp.where(self.draws[name], logit, -logit))
        decision, probability = self.draws[name].astype(logit.dtype), jax.nn.sigmoid(logit)
        if self._relaxed:
            return decision + (probability - jax.lax.stop_gradient(probability))
        return decision

    def dropout(self, name: str, x: jax.Array, rate: float) -> jax.Array:
        """Applies inverted dropout to `x` [..., agents, ...], in training only."""
        if not (self._training and rate):
            return x
        if name not in self.draws:
            keep_mask = jax.random.bernoulli(self._next_key(), 1 - rate, x.shape)
            self.draws[name] = keep_mask.astype(jnp.uint8)  # Faster than bool on a CPU.
        return x * self.draws[name].astype(x.dtype) / (1 - rate)

    def relaxed(self) -> Self:
        """Enables the straight-through estimator for `decide` (Bengio, Léonard and Courville 2013,
        arXiv:1308.3432), for algorithms without log-probabilities."""
        self._relaxed = True
        return self

    def fork(self, index: int) -> "Chance":
        """Returns an independent noise source in the same mode, for channel number `index`."""
        key = None if self._key is None else jax.random.fold_in(self._key, index)
        fork = Chance(key, training=self._training)
        return fork.relaxed() if self._relaxed else fork

    def _next_key(self) -> jax.Array:
        assert self._key is not None, "The recomputed step needs a sample that was not recorded."
        return jax.random.fold_in(self._key, len(self.draws))
