"""Samples states from a random policy, on which GPU kernels are compared with the CPU.

These functions are the `sample_arguments` of `lanes.vectorize`.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.envs.actions import Discrete
from jaxrl.envs.protocol import Env
from jaxrl.envs.spaces import Spec
from jaxrl.ops import trees

_ROW_COUNT = 100  # Not a multiple of any block size, so the last block is partial.
_STEP_COUNT = 25


def sample_reset_arguments(*_: Any) -> tuple[jax.Array]:
    return (jax.random.split(jax.random.key(0), _ROW_COUNT),)


def sample_step_arguments(env: Env, step: Callable[..., Any], *types: Any) -> tuple[Any, ...]:
    """Returns keys, states and actions. Row i is `i % _STEP_COUNT` steps after a reset."""
    state, _ = jax.jit(jax.vmap(env.reset))(*sample_reset_arguments())
    step_counts = jnp.arange(_ROW_COUNT) % _STEP_COUNT
    for index in range(_STEP_COUNT):
        step_key, action_key = jax.random.split(jax.random.key(index + 1))
        keys = jax.random.split(step_key, _ROW_COUNT)
        action = _sample_actions(action_key, env.spec, types[-1])
        state = trees.select(index < step_counts, step(keys, state, action)[0], state)
    return keys, state, action


def _sample_actions(key: jax.Array, spec: Spec, action_type: jax.ShapeDtypeStruct) -> Any:
    space = spec.action_space
    shape = _ROW_COUNT, *spec.team_shape, *space.sample_shape
    if not isinstance(space, Discrete):
        return space.from_policy(space.sample_uniform(key, shape))
    if jnp.issubdtype(action_type.dtype, jnp.floating):  # Probability vectors.
        return jax.nn.softmax(jax.random.normal(key, (*shape, space.choices)))
    choice_count = min(space.limits, default=space.choices)
    return space.from_policy(jax.random.randint(key, shape, 0, choice_count))
