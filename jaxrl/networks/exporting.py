"""Turns a policy into a program of plain arrays. docs/python_api.md shows how to call it."""

import math
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import Discrete, Masks, Spec
from jaxrl.settings.errors import UserError, make_unknown_name_error

if TYPE_CHECKING:
    from jaxrl.envs.spaces import Observation
    from jaxrl.networks.policy import Policy


def export(policy: "Policy", sample: bool, masks: Collection[str]) -> jax.export.Exported:
    act, arguments, keywords = build_inference_function(policy, sample, masks)
    exporter = jax.export.export(jax.jit(act), platforms=("cpu", "cuda", "tpu"))
    return exporter(*arguments, **keywords)


def build_inference_function(
    policy: "Policy", sample: bool, masks: Collection[str]
) -> tuple[Callable[..., object], list[Any], dict[str, jax.ShapeDtypeStruct]]:
    """`act(obs[, carry], **keywords)`, and the types of its arguments, whose batch is symbolic.

    A recurrent policy's `carry` is one array [batch, *team, width], and it returns the next one.
    """
    policy, spec = jax.tree.map(jnp.asarray, policy), policy.spec
    (batch,) = jax.export.symbolic_shape("batch")
    team, carry_types = (batch, *spec.team_shape), jax.eval_shape(policy.initial_carry)
    rows, structure = jax.tree.flatten(carry_types)
    widths = [math.prod(x.shape[len(spec.team_shape) :]) for x in rows]

    def act(
        obs: "Observation",
        *packed: jax.Array,
        key: jax.Array | None = None,
        **mask_arrays: jax.Array,
    ) -> jax.Array | tuple[jax.Array, jax.Array]:
        # One array for all hidden states, since reading jaxrl's own containers would need jaxrl.
        parts = jnp.split(packed[0], np.cumsum(widths)[:-1], -1) if packed else []
        shaped = (
            x.reshape(x.shape[0], *row.shape).astype(row.dtype)
            for x, row in zip(parts, rows, strict=True)
        )
        carry = jax.tree.unflatten(structure, shaped)
        key = None if key is None else jax.random.wrap_key_data(key)
        with jax.default_matmul_precision("highest"):  # A GPU then acts as a CPU does.
            action, carry = policy.step(obs, carry, key, Masks(**mask_arrays))
        flat = [x.reshape(*packed[0].shape[:-1], -1) for x in jax.tree.leaves(carry)]
        return (action, jnp.concatenate(flat, -1, jnp.float32)) if packed else action

    like = jax.ShapeDtypeStruct
    obs = spec.map_obs(lambda x: like((*team, *x.shape), jnp.uint8 if x.pixels else jnp.float32))
    carry = [like((*team, sum(widths)), jnp.float32)] if rows else []
    extras = {name: like((*team, *_get_mask_shape(spec, name)), bool) for name in masks}
    extras |= {"key": like((2,), jnp.uint32)} if sample else {}
    return act, [obs, *carry], extras


def _get_mask_shape(spec: Spec, name: str) -> tuple[int, ...]:
    if name not in Masks._fields:
        raise make_unknown_name_error("mask", name, Masks._fields)
    if not (isinstance(spec.action_space, Discrete) if name == "actions" else spec.team_shape):
        raise UserError(f"This task cannot have the mask '{name}'.")
    return {"actions": (spec.action_space.size,), "alive": (), "hears": spec.team_shape}[name]
