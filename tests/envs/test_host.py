"""Gymnasium's environments and Atari's games, against the libraries that they come from."""

import contextlib
import subprocess
import sys

import ale_py
import gymnasium
import jax
import numpy as np
import pytest
from gymnasium import spaces

from jaxrl import UserError, envs
from jaxrl.algos import rollout

KEY = jax.random.key(0)


class RecordingEnv(gymnasium.Env):
    """Records its actions, and cycles through `rewards`."""

    def __init__(self, observation_space, action_space, rewards):
        self.observation_space, self.action_space = observation_space, action_space
        self.rewards, self.actions = rewards, []

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = self.rewards[len(self.actions) % len(self.rewards)]
        self.actions.append(action)
        return self.observation_space.sample(), reward, False, False, {}


@pytest.fixture
def make_recording_env(monkeypatch):
    """Makes a `RecordingEnv` through `gym/`; the list holds its instances."""

    def make(observation_space=None, action_space=None, rewards=(1.0,)):
        instances = []

        def create():
            instances.append(
                RecordingEnv(
                    observation_space or spaces.Box(0, 1),
                    action_space or spaces.Discrete(2),
                    rewards,
                )
            )
            return instances[-1]

        spec = gymnasium.envs.registration.EnvSpec("RecordingEnv-v0", create)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return envs.make("gym/RecordingEnv-v0"), instances

    return make


def collect_rollout(env, get_action, steps, num_envs=1):
    def act(carry, obs, masks, key):
        actions = np.stack([get_action()] * num_envs)
        return carry, rollout.Choice(actions, np.zeros(num_envs, np.float32), {})

    state = rollout.init(env, KEY, num_envs, ())
    with contextlib.closing(state.env):
        return rollout.collect(env, act, state, KEY, steps)[1:]


@pytest.mark.parametrize(
    ("env_id", "max_steps", "action", "env_action"),
    [
        ("CartPole-v1", None, np.int32(1), 1),
        ("CartPole-v1", 4, np.int32(1), 1),
        ("Pendulum-v1", 250, np.float32([-0.5]), np.float32([-1])),  # Beyond its own limit.
    ],
)
def test_a_rollout_equals_gymnasiums_loop(env_id, max_steps, action, env_action):
    env = envs.make(f"gym/{env_id}", max_steps=max_steps)
    batch, episodes = collect_rollout(env, lambda: action, 260)
    reference = gymnasium.make(env_id, max_episode_steps=max_steps)
    assert env.spec.max_steps == reference.spec.max_episode_steps
    seed = np.random.default_rng(np.asarray(jax.random.key_data(KEY))).integers(2**31)
    (obs, _), returns = reference.reset(seed=int(seed)), [0]
    for step in range(260):
        final_obs, reward, terminated, truncated, _ = reference.step(env_action)
        transition = jax.tree.map(lambda x, step=step: x[step, 0], batch)
        np.testing.assert_array_equal([transition.obs, transition.final_obs], [obs, final_obs])
        assert transition.reward == pytest.approx(reward)
        assert (transition.terminated, transition.truncated) == (terminated, truncated)
        obs, returns[-1] = final_obs, returns[-1] + reward
        if terminated or truncated:
            (obs, _), returns = reference.reset(), [*returns, 0]
    assert episodes.ended == len(returns) - 1 > 0
    assert episodes.total_return == pytest.approx(sum(returns[:-1]))


def test_each_environment_and_episode_has_a_different_initial_state():
    batch, _ = collect_rollout(
        envs.make("gym/CartPole-v1", max_steps=1), lambda: np.int32(0), 3, num_envs=4
    )
    assert len(np.unique(batch.obs.reshape(12, -1), axis=0)) == 12


def test_a_dict_observation_keeps_its_keys_and_flattens_other_spaces(make_recording_env):
    observation_space = {
        "camera": spaces.Box(0, 255, (8, 8, 3), np.uint8),
        "cell": spaces.Discrete(5),
        "pair": spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (3,))]),
    }
    env, _ = make_recording_env(spaces.Dict(observation_space))
    shapes = {"camera": (8, 8, 3), "cell": (5,), "pair": (5,)}
    assert env.spec == envs.Spec(shapes, envs.Discrete(2), 27_000, pixels=("camera",))
    assert envs.Spec.from_json(env.spec.to_json()) == env.spec
    batch, _ = collect_rollout(env, lambda: np.int32(0), 2)
    assert {name: x.shape[2:] for name, x in batch.obs.items()} == shapes
    assert (batch.obs["cell"].sum(-1) == 1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"action_space": spaces.Box(-np.inf, np.inf)}, "no finite bounds"),
        ({"action_space": spaces.Box(0, 2**40, (1,), np.int64)}, "at most 65,536 values"),
        ({"action_space": spaces.Text(5)}, "neither discrete nor"),
        ({"observation_space": spaces.Sequence(spaces.Discrete(2))}, "no fixed size"),
    ],
)
def test_unsupported_spaces_are_rejected(make_recording_env, settings, message):
    with pytest.raises(UserError, match=message):
        make_recording_env(**settings)


def test_a_diverged_step_is_truncated_and_counted(make_recording_env):
    batch, episodes = collect_rollout(
        make_recording_env(rewards=(1.0, np.nan))[0], lambda: np.int32(0), 4
    )
    np.testing.assert_array_equal(batch.reward[:, 0], [1, 0, 1, 0])
    np.testing.assert_array_equal([batch.valid[:, 0], ~batch.truncated[:, 0]], [[1, 0, 1, 0]] * 2)
    np.testing.assert_array_equal(batch.diverged[:, 0], [0, 1, 0, 1])
    assert (episodes.diverged, episodes.ended) == (2, 0)


def test_training_gets_life_losses_and_clipped_rewards_and_metrics_get_full_games():
    env, choices = envs.make("atari/space_invaders"), np.random.default_rng(0).integers(6, size=500)
    actions_iterator = iter(choices.astype(np.int32))
    batch, episodes = collect_rollout(env, lambda: next(actions_iterator), 500)
    assert (batch.obs.dtype, batch.obs.shape[2:], env.spec.pixels) == (np.uint8, (4, 84, 84), True)

    seed = np.random.default_rng(np.asarray(jax.random.key_data(KEY))).integers(2**31)
    reference = ale_py.vector_env.AtariVectorEnv("space_invaders", 1, reward_clipping=False)
    (obs, _), lives, score, lost = reference.reset(seed=int(seed)), 3, 0, False
    for step, choice in enumerate(choices):
        np.testing.assert_array_equal(batch.obs[step], obs)
        executed = np.array([1 if lost else choice])  # FIRE follows a lost life.
        assert (batch.action[step], batch.trainable[step]) == (executed, not lost)
        obs, (raw_reward,), (game_over,), _, info = reference.step(executed)
        lost, lives, score = info["lives"][0] < lives, info["lives"][0], score + raw_reward
        assert (batch.reward[step], batch.terminated[step]) == (
            np.sign(raw_reward),
            lost or game_over,
        )
        if game_over:
            break
    assert batch.terminated[: step + 1].sum() >= 3
    assert (episodes.ended, episodes.total_return, episodes.total_length) == (1, score, step + 1)
    assert score > batch.reward[: step + 1].sum() > 0


def test_fire_is_pressed_after_each_lost_life():
    batch, episodes = collect_rollout(envs.make("atari/breakout"), lambda: np.int32(0), 200)
    assert episodes.ended >= 1
    assert batch.terminated[: int(episodes.total_length / episodes.ended) + 20].sum() >= 5


def test_a_games_time_limit_truncates():
    batch, episodes = collect_rollout(envs.make("atari/pong", max_steps=3), lambda: np.int32(0), 7)
    np.testing.assert_array_equal(batch.truncated[:, 0], [0, 0, 1, 0, 0, 1, 0])
    assert (batch.terminated.any(), episodes.total_length) == (False, 6)
    assert not np.array_equal(batch.final_obs[2], batch.obs[3])


@pytest.mark.parametrize(
    ("absent", "override", "message"),
    [
        ("ale_py", "env=atari/pong", "pip install 'jaxrl[atari]'"),
        ("wandb", "log.wandb=true", "pip install 'jaxrl[wandb]'"),
        ("nothing", "env=atari/Breakout", "Did you mean 'breakout'?"),
        ("nothing", "env=atari/joust", "two players"),
        ("nothing", "env=gym/CartPol-v1", "Did you mean: `CartPole`?"),
    ],
)
def test_a_missing_extra_or_an_unknown_name_is_a_one_line_error(
    tmp_path, absent, override, message
):
    script = f"import sys; sys.modules['{absent}'] = None; import runpy; "
    script += "runpy.run_module('jaxrl.train', run_name='__main__')"
    done = subprocess.run(
        [sys.executable, "-c", script, override], cwd=tmp_path, capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in line
