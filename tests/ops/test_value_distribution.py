import jax
import numpy as np
import pytest

from jaxrl.ops import value_distribution

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict")
ATOMS = np.linspace(-2, 2, 5, dtype=np.float32)
project = jax.jit(value_distribution.project)


def test_mass_on_an_atom_or_outside_the_support_is_kept():
    values, probabilities = np.float32([-9, 0, 0.25, 2]), np.float32([0.1, 0.2, 0.4, 0.3])
    np.testing.assert_allclose(project(values, probabilities, ATOMS), [0.1, 0, 0.5, 0.1, 0.3], 1e-6)


def test_the_projection_preserves_the_mass_and_the_mean():
    random = np.random.default_rng(0)
    values, probabilities = random.uniform(-2, 2, (100, 7)), random.dirichlet(np.ones(7), 100)
    projected = np.asarray(project(np.float32(values), np.float32(probabilities), ATOMS))
    np.testing.assert_allclose(projected.sum(1), 1, 1e-5)
    np.testing.assert_allclose(projected @ ATOMS, (values * probabilities).sum(1), atol=1e-5)
