"""Times a replay's operations on items like navigation's, and prints them in µs as JSON.

usage: python replay.py jaxrl|flashbax CAPACITY uniform|prioritised
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

ENVS, STEPS, REPEATS = 32, 8, 200
BATCH = ENVS * STEPS
ITEMS = {
    "obs": jnp.ones((BATCH, 108)),
    "next": jnp.ones((BATCH, 108)),
    "reward": jnp.ones((BATCH, 6)),
}


def make_jaxrl_buffer(capacity: int, prioritised: bool) -> tuple[Any, Callable, Callable]:
    from jaxrl.ops.replay import ReplayBuffer

    def draw(replay: ReplayBuffer, key: jax.Array) -> tuple[ReplayBuffer, jax.Array]:
        indices, _ = replay.sample(key, BATCH)
        errors = _compute_errors(replay.read(indices))
        return replay.update_priorities(indices, errors), errors

    new = jax.tree.map(lambda x: x.reshape(ENVS, STEPS, -1), ITEMS)
    return (
        ReplayBuffer.create(new, capacity // BATCH, prioritised),
        lambda replay: replay.add(new),
        draw,
    )


def make_flashbax_buffer(capacity: int, prioritised: bool) -> tuple[Any, Callable, Callable]:
    import flashbax

    def draw(state: Any, key: jax.Array) -> tuple[Any, jax.Array]:
        sample = buffer.sample(state, key)
        errors = _compute_errors(sample.experience)
        if prioritised:
            state = buffer.set_priorities(state, sample.indices, errors)
        return state, errors

    make = flashbax.make_prioritised_item_buffer if prioritised else flashbax.make_item_buffer
    buffer = make(capacity, 1, BATCH, add_batches=True)
    return buffer.init(jax.tree.map(lambda x: x[0], ITEMS)), lambda x: buffer.add(x, ITEMS), draw


def _compute_errors(items: dict[str, jax.Array]) -> jax.Array:
    """Uses every sampled leaf, so that XLA cannot eliminate its gather."""
    return sum(x.sum(-1) for x in items.values())


def _measure_microseconds(operation: Callable, state: Any, repeats: int) -> tuple[Any, float]:
    keys = jax.random.split(jax.random.key(0), repeats)
    loop = jax.jit(lambda state: jax.lax.scan(operation, state, keys), donate_argnums=0)
    state, _ = jax.block_until_ready(loop(state))
    start_time = time.monotonic()
    state, _ = jax.block_until_ready(loop(state))
    return state, 1e6 * (time.monotonic() - start_time) / repeats


if __name__ == "__main__":
    library, capacity = (
        {"jaxrl": make_jaxrl_buffer, "flashbax": make_flashbax_buffer}[sys.argv[1]],
        int(sys.argv[2]),
    )
    empty, add, draw = library(capacity, sys.argv[3] == "prioritised")
    rounds = max(REPEATS, capacity // BATCH)  # Enough to fill it.
    full, add_microseconds = _measure_microseconds(
        lambda x, _: (add(x), None), jax.tree.map(jnp.copy, empty), rounds
    )
    print(
        json.dumps({"add": add_microseconds, "draw": _measure_microseconds(draw, full, REPEATS)[1]})
    )
