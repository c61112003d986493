"""ACKTR's steps against the same steps in NumPy, with the Fisher matrices written out."""

import jax
import numpy as np
import pytest

from jaxrl.algos import acktr, rollout
from jaxrl.envs import Discrete, Spec
from jaxrl.settings.network import NetworkConfig

pytestmark = pytest.mark.usefixtures("strict_shapes")
KEY = jax.random.key(0)
SAMPLES = 12


def get_layer_matrices(params):
    """The first layer, the policy's head and the value's head, as [inputs + 1, outputs]."""
    actor, critic = params["actor"]["params"], params["critic"]["params"]
    return [
        np.vstack([np.reshape(x["kernel"], (-1, len(x["bias"]))), x["bias"]]).astype(float)
        for x in (*actor["torso"].values(), actor["head"], critic["head"])
    ]


def append_ones(x):
    return np.concatenate([x, np.ones_like(x[..., :1])], -1)


def extract_patches(obs):
    """[samples, positions, inputs]: the whole of a vector, or 3 x 3 patches at stride 2."""
    if obs.ndim == 2:
        return obs[:, None]
    corners = [(i, j) for i in range(0, obs.shape[1] - 2, 2) for j in range(0, obs.shape[2] - 2, 2)]
    return np.stack([obs[:, i : i + 3, j : j + 3].reshape(len(obs), -1) for i, j in corners], 1)


def compute_reference(layers, obs, action, reward, noise):
    """For episodes of one step: each layer's gradient of the loss, and its Ω and Γ."""
    first, policy, critic = layers
    x = append_ones(extract_patches(obs))
    hidden = np.maximum(x @ first, 0)
    features = append_ones(hidden.reshape(SAMPLES, 1, -1))
    probabilities = np.exp(features @ policy)
    probabilities /= probabilities.sum(-1, keepdims=True)
    score = np.eye(3)[action][:, None] - probabilities
    error = reward[:, None, None] - features @ critic

    def backpropagate(logits_gradient, value_gradient):
        hidden_gradient = logits_gradient @ policy[:-1].T + value_gradient @ critic[:-1].T
        return hidden_gradient.reshape(hidden.shape) * (hidden > 0), logits_gradient, value_gradient

    def mean_outer(a, b):
        return np.einsum("bpi,bpj->ij", a, b) / SAMPLES

    inputs = x, features, features
    loss_gradients, likelihood_gradients = (
        backpropagate(-score * error, -error),
        backpropagate(score, 2 * noise[:, None, None]),
    )
    return (
        [mean_outer(x, d) for x, d in zip(inputs, loss_gradients, strict=True)],
        [mean_outer(x, x) for x in inputs],
        [mean_outer(d, d) / d.shape[1] for d in likelihood_gradients],
    )


@pytest.mark.parametrize(
    ("shape", "network"),
    [
        ((3,), {"hidden_sizes": (4,)}),
        ((5, 7, 2), {"hidden_sizes": (), "torso": "cnn", "conv_layers": ((2, 3, 2),)}),
    ],
    ids=["dense", "convolutional"],
)
@pytest.mark.parametrize("max_kl", [1e-3, 1e3], ids=["constrained", "unconstrained"])
def test_steps_equal_an_explicit_kronecker_solve(shape, network, max_kl):
    config = acktr.Config(
        max_kl=max_kl,
        refresh_every=2,
        factor_decay=0.6,
        entropy_weight=0.0,
        lr_schedule="constant",
        normalize_obs=False,
        normalize_returns=False,
        network=NetworkConfig(activation="relu", shared=True, **network),
    )
    state = jax.jit(lambda: acktr.init(KEY, Spec(shape, Discrete(3), 1), config, 4))()
    update = jax.jit(acktr.update)
    random, ended = np.random.default_rng(0), np.ones((1, SAMPLES), bool)
    noise, momentum = np.asarray(jax.random.normal(KEY, ended.shape))[0], [0, 0, 0]
    means = None
    for count in range(4):
        obs, reward = random.normal(size=(SAMPLES, *shape)), random.normal(size=SAMPLES)
        action, before = random.integers(3, size=SAMPLES), get_layer_matrices(state.params)
        batch_obs, batch_reward = obs[None].astype(np.float32), reward[None].astype(np.float32)
        batch = rollout.Batch(
            batch_obs, action[None], batch_reward, batch_reward, ended, ~ended, batch_obs, ended
        )
        state, metrics = update(state, batch, KEY)

        gradients, *batch_factors = compute_reference(before, obs, action, reward, noise)
        step_size = [1, 1 / 2, 0.4, 0.4][count]
        means = jax.tree.map(
            lambda old, new, s=step_size: (1 - s) * old + s * new,
            means or batch_factors,
            batch_factors,
        )
        if count != 3:
            fishers = [np.kron(omega, gamma) for omega, gamma in zip(*means, strict=True)]
        directions = [
            np.linalg.solve(fisher + 0.01 * np.eye(g.size), g.ravel()).reshape(g.shape)
            for fisher, g in zip(fishers, gradients, strict=True)
        ]
        squared_norm = sum(map(np.vdot, directions, gradients))
        scale = min(1, np.sqrt(2 * max_kl / (0.25**2 * squared_norm + 1e-6)))
        momentum = [0.9 * m + scale * d for m, d in zip(momentum, directions, strict=True)]

        assert (scale < 1) == (max_kl < 1)
        assert metrics["trust_scale"] == pytest.approx(scale, rel=1e-3)
        for old, new, m in zip(before, get_layer_matrices(state.params), momentum, strict=True):
            step = -0.25 * (1 - 0.9) * m
            np.testing.assert_allclose(new - old, step, atol=2e-3 * np.abs(step).max())


def test_uint8_observations_do_not_overflow_the_factors():
    config = acktr.Config(normalize_obs=False, network=NetworkConfig(hidden_sizes=(2,)))
    obs, none = np.full((1, 2, 64), 200, np.uint8), np.zeros((1, 2), bool)
    zeros = np.float32(none)
    batch = rollout.Batch(obs, np.int32(none), zeros, zeros, none, none, obs, ~none)

    def factors():
        state = acktr.init(KEY, Spec((64,), Discrete(3), 10), config, 1)
        return acktr.fisher_factors(state, batch, zeros)["actor/params/torso/hidden_0"]

    np.testing.assert_array_equal(jax.jit(factors)().inputs[:64, :64], 200**2)
