import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.envs import wrap
from tests.tasks import Corridor, Team, Unstable

pytestmark = pytest.mark.usefixtures("strict")


def play(env, action, steps):
    state, _ = env.reset(jax.random.key(0))
    keys = jax.random.split(jax.random.key(1), steps)
    return jax.lax.scan(lambda state, key: env.step(key, state, action), state, keys)[1]


@pytest.mark.parametrize(
    ("env", "terminates", "truncates"),
    [
        (wrap(Corridor(3)), True, False),
        (wrap(Corridor(9), 3), False, True),
        (wrap(Corridor(3), 3), True, True),
    ],
)
def test_endings_resets_and_statistics(env, terminates, truncates):
    steps = play(env, jnp.int32(0), 6)
    assert steps.terminated.tolist() == [False, False, terminates] * 2
    assert steps.truncated.tolist() == [False, False, truncates] * 2
    assert steps.obs.ravel().tolist() == [1, 2, 0] * 2
    assert steps.final_obs.ravel().tolist() == [1, 2, 3] * 2
    assert steps.episode_return.tolist() == steps.episode_length.tolist() == [1, 2, 3] * 2


def test_a_reset_brings_the_dead_back():
    steps = play(wrap(Team()), jnp.zeros(3, jnp.int32), 3)
    assert steps.masks.alive[:, 2].tolist() == [False, False, True]
    assert steps.final_masks.alive[:, 2].tolist() == [False, False, False]
    assert steps.episode_return.shape == (3, 3)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_diverged_episode_is_flagged_and_restarts(poison):
    steps = play(wrap(Unstable(poison)), jnp.zeros(1), 200)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(steps))
    (diverged,) = np.nonzero(steps.diverged[:-1])
    assert 5 < len(diverged) < 40
    assert steps.truncated[diverged].all()
    assert (steps.episode_length[diverged + 1] == 1).all()
