"""The normalisation layers have the outputs and gradients of Flax's."""

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

from jaxrl.networks import normalization

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")


@pytest.mark.parametrize(
    ("layer", "reference"),
    [
        (normalization.RMSNorm(), nn.RMSNorm()),
        (normalization.LayerNorm(), nn.LayerNorm()),
        (normalization.BatchNorm(), nn.BatchNorm(False, epsilon=1e-6)),
    ],
    ids=["rms", "layer", "batch"],
)
def test_outputs_gradients_and_running_statistics_match(layer, reference):
    random = np.random.default_rng(0)
    x, cotangent = random.normal(2, 3, (2, 7, 5)).astype(np.float32)

    def differentiate(module):
        variables = module.init(jax.random.key(0), x)
        params = {name: x[len(name)] for name in variables["params"]}

        def apply(params, x):
            return module.apply(variables | {"params": params}, x, mutable=["batch_stats"])

        y, pullback, statistics = jax.vjp(apply, params, x, has_aux=True)
        return y, pullback(cotangent), jax.tree.leaves(statistics)

    actual, expected = jax.jit(lambda: (differentiate(layer), differentiate(reference)))()
    chex.assert_trees_all_close(actual, expected, rtol=1e-4, atol=1e-4)
