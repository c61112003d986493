"""Liveness analysis of a state's leaves, so that those which no step reads can be dropped."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.jax_internals import eliminate_dead_code


def find_live_leaves(step: Callable[..., Any], required: Any, state: Any, *inputs: Any) -> Any:
    """For each leaf of `state`, whether it can affect the outputs of this or any later step.

    Args:
        step: Maps `(state, *inputs)` to `(next_state, outputs)`.
        required: A boolean for each leaf of `state`; those that are True count as outputs.
        state: Its leaves need only a shape and a dtype, as do those of `inputs`.
    """
    jaxpr = jax.make_jaxpr(step)(state, *inputs).jaxpr
    live, structure = jax.tree.flatten(required)
    outputs = [True] * (len(jaxpr.outvars) - len(live))
    while True:
        _, is_read = eliminate_dead_code(jaxpr, live + outputs)
        updated = [was_live or read for was_live, read in zip(live, is_read, strict=False)]
        if updated == live:
            return jax.tree.unflatten(structure, live)
        live = updated


def drop_dead_leaves(state: Any, live: Any) -> Any:
    """`state` with None for each dead leaf. The others keep their paths in a checkpoint."""
    return jax.tree.map(lambda leaf, is_live: leaf if is_live else None, state, live)


def fill_dead_leaves(state: Any, template: Any) -> Any:
    """The inverse of `drop_dead_leaves`, with zeros in the shapes of `template`."""
    return jax.tree.map(
        lambda like, leaf: jnp.zeros(like.shape, like.dtype) if leaf is None else leaf,
        template,
        state,
    )
