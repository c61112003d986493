import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops import losses, returns
from jaxrl.ops.schedules import SCHEDULES

pytestmark = pytest.mark.usefixtures("strict")

REWARD, VALUE, NEXT_VALUE = jnp.array([[1.0, 2, 3], [1, 2, 4], [2, 10, 6]])
NEVER, MIDDLE = jnp.array([[False, False, False], [False, True, False]])


# With γ = 0.5 the errors are 1, 5 and 2; the 5 becomes 0 on termination. γ λ is 0.25.
@pytest.mark.parametrize("gae", [returns.gae, jax.jit(returns.gae)])
@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        (NEVER, NEVER, [2.375, 5.5, 2]),
        (NEVER, MIDDLE, [2.25, 5, 2]),
        (MIDDLE, NEVER, [1, 0, 2]),
        (MIDDLE, MIDDLE, [1, 0, 2]),
    ],
)
def test_gae_by_hand(gae, terminated, truncated, expected):
    np.testing.assert_allclose(
        gae(REWARD, VALUE, NEXT_VALUE, terminated, truncated, 0.5, 0.5), expected
    )


def test_an_invalid_step_cuts_the_trace():
    actual = returns.gae(
        REWARD.at[1].set(jnp.nan), VALUE, NEXT_VALUE, NEVER, NEVER, 0.5, 0.5, ~MIDDLE
    )
    np.testing.assert_allclose(actual, [1, 0, 2])


def test_mismatched_shapes_are_rejected():
    with pytest.raises(AssertionError):
        returns.gae(REWARD, VALUE[:, None], NEXT_VALUE, NEVER, NEVER, 0.5, 0.5)


def test_clipped_surrogate_by_hand():
    ratio, advantage = jnp.array([[1.5, 1.5, 0.5, 0.5, 1.1], [2, -2, 2, -2, 1]])
    actual = losses.clipped_surrogate(ratio, advantage, 0.2)
    np.testing.assert_allclose(actual, [-2.4, 3, -1, 1.6, -1.1], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("constant", [1, 1, 1]), ("linear", [1, 2 / 3, 0]), ("cosine", [1, 0.75, 0])],
)
def test_schedules(name, expected):
    np.testing.assert_allclose(SCHEDULES[name](jnp.array([0, 1 / 3, 1])), expected, atol=1e-6)
