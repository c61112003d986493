"""n-step transitions equal those of a plain loop over each environment's history."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.algos import maddpg, replay_buffer, temporal_difference
from jaxrl.algos.rollout import Batch
from jaxrl.ops.replay import Indices, ReplayBuffer
from tests.tasks import Corridor

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
ENV_COUNT, ROLLOUT_STEPS, SLOT_COUNT, GAMMA = 6, 4, 12, 0.5
read = jax.jit(replay_buffer.read, static_argnums=2)


def sample_history(random, step_count, team_shape):
    """Each observation is its step's index, and the next observation is that plus 0.5."""
    shape = (step_count, ENV_COUNT, *team_shape)
    event = random.choice(4, shape[:2], p=[0.79, 0.07, 0.07, 0.07])
    event = np.broadcast_to(event.T, shape[::-1]).T
    obs = np.broadcast_to(np.arange(step_count, dtype=np.float32), shape[::-1]).T[..., None]
    return Batch(
        obs=obs,
        action=-obs,
        log_prob=None,
        reward=random.normal(size=shape).astype(np.float32),
        terminated=event == 1,
        truncated=event >= 2,
        final_obs=obs + 0.5,
        valid=event != 3,
        diverged=event == 3,
        departed=random.random(shape) < 0.05,
    )


def find_last_step(history, env, first, n_steps):
    for step in range(first, first + n_steps):
        is_newest = step == len(history.reward) - 1
        if is_newest or (history.done | history.departed)[step, env].any():
            break
        if history.diverged[step + 1, env].any():
            break
    return step


@pytest.mark.parametrize(("n_steps", "team_shape"), [(3, ()), (5, (2,)), (20, ())])
def test_a_window_never_crosses_a_reset_or_the_write_position(n_steps, team_shape):
    history = sample_history(np.random.default_rng(n_steps), 7 * ROLLOUT_STEPS, team_shape)
    rollouts = [
        replay_buffer.convert_to_items(
            jax.tree.map(lambda x, i=i: x[i : i + ROLLOUT_STEPS], history)
        )
        for i in range(0, len(history.reward), ROLLOUT_STEPS)
    ]
    replay = ReplayBuffer.create(rollouts[0], SLOT_COUNT // ROLLOUT_STEPS)
    envs, slots = np.array(list(itertools.product(range(ENV_COUNT), range(SLOT_COUNT)))).T
    for count, items in enumerate(rollouts, 1):
        replay, end = jax.jit(ReplayBuffer.add)(replay, items), count * ROLLOUT_STEPS
        past = jax.tree.map(lambda x, end=end: x[:end], history)
        batch = jax.device_get(
            read(replay, Indices(jnp.array(envs), jnp.array(slots)), n_steps, GAMMA)
        )
        for env, first in itertools.product(range(ENV_COUNT), range(max(end - SLOT_COUNT, 0), end)):
            actual = jax.tree.map(lambda x, i=env * SLOT_COUNT + first % SLOT_COUNT: x[0, i], batch)
            last = find_last_step(past, env, first, n_steps)
            rewards = np.where(past.diverged, 0, past.reward)[first : last + 1, env]
            expected_reward = sum(GAMMA**k * reward for k, reward in enumerate(rewards))
            np.testing.assert_allclose(actual.reward, expected_reward, atol=1e-5)
            assert np.all(actual.step_count == last - first + 1)
            for name in ("obs", "action", "valid", "diverged"):
                assert np.all(getattr(actual, name) == getattr(past, name)[first, env])
            for name in ("final_obs", "terminated", "truncated", "departed"):
                assert np.all(getattr(actual, name) == getattr(past, name)[last, env])


def test_targets_in_a_segment_extend_to_its_end_or_to_the_end_of_an_episode():
    config = maddpg.Config(n_steps=3, gamma=GAMMA)
    state = jax.eval_shape(lambda: maddpg.init(jax.random.key(0), Corridor(9).spec, config, 1))
    flags = np.eye(8, dtype=bool)[..., None]
    batch = Batch(*[None] * 3, np.ones((8, 1)), flags[3], flags[5], None, np.ones((8, 1), bool))
    batch = batch._replace(diverged=~batch.valid)
    next_value = 8 * np.arange(1.0, 9)[:, None]
    target = temporal_difference.compute_target(state.replace(config=config), batch, next_value)
    expected = [1.75 + 24 / 8, 1.75, 1.5, 1, 1.5 + 48 / 4, 1 + 48 / 2, 1.5 + 64 / 4, 1 + 64 / 2]
    assert target[:, 0].tolist() == expected
