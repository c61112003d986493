"""The off-policy training loop, with an update that is not MADDPG's."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algos import Learner, off_policy, rollout
from jaxrl.algos.components import Components
from jaxrl.algos.learner import register_config
from jaxrl.envs import wrap
from jaxrl.settings.off_policy import ReplayConfig
from tests.tasks import Corridor


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ReplayConfig):
    family = "counter"


register_config(Config)


def count_gradient_step(state, minibatch, key, axis_name, weights):
    assert (minibatch.reward.shape, weights) == ((1, 5), None)
    return state.replace(params=state.params + 1), {"reward": minibatch.reward.mean()}


def test_gradient_steps_start_after_the_warm_up():
    env, key = wrap(Corridor(9)), jax.random.key(0)
    config = Config(
        rollout_steps=4, gradient_steps=3, batch_size=5, buffer_steps=32, warmup_steps=16
    )
    state = Learner.create(
        env, config, 2, params=jnp.zeros(()), optimizer_state=None, components=Components()
    )
    envs = rollout.init(env, key, 2, ())
    choice = rollout.Choice(jnp.zeros(2, jnp.int32))
    _, batch, _ = rollout.collect(env, lambda carry, *_: (carry, choice), envs, key, 4)
    replay, history = off_policy.init_replay(state, envs), []
    for _ in range(2):
        state, replay, metrics = off_policy.learn(count_gradient_step, state, replay, batch, key)
        history.append((state.params, metrics["reward"]))
    np.testing.assert_array_equal(history, [(0, np.nan), (3, 1)])
