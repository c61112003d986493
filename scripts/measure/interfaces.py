"""Trains through `fit` or the imported update, for the benchmark to time from outside.

usage: python interfaces.py fit|update OVERRIDE...
"""

import functools
import json
import sys
import time

import jax

import jaxrl
from jaxrl.algos import get_algorithm, rollout
from jaxrl.runner.compilation import xla_cache
from jaxrl.runner.configuration import composition
from jaxrl.runner.parallel import devices
from jaxrl.runner.training import placement
from jaxrl.runner.training.train_step import Job


def train_with_fit(overrides: list[str]) -> float:
    return jaxrl.fit(*overrides).summary["steps_per_second"]


@xla_cache.use_disk_cache()
def train_with_custom_loop(overrides: list[str]) -> float:
    """A custom loop under its own `pmap`. The runner only supplies settings and a cache."""
    settings = composition.compose(composition.parse(overrides), "cpu")
    devices.start_backend("auto")
    env, algorithm = jaxrl.envs.make(**vars(settings.env)), get_algorithm(settings.algo)
    channel = jaxrl.networks.comm.make(settings.comm)
    workers = len(placement.choose_layout(Job(settings, env, {})))
    num_envs, updates = settings.num_envs // workers, settings.total_updates

    def iterate(carry, key):
        (state, envs, replay), (rollout_key, update_key) = carry, jax.random.split(key)
        act = functools.partial(algorithm.act, state, axis_name="devices")
        envs, batch, _ = rollout.collect(env, act, envs, rollout_key, settings.algo.rollout_steps)
        state, replay, _ = algorithm.learn(state, replay, batch, update_key, "devices")
        return (state, envs, replay), None

    def train(key):
        state = algorithm.init(jax.random.key(0), env.spec, settings.algo, updates, channel)
        envs = rollout.init(env, key, num_envs, algorithm.initial_carry(state, num_envs))
        replay = algorithm.init_replay(state, envs, "devices")
        return jax.lax.scan(iterate, (state, envs, replay), jax.random.split(key, updates))[0]

    keys = jax.random.split(jax.random.key(0), workers)
    compiled = jax.pmap(train, "devices").lower(keys).compile()
    start_time = time.monotonic()
    jax.block_until_ready(compiled(keys))
    return updates * settings.batch_steps / (time.monotonic() - start_time)


if __name__ == "__main__":
    interface, *overrides = sys.argv[1:]
    print(
        json.dumps({"fit": train_with_fit, "update": train_with_custom_loop}[interface](overrides))
    )
