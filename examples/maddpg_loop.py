"""MADDPG on cooperative navigation in a loop of your own, on every device."""

import time
from functools import partial

import jax

from jaxrl import envs, networks
from jaxrl.algos import maddpg, rollout

env, devices, updates = envs.make("navigation", num_agents=3), jax.local_device_count(), 4000
config = maddpg.Config(
    rollout_steps=4, gradient_steps=2, batch_size=96, buffer_steps=200_000, lr=6e-3,
    lr_schedule="linear", gamma=0.85, tau=0.1, max_grad_norm=10, action_penalty=2e-2,
    network=networks.DeterministicConfig((64, 64, 64), "swish"),
    critic=networks.CriticConfig((64, 64, 64), "swish", separate_weights=False),
)  # fmt: skip


def train(key):
    def iterate(carry, keys):
        state, worlds, replay = carry
        act = partial(maddpg.act, state)
        worlds, batch, episodes = rollout.collect(env, act, worlds, keys[0], config.rollout_steps)
        state, replay, _ = maddpg.learn(state, replay, batch, keys[1], "devices")
        return (state, worlds, replay), episodes

    state = maddpg.init(jax.random.key(0), env.spec, config, updates)  # The same on every device.
    worlds = rollout.init(env, key, 32 // devices, maddpg.initial_carry(state, 32 // devices))
    first = state, worlds, maddpg.init_replay(state, worlds, "devices")
    return jax.lax.scan(iterate, first, jax.random.split(jax.random.fold_in(key, 99), (updates, 2)))


keys = jax.random.split(jax.random.key(0), devices)
compiled, began = jax.pmap(train, "devices").lower(keys).compile(), time.monotonic()
(state, *_), episodes = jax.block_until_ready(compiled(keys))
speed = updates * 32 * config.rollout_steps / (time.monotonic() - began)
score = episodes.total_return[:, -200:].sum() / episodes.ended[:, -200:].sum()
print(f"{score:.1f} in the last episodes, at {speed:.0f} steps/s")
