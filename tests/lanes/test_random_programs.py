"""Seeded random programs, with nested loops and branches that diverge between lanes.

Values are small integers, so float32 is exact and no branch hinges on rounding.
"""

import random

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.lanes.passes import guards
from tests.lanes.compare import assert_kernel_matches_vmap

SIZE = 4
STEPS = [
    lambda x, y: x + y,
    lambda x, y: -x - y[::-1],
    lambda x, y: x * -y,
    lambda x, y: x * np.float32([0, 1, -1, 2]) + y * np.float32([1, 0, 0, -1]),
    lambda x, y: jnp.float32([0, 0, 1, 3]).at[1].set(x[0]),
    lambda x, y: jnp.maximum(x, y) - x.min(),
    lambda x, y: jnp.where((x > y) ^ (y > 1), jnp.roll(x, 1), 0),
    lambda x, y: x[y.astype(int) % SIZE],
    lambda x, y: x.at[y[0].astype(int)].add(y[1]),
    lambda x, y: jnp.outer(x, y) @ x,
    lambda x, y: jnp.cumsum(x) + jnp.sort(y),
    lambda x, y: (x.astype(int) ^ (y.astype(int) << 1)).astype(np.float32),
    lambda x, y: jnp.floor(x / 2) + abs(y),
]
STEPS += [  # With masks, which are often false in all lanes.
    lambda x, y: y + (jnp.outer(x, y) * (y > 1)).sum(1),
    lambda x, y: (jnp.outer(x, y) * (x < 0)) @ jnp.outer(x, y).T @ np.float32([1, 0, -1, 1]),
    lambda x, y: x - y * (x[1] < -1) + y[::-1] * (y[0] > 2),
]
# These need no bound, which would hide from the compiler where they are zero.
MASKS = [
    lambda x, y: x * (y[0] > 2),
    lambda x, y: jnp.where(x < 0, -y, 0),
    lambda x, y: jnp.where(y[1] > 0, x, abs(x)),
    lambda x, y: x[::-1] * jnp.sign(y),
]
BOUNDS = [lambda x: jnp.mod(x + 8, 17) - 8, lambda x: jnp.clip(x, -8, 8)]


def generate_block(rng, values, depth):
    """Adds a few statements that may read any value in scope, and returns the last two values."""
    values = list(values)
    for _ in range(rng.randint(1, 4)):
        x, y = rng.choice(values[-3:]), rng.choice(values)
        if depth and rng.random() < 0.55:
            values += rng.choice([cond, switch, while_loop, scan])(rng, values, x, y, depth - 1)
        elif rng.random() < 0.4:
            values.append(rng.choice(MASKS)(x, y))
        else:
            values.append(rng.choice(BOUNDS)(rng.choice(STEPS)(x, y)))
    return values[-2:]


def generate_body(rng, values, depth):
    """JAX may trace a body twice, so it gets a seed and not the generator."""
    seed, empty = rng.random(), rng.random() < 0.15
    return lambda *new: (
        list(new) if empty else generate_block(random.Random(seed), [*values, *new], depth)
    )


def cond(rng, values, x, y, depth):
    return lax.cond(
        x[0] > y[1], generate_body(rng, values, depth), generate_body(rng, values, depth), x, y
    )


def switch(rng, values, x, y, depth):
    return lax.switch(x[1].astype(int), [generate_body(rng, values, depth) for _ in range(3)], x, y)


def while_loop(rng, values, x, y, depth):
    step = generate_body(rng, values, depth)
    return lax.while_loop(
        lambda c: (c[0] < y[2] + 2) & (c[1][0][0] != 3),
        lambda c: (c[0] + 1, step(*c[1])),
        (0, [x, y]),
    )[1]


def scan(rng, values, x, y, depth):
    step = generate_body(rng, values, depth)

    def advance(carry, entry):
        carry, output = step(carry, carry.at[0].set(entry))
        return carry, output[2]

    return list(lax.scan(advance, x, y))


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow_cases("[13579]$")
def test_random_program_matches_vmap(seed, monkeypatch):
    monkeypatch.setattr(
        guards, "_MIN_ZEROED_VALUES", 1 + seed % 3
    )  # Or programs this small have none.

    def program(x, y):
        rng = random.Random(seed)
        return generate_block(rng, generate_block(rng, [x, y], depth=3), depth=1)

    rows = 1 + 7 * (seed % 9) if seed % 2 else 1 + seed % 3  # Few lanes skip more.
    x, y = np.random.default_rng(seed).integers(-4, 5, (2, rows, SIZE)).astype(np.float32)
    assert_kernel_matches_vmap(program, x, y, rtol=0, atol=0)
