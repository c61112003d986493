"""A replay buffer with frame stores returns what one with plain storage does."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

from jaxrl.algos import replay_buffer, replay_frames, rollout
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Discrete, Masks, Spec
from jaxrl.ops.replay import Indices
from jaxrl.settings.q_learning import DQNConfig

pytestmark = pytest.mark.usefixtures("strict_shapes")
ENV_COUNT, ROLLOUT_STEPS, SLOT_COUNT, ROLLOUT_COUNT = 3, 4, 32, 60
STACK = Spec((3, 2, 2), Discrete(2), 10**6, pixels=True, stacks_frames=True)
RGB = dataclasses.replace(STACK, stacks_frames=False)
TEAM = dataclasses.replace(
    STACK, obs_shape={"screen": (3, 2, 2), "speed": (1,)}, pixels=("screen",), team_shape=(2,)
)


def generate_rollouts(spec, seed, end_probability, shift_probability=1.0):
    """Random episodes with terminations, time limits and life losses. Bytes are 0, 1 or 255."""
    random, shape = np.random.default_rng(seed), (ENV_COUNT, *spec.team_shape)

    def sample_obs():
        return spec.map_obs(lambda x: random.choice(np.uint8([0, 1, 255]), (*shape, *x.shape)))

    def select(mask, first, second):
        return jax.tree.map(lambda x, y: np.where(mask, x.T, y.T).T, first, second)

    def shift(field, old, new):
        return np.concatenate([old, new], -3)[..., 1:4, :, :] if field.pixels else new

    obs, steps = sample_obs(), []
    while True:
        is_shifted, is_ended, is_time_limit, is_life_lost = (
            random.random(ENV_COUNT) < x for x in (shift_probability, end_probability, 0.5, 0.1)
        )
        final_obs = select(is_shifted, spec.map_obs(shift, obs, sample_obs()), sample_obs())
        terminated, truncated = (
            np.broadcast_to(x, shape[::-1]).T
            for x in (is_ended & ~is_time_limit | is_life_lost, is_ended & is_time_limit)
        )
        action, reward = np.zeros(shape, np.int32), random.random(shape, np.float32)
        valid = np.ones(shape, bool)
        steps.append(Batch(obs, action, None, reward, terminated, truncated, final_obs, valid))
        obs = select(is_ended, sample_obs(), final_obs)
        if len(steps) % ROLLOUT_STEPS == 0:
            yield jax.tree.map(lambda *x: np.stack(x), *steps[-ROLLOUT_STEPS:])


@functools.cache
def make_buffer(spec, n_steps, is_recurrent=False):
    """An empty buffer, and a function that adds a rollout to it and reads every item."""
    sizes = {"buffer_steps": ENV_COUNT * SLOT_COUNT, "warmup_steps": 0}
    config = DQNConfig(rollout_steps=ROLLOUT_STEPS, n_steps=n_steps, **sizes)
    carry = (np.zeros((ENV_COUNT, 1), np.float32) if is_recurrent else ()), ()

    def create():
        envs = rollout.State(None, spec.make_zero_obs(ENV_COUNT), Masks(), carry)
        return replay_buffer.create_buffer(spec, config, envs, None, False)

    @jax.jit
    def add_and_read(replay, batch):
        replay = replay_buffer.add(spec, replay, batch._replace(carry=carry), n_steps)
        indices = Indices(*np.indices((ENV_COUNT, replay.slot_count)).reshape(2, -1))
        items = replay_buffer.read(replay, indices, n_steps, 0.5)
        return replay, replay_frames.load_images(spec, replay.frames, items, indices.env)

    return jax.jit(create)(), add_and_read


def compare_with_plain_storage(spec, rollouts, n_steps=1, is_recurrent=False):
    """Asserts that all valid items are equal. Returns the least share of them after any rollout."""
    replay, add_and_read = make_buffer(spec, n_steps, is_recurrent)
    plain, add_and_read_plain = make_buffer(
        dataclasses.replace(spec, pixels=False, stacks_frames=False), n_steps, is_recurrent
    )
    valid_shares = []
    for batch, _ in zip(rollouts, range(ROLLOUT_COUNT), strict=False):
        replay, actual = jax.device_get(add_and_read(replay, batch))
        plain, expected = jax.device_get(add_and_read_plain(plain, batch))
        assert not (actual.valid & ~expected.valid).any()
        for x, y in zip(
            *(jax.tree.leaves(x._replace(carry=None)) for x in (actual, expected)), strict=True
        ):
            assert np.array_equal(x[actual.valid], y[actual.valid])
        valid_shares.append(actual.valid.sum() / expected.valid.sum())
    return min(valid_shares)


@pytest.mark.parametrize(
    ("spec", "n_steps", "is_recurrent"),
    [(STACK, 3, False), (RGB, 3, False), (TEAM, 1, True)],
    ids=["stack", "rgb", "recurrent_team"],
)
def test_valid_items_equal_those_of_plain_storage(spec, n_steps, is_recurrent):
    for seed, probabilities in enumerate([(0.05, 1), (0.4, 1), (1, 1), (0.3, 0.5), (1, 0)]):
        rollouts = generate_rollouts(spec, seed, *probabilities)
        valid_share = compare_with_plain_storage(spec, rollouts, n_steps, is_recurrent)
        assert valid_share >= ROLLOUT_STEPS / SLOT_COUNT  # The newest rollout always fits.


def test_a_stack_needs_one_frame_a_step():
    assert compare_with_plain_storage(STACK, generate_rollouts(STACK, 0, 0), 3) == 1
    frames = make_buffer(STACK, 3)[0].frames.frames
    assert (frames.shape, frames.dtype) == ((ENV_COUNT, SLOT_COUNT + 2 * 3, 4), np.uint8)


def test_a_channels_first_image_keeps_its_capacity():
    assert compare_with_plain_storage(RGB, generate_rollouts(RGB, 0, 0.01, 0), 3) == 1


def test_an_n_step_window_ends_where_environments_restart_without_a_flag():
    """As host environments do when a run resumes."""
    (replay, add_and_read), batches = make_buffer(STACK, 3), []
    for seed in (0, 1):
        batch = next(generate_rollouts(STACK, seed, 0))
        batches.append(batch._replace(terminated=batch.truncated))
        replay, items = add_and_read(replay, batches[-1])
    assert items.step_count[0, :8].tolist() == [3, 3, 2, 1] * 2
    np.testing.assert_array_equal(items.final_obs[0, 2], batches[0].final_obs[-1, 0])
    np.testing.assert_array_equal(items.obs[0, 4], batches[1].obs[0, 0])
    assert not items.terminated.any()
