"""K-FAC: a natural gradient whose Fisher matrix is, for each layer, a Kronecker product.

Martens and Grosse 2015 (arXiv:1503.05671); for convolutions, Grosse and Martens 2016
(arXiv:1602.01407). A layer is a matrix [inputs, outputs], whose last input is 1 if it has a bias.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxrl.ops import products, trees

_NOISE_FLOOR = 1e-6  # Smaller eigenvalues are rounding errors, and may be negative.


class Factors(NamedTuple):
    """Ω and Γ. The layer's Fisher matrix is approximated by Ω ⊗ Γ."""

    inputs: jax.Array  # [inputs, inputs]
    outputs: jax.Array  # [outputs, outputs]


class Eigendecomposition(NamedTuple):
    """The eigenvalues [inputs, outputs] of Ω ⊗ Γ, and the eigenvectors of each factor."""

    values: jax.Array
    vectors: Factors


def compute_factor_sums(inputs: jax.Array, gradients: jax.Array, valid: jax.Array) -> Factors:
    """The sums over valid samples of Ω = Σ_p x xᵀ and Γ = mean_p d dᵀ.

    Args:
        inputs: x, [samples, positions, inputs]. A dense layer has one position.
        gradients: d, [samples, positions, outputs]: of each sample's log-likelihood, with respect
            to the layer's output.
        valid: [samples] booleans.
    """
    chex.assert_equal_shape_prefix([inputs, gradients], 2)
    x, d = (a.reshape(-1, a.shape[-1]) for a in trees.zero_where(~valid, (inputs, gradients)))
    return Factors(
        products.transposed_matmul(x, x), products.transposed_matmul(d, d) / gradients.shape[1]
    )


def decompose(factors: Factors) -> Eigendecomposition:
    """Eigendecomposes both factors. Eigenvalues below the noise floor become 0."""
    (input_values, left), (output_values, right) = map(jnp.linalg.eigh, factors)
    values = [jnp.where(x > _NOISE_FLOOR, x, 0) for x in (input_values, output_values)]
    return Eigendecomposition(jnp.outer(values[0], values[1]), Factors(left, right))


def precondition(
    gradient: jax.Array, spectrum: Eigendecomposition, damping: chex.Numeric
) -> jax.Array:
    """(Ω ⊗ Γ + damping I)⁻¹ applied to `gradient` [inputs, outputs]."""
    left, right = spectrum.vectors
    return left @ ((left.T @ gradient @ right) / (spectrum.values + damping)) @ right.T


def compute_trust_scale(
    squared_length: jax.Array, lr: chex.Numeric, max_kl: chex.Numeric
) -> jax.Array:
    """ACKTR's trust region factor, min(1, √(2 max_kl / (lr² Δᵀ F Δ))).

    `squared_length` is the scalar Δᵀ F Δ of the natural gradient Δ. See Wu et al. 2017,
    arXiv:1708.05144.
    """
    return jnp.minimum(1, jnp.sqrt(2 * max_kl / (lr**2 * squared_length + 1e-6)))
