import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.ops.replay import Indices, ReplayBuffer

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
KEY = jax.random.key(0)
add = jax.jit(ReplayBuffer.add)


def make_items(first, envs, items_per_env):
    return jnp.arange(first, first + envs * items_per_env).reshape(envs, items_per_env)


def make_filled_buffer(add_count, capacity, prioritized, envs=3, items_per_env=2):
    replay = ReplayBuffer.create(make_items(0, envs, items_per_env), capacity, prioritized)
    for number in range(add_count):
        replay = add(replay, make_items(number * envs * items_per_env, envs, items_per_env))
    return replay


@jax.jit
def draw(replay):
    """Many small batches, so that stratification does not hide a biased sampler."""
    indices, relative_probability = jax.vmap(lambda key: replay.sample(key, 4))(
        jax.random.split(KEY, 50_000)
    )
    return replay.read(indices).ravel(), relative_probability.ravel()


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(("add_count", "expected_items"), [(2, range(12)), (7, range(18, 42))])
def test_sampling_is_uniform_over_the_newest_items(prioritized, add_count, expected_items):
    drawn, relative_probability = draw(make_filled_buffer(add_count, 4, prioritized))
    items, counts = np.unique(drawn, return_counts=True)
    assert items.tolist() == list(expected_items)
    np.testing.assert_allclose(counts / len(drawn), 1 / len(expected_items), rtol=0.05)
    np.testing.assert_allclose(relative_probability, 1, rtol=1e-6)


def test_probabilities_are_proportional_to_priorities():
    replay = make_filled_buffer(
        3, 4, True, envs=2, items_per_env=100
    )  # A tree of three levels, partly empty.
    env, slot = np.divmod(np.arange(600), 300)
    priorities = np.random.default_rng(0).choice([0.0, 0.5, 3.0], 600).astype(np.float32)
    replay = jax.jit(ReplayBuffer.update_priorities)(replay, Indices(env, slot), priorities)
    probabilities = np.zeros(600)
    probabilities[replay.items[env, slot]] = priorities / priorities.sum()

    drawn, relative_probability = draw(replay)
    counts, expected = np.bincount(drawn, minlength=600), probabilities * len(drawn)
    assert not counts[probabilities == 0].any()
    deviations = (counts - expected)[probabilities > 0] / np.sqrt(expected[probabilities > 0])
    assert np.mean(deviations**2) == pytest.approx(1, abs=0.25)  # Chi-squared.
    np.testing.assert_allclose(relative_probability, 600 * probabilities[drawn], rtol=1e-4)


def test_new_items_get_the_highest_priority_so_far():
    first = Indices(jnp.array([0]), jnp.array([0]))
    replay = make_filled_buffer(1, 2, True, envs=1).update_priorities(first, jnp.array([5.0]))
    replay = add(replay.update_priorities(first, jnp.array([2.0])), make_items(2, 1, 2))
    frequencies = np.bincount(draw(replay)[0]) / 200_000
    np.testing.assert_allclose(frequencies, np.array([2, 1, 5, 5]) / 13, atol=0.005)


def test_adding_writes_without_a_copy():
    replay = make_filled_buffer(1, 100_000, True)
    compiled = (
        jax.jit(ReplayBuffer.add, donate_argnums=0).lower(replay, make_items(0, 3, 2)).compile()
    )
    assert compiled.memory_analysis().temp_size_in_bytes < replay.items.nbytes / 100
    address = replay.items.unsafe_buffer_pointer()
    assert compiled(replay, make_items(0, 3, 2)).items.unsafe_buffer_pointer() == address
