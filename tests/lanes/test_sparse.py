import jax
import numpy as np
import pytest

from jaxrl.envs import Discrete, Spec
from jaxrl.lanes.kernels import sparse
from jaxrl.networks import ActorCritic
from jaxrl.settings.network import NetworkConfig

RANDOM = np.random.default_rng(0)


def make_cells(*shape, density=0.1):
    return np.uint8(RANDOM.integers(1, 256, shape) * (RANDOM.random(shape) < density))


@pytest.mark.parametrize(
    ("rows", "columns", "width", "density"),
    [(1, 64, 1, 1), (7, 65, 3, 0.5), (33, 127, 64, 1), (5, 600, 100, 0.1), (2, 128, 16, 0)],
)
def test_the_product_and_its_gradient_match_numpy(rows, columns, width, density):
    cells = make_cells(2, rows, columns, density=density)
    # Integers, so that the summation order does not matter.
    weights, cotangent = (
        np.float32(RANDOM.integers(-9, 9, (2, n, width))) for n in (columns, rows)
    )

    def run_forward_and_backward(cells, weights, cotangent):
        y, backward = jax.vjp(lambda weights: sparse.matmul(cells, weights), weights)
        return y, *backward(cotangent)

    y, gradient = jax.jit(jax.vmap(run_forward_and_backward))(cells, weights, cotangent)
    np.testing.assert_array_equal(y, cells @ weights)
    np.testing.assert_array_equal(gradient, cells.mT @ cotangent)


def test_a_gradient_can_be_differentiated_again():
    cells, weights = make_cells(3, 70) // 100, np.float32(RANDOM.integers(-2, 3, (70, 2)))
    gradient_function = jax.grad(lambda weights: (sparse.matmul(cells, weights) ** 2).sum())
    second_derivative = jax.grad(lambda weights: gradient_function(weights).sum())(weights)
    np.testing.assert_array_equal(second_derivative, 2.0 * cells.T @ cells @ np.ones((70, 2)))


@pytest.mark.parametrize("team", [(), (2,)])
def test_a_network_has_equal_gradients_for_uint8_and_float_inputs(team):
    spec = Spec((10, 10), Discrete(3), 10, team_shape=team)
    networks = ActorCritic(spec, NetworkConfig(hidden_sizes=(8, 8), separate_weights=bool(team)))
    obs, carry = make_cells(4, *team, 10, 10) // 100, networks.initial_carry((4, *team))
    params = jax.jit(networks.init)(jax.random.key(0))
    gradient_function = jax.jit(
        jax.grad(lambda params, obs: networks.apply(params, carry, obs)[2].sum())
    )
    assert "jaxrl_lanes" in gradient_function.lower(params, obs).as_text()
    actual, expected = (
        jax.tree.leaves(gradient_function(params, x)) for x in (obs, np.float32(obs))
    )
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-5)
