"""Collectives over a mapped device axis. `axis_name=None` means a single device."""

from collections.abc import Hashable

import jax
from jax.flatten_util import ravel_pytree

AxisName = Hashable | None


def pmean[Tree](tree: Tree, axis_name: AxisName) -> Tree:
    """The mean over devices of a pytree of floats, sent as one message."""
    if axis_name is None:
        return tree
    flat, unravel = ravel_pytree(tree)
    return unravel(jax.lax.pmean(flat, axis_name))


def all_gather[Tree](tree: Tree, axis_name: AxisName) -> Tree:
    """Every device's pytree of floats, along a new leading axis, sent as one message."""
    if axis_name is None:
        return jax.tree.map(lambda x: x[None], tree)
    flat, unravel = ravel_pytree(tree)
    return jax.vmap(unravel)(jax.lax.all_gather(flat, axis_name))


def get_axis_size(axis_name: AxisName) -> int:
    return 1 if axis_name is None else jax.lax.axis_size(axis_name)


def get_local_shard[Tree](tree: Tree, axis_name: AxisName) -> Tree:
    """Splits each leaf's leading axis evenly over the devices, and returns this device's shard."""
    if axis_name is None:
        return tree
    device_count, index = get_axis_size(axis_name), jax.lax.axis_index(axis_name)
    return jax.tree.map(lambda x: x.reshape(device_count, -1, *x.shape[1:])[index], tree)


def fold_in_axis_index(key: jax.Array, axis_name: AxisName) -> jax.Array:
    """Derives a distinct key on each device from a `key` that may be replicated."""
    return key if axis_name is None else jax.random.fold_in(key, jax.lax.axis_index(axis_name))
