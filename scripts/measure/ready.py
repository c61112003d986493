"""Prints the seconds from naming a task until its first step is done. Runs as a fresh process."""

import sys
import time

import jax
import numpy as np

from jaxrl import envs
from jaxrl.runner.compilation import xla_cache
from jaxrl.runner.parallel import devices

devices.start_backend(1)
with xla_cache.use_disk_cache():
    start_time = time.monotonic()
    env, keys = envs.make(sys.argv[1]), jax.random.split(jax.random.key(0), 64)
    states, _ = jax.jit(jax.vmap(env.reset))(keys)
    actions = np.zeros((64, env.spec.action_space.size), np.float32)
    jax.block_until_ready(jax.jit(jax.vmap(env.step))(keys, states, actions))
    print(time.monotonic() - start_time)
