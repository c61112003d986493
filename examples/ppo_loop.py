"""PPO on CartPole in a loop of your own, on every device."""

import time
from functools import partial

import jax

from jaxrl import envs
from jaxrl.algos import ppo, rollout

env, config = envs.make("cartpole"), ppo.Config(lr=6e-3, clip=0.15, minibatches=2)
devices, num_envs, updates = jax.local_device_count(), 96, 163


def iterate(carry, key):
    (state, worlds), (rollout_key, update_key) = carry, jax.random.split(key)
    act = partial(ppo.act, state, axis_name="devices")
    worlds, batch, episodes = rollout.collect(env, act, worlds, rollout_key, config.rollout_steps)
    state, _ = ppo.update(state, batch, update_key, "devices")
    return (state, worlds), episodes


def train(key):
    state = ppo.init(jax.random.key(0), env.spec, config, updates)  # The same on every device.
    keys, share = jax.random.split(key, updates + 1), num_envs // devices
    worlds = rollout.init(env, keys[0], share, ppo.initial_carry(state, share))
    return jax.lax.scan(iterate, (state, worlds), keys[1:])


keys = jax.random.split(jax.random.key(0), devices)
compiled, began = jax.pmap(train, "devices").lower(keys).compile(), time.monotonic()
(state, _), episodes = jax.block_until_ready(compiled(keys))
speed = updates * num_envs * config.rollout_steps / (time.monotonic() - began)
score = episodes.total_return[:, -16:].sum() / episodes.ended[:, -16:].sum()
print(f"{score:.1f} in the last episodes, at {speed:.0f} steps/s")
