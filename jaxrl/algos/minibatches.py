"""Shuffles a rollout's sequences into minibatches. Leaves are [time, sequences, ...]."""

import math

import jax
import jax.numpy as jnp

from jaxrl.ops import shuffle


def split_into_steps[Samples](samples: Samples) -> Samples:
    """Makes each step a sequence of length 1, for a feed-forward network."""
    return jax.tree.map(lambda x: x.reshape(1, -1, *x.shape[2:]), samples)


def sample_indices(
    key: jax.Array, sequence_count: int, epochs: int, minibatch_count: int
) -> jax.Array:
    """[epochs * minibatch_count, size]: the sequences, shuffled anew for each epoch."""
    if sequence_count % minibatch_count:
        raise ValueError(
            f"{sequence_count} sequences do not split into {minibatch_count} minibatches."
        )
    keys = jax.random.split(key, epochs)
    orders = jax.vmap(lambda key: shuffle.permutation(key, sequence_count))(keys)
    return orders.reshape(epochs * minibatch_count, -1)


def take_sequences[Samples](samples: Samples, indices: jax.Array) -> Samples:
    def take(x: jax.Array) -> jax.Array:
        rows = jnp.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))  # Long rows copy faster.
        return (
            rows.at[:, indices]
            .get(mode="promise_in_bounds")
            .reshape(len(x), len(indices), *x.shape[2:])
        )

    return jax.tree.map(take, samples)
