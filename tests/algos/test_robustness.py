"""Learning in tasks that diverge or have outliers, and misuse that must not pass silently."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import UserError
from jaxrl.algos import a2c, a3c, acktr, maddpg, on_policy, ppo, rollout
from jaxrl.envs import Discrete, Spec, TimeStep, wrap
from jaxrl.ops import returns
from jaxrl.settings.network import CriticConfig, DeterministicConfig, NetworkConfig
from tests.tasks import Corridor, Cue, collect, step_of, train

pytestmark = pytest.mark.usefixtures("quick_compilation", "strict_shapes")
KEY = jax.random.key(0)
NETWORK = NetworkConfig((8,))
PPO = ppo.Config(network=NETWORK, rollout_steps=8, lr=1e-2)
DDPG = maddpg.Config(
    network=DeterministicConfig((8,)),
    critic=CriticConfig((8,)),
    **{"lr": 1e-2, "gradient_steps": 8, "batch_size": 64, "buffer_steps": 4096, "warmup_steps": 1},
)


@dataclasses.dataclass(frozen=True)
class ConstantCost:
    """Each step costs 1. Action 1 of any agent makes the observation NaN."""

    team_shape: tuple[int, ...] = ()
    first_obs: float = 0.0

    @property
    def spec(self):
        return Spec((1,), Discrete(2), 20, self.team_shape)

    def reset(self, key):
        return (), TimeStep.first(jnp.full((*self.team_shape, 1), self.first_obs), self.team_shape)

    def step(self, key, state, action):
        obs = jnp.where(action[..., None] == 1, jnp.nan, 0)
        return (), step_of(obs, -jnp.ones(self.team_shape), False)


class CueWithOutliers(Cue):
    """One reward in 500 is -1e9, and one first observation in 500 is 1e9."""

    def reset(self, key):
        state, timestep = super().reset(key)
        is_outlier = jax.random.uniform(jax.random.fold_in(key, 1)) < 2e-3
        return state, timestep.replace(obs=jnp.where(is_outlier, 1e9, timestep.obs))

    def step(self, key, state, action):
        state, timestep = super().step(key, state, action)
        reward = jnp.where(jax.random.uniform(key) < 2e-3, -1e9, timestep.reward)
        return state, timestep.replace(reward=reward)


@pytest.mark.parametrize(
    ("config", "team_shape"),
    [
        (PPO, ()),
        (a2c.Config(network=NETWORK, lr=1e-2, returns="team", gamma=1), (2,)),
        (acktr.Config(network=NETWORK, max_kl=0.01), ()),
        (DDPG, ()),
    ],
    ids=["ppo", "a2c_team", "acktr", "ddpg"],
)
def test_a_policy_does_not_diverge_to_escape_costs(config, team_shape):
    _, episodes = train(wrap(ConstantCost(team_shape)), config, 80)
    assert episodes.diverged[-5:].mean() < 0.1 * episodes.diverged[0]


@pytest.mark.parametrize("config", [PPO, DDPG], ids=["ppo", "ddpg"])
def test_outliers_do_not_stop_learning(config):
    state, _ = train(wrap(CueWithOutliers()), config, 40)
    assert state.policy(jnp.array([[-1.0], [1.0]])).tolist() == [0, 1]
    assert state.obs_statistics.std == pytest.approx(1, abs=0.05)
    assert config is DDPG or state.return_statistics.std < 2


def test_the_divergence_return_matches_reference_values():
    reward, valid = jnp.array([-3.0, 1, -100]), jnp.array([True, True, False])
    value = jnp.array([4.0, -8, -20])  # The fixed point is 2 * -3 / (1 - 0.5).
    assert returns.compute_divergence_return(reward, valid, value, 0.5).tolist() == [-4, -10, -20]


def test_a_diverged_step_has_a_negative_advantage_in_a_batch():
    env, config = wrap(ConstantCost()), dataclasses.replace(PPO, rollout_steps=2, gamma=0.5)
    state = ppo.init(KEY, env.spec, dataclasses.replace(config, gae_lambda=1), 1)
    _, batch, _ = collect(env, state, KEY, 8, 2)
    # Values are 0 for an input of 0.
    prediction = on_policy.evaluate_actions(state, state.params, batch)
    advantage, _ = on_policy.compute_advantages(state, state.params, batch, prediction)
    np.testing.assert_array_equal(batch.diverged, batch.action == 1)
    for step, expected in enumerate([-2 * (1 + 0.5), -2]):
        assert set(advantage[step, batch.diverged[step]].tolist()) == {expected}
    assert advantage[0, ~batch.diverged[0]].min() > -3


def test_nan_at_reset_counts_as_diverged_and_penalises_no_action():
    def act(carry, obs, masks, key):
        return carry, rollout.Choice(jnp.zeros(2, jnp.int32))

    env = wrap(ConstantCost(first_obs=np.nan))
    _, batch, episodes = rollout.collect(env, act, rollout.init(env, KEY, 2, ()), KEY, 3)
    assert (episodes.diverged, episodes.ended) == (6, 0)
    assert not batch.trainable.any()
    assert not batch.obs.any()


def test_the_off_policy_schedule_starts_at_the_initial_learning_rate():
    env = wrap(Corridor(5))
    state = maddpg.init(KEY, env.spec, dataclasses.replace(DDPG, lr_schedule="linear"), 2)
    envs, batch, _ = collect(env, state, KEY, 2, DDPG.rollout_steps)
    replay, learn = maddpg.init_replay(state, envs), jax.jit(maddpg.learn)
    for expected_lr in (1e-2, 5e-3):
        before, (state, replay, metrics) = state, learn(state, replay, batch, KEY)
        assert metrics["lr"] == pytest.approx(expected_lr)
        assert not jax.tree.all(jax.tree.map(np.array_equal, before.params, state.params))


def test_a3c_rejects_a_batch_collected_without_its_axis_name():
    env = wrap(Corridor(5))

    @functools.partial(jax.pmap, axis_name="devices")
    def iterate(key):
        state = a3c.init(KEY, env.spec, a3c.Config(network=NETWORK, num_workers=2), 1)
        return a3c.update(state, collect(env, state, key, 4, 2)[1], key, "devices")

    with pytest.raises(ValueError, match="same axis_name"):
        iterate(jax.random.split(KEY, 2))


@pytest.mark.parametrize(
    ("schema", "values", "message"),
    [
        (ppo.Config, {"gamma": 7}, "gamma must be at most 1"),
        (ppo.Config, {"lr": np.float32(-1)}, "lr must be at least 0"),
        (ppo.Config, {"name": "a2c"}, "name must be ppo or"),
        (ppo.Config, {"network": CriticConfig()}, "network must be a NetworkConfig"),
        (maddpg.Config, {"warmup_steps": "many"}, "warmup_steps must be an integer"),
        (NetworkConfig, {"hidden_sizes": (0,)}, "hidden_sizes must be at least 1"),
    ],
)
def test_a_config_validates_its_arguments(schema, values, message):
    with pytest.raises(UserError, match=message):
        schema(**values)


def test_a_config_converts_arguments_and_accepts_tracers_and_placeholders():
    assert NetworkConfig([8, np.int64(4)]) == NetworkConfig((8, 4))
    assert jax.vmap(lambda lr: ppo.Config(lr=lr))(jnp.array([1.0, 2.0])).lr.tolist() == [1, 2]
    assert jax.tree.map(lambda _: -1, PPO).gamma == -1


@pytest.mark.parametrize(
    "config",
    [a3c.Config(network=NETWORK), dataclasses.replace(DDPG, prioritized=True)],
    ids=["a3c", "ddpg"],
)
def test_training_keeps_float32_weights_with_x64_enabled(config):
    with jax.enable_x64(True):
        state, _ = jax.eval_shape(lambda: train(wrap(ConstantCost()), config, 2))
    assert {x.dtype.name for x in jax.tree.leaves(state.params)} == {"float32"}
