import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops.return_scale import ReturnScale

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict")


def add_rewards(scale, running_return, reward, done):
    reward, done = jnp.float32(reward)[:, None], jnp.array(done, bool)[:, None]
    return jax.jit(ReturnScale.add)(scale, running_return, reward, done, jnp.ones_like(done), 0.5)


def test_returns_continue_across_rollouts_and_restart_with_an_episode():
    scale, running_return = add_rewards(ReturnScale.create(), jnp.zeros(1), [4, 4, 1], [0, 1, 0])
    assert running_return == 1
    scale, running_return = add_rewards(scale, running_return, [-3, 0, 0], [0, 0, 1])
    assert (running_return, scale.max_magnitude) == (0, 6)
    assert scale.divisor == pytest.approx(np.std([4, 6, 1, -2.5, -1.25, -0.625]))


def test_the_divisor_keeps_the_largest_return_within_five():
    scale, _ = add_rewards(ReturnScale.create(), jnp.zeros(1), [20, 21, 20], [1, 1, 1])
    assert scale.divisor == pytest.approx(21 / 5)


@pytest.mark.parametrize(("rare_reward", "expected_max"), [(100, 100), (1e9, 1)])
def test_a_rare_reward_that_recurs_sets_the_maximum_unless_it_is_extreme(rare_reward, expected_max):
    scale, reward = ReturnScale.create(), np.r_[np.linspace(-1, 1, 999), rare_reward]
    for _ in range(6):
        scale, _ = add_rewards(scale, jnp.zeros(1), reward, np.ones(1000))
    assert scale.max_magnitude == expected_max


def test_a_shaped_reward_that_is_almost_always_tiny_sets_the_scale():
    scale, running_return = ReturnScale.create(), jnp.zeros(100)
    reward = np.tile(np.float32([*np.linspace(0, 1e-10, 99), 1]), (2, 1))
    for _ in range(40):
        scale, running_return = jax.jit(ReturnScale.add)(
            scale, running_return, reward, reward < 0, reward >= 0, 0.9
        )
    assert scale.divisor == pytest.approx(10 / 5, rel=1e-3)
