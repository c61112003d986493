"""Helpers for pytrees whose leaves share their leading axes. NumPy's arrays stay on the host."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np


def get_array_namespace(*arrays: object) -> ModuleType:
    """`numpy` if all `arrays` are NumPy's, and otherwise `jax.numpy`."""
    return np if all(isinstance(x, np.ndarray | np.generic) for x in arrays) else jnp


def broadcast_mask(mask: jax.Array, like: jax.Array) -> jax.Array:
    """Broadcasts `mask` [*batch] to the shape of `like` [*batch, ...]."""
    xp = get_array_namespace(mask)
    return xp.broadcast_to(xp.expand_dims(mask, tuple(range(mask.ndim, like.ndim))), like.shape)


def select[Tree](mask: jax.Array, if_true: Tree, if_false: Tree) -> Tree:
    """`where(mask, if_true, if_false)` for `mask` [*batch] and leaves [*batch, ...]."""
    return jax.tree.map(
        lambda x, y: get_array_namespace(mask, x, y).where(broadcast_mask(mask, x), x, y),
        if_true,
        if_false,
    )


def zero_where[Tree](mask: jax.Array, tree: Tree) -> Tree:
    """Sets leaves [*batch, ...] to 0 where `mask` [*batch] is true, even if they are NaN."""
    return select(mask, jax.tree.map(lambda x: get_array_namespace(x).zeros_like(x), tree), tree)


def zeros[Tree](shapes: Tree) -> Tree:
    """NumPy zeros with the shape and dtype of each leaf."""
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


def is_bounded(tree: object, bound: float) -> jax.Array:
    """Whether |x| < `bound` for every floating-point entry. NaN fails the test."""
    floats = [x for x in jax.tree.leaves(tree) if jnp.issubdtype(x.dtype, jnp.floating)]
    if not floats:  # A zero-size constant crashes Shardy under a user's pmap, in JAX 0.11.2.
        return jnp.array(True)
    return jnp.array([(jnp.abs(x) < bound).all() for x in floats], bool).all()


def remove_weak_types[Tree](tree: Tree) -> Tree:
    """Removes weak types, which would change after a step and cause a recompilation."""
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), tree)


def cast_like[Tree](tree: Tree, like: object) -> Tree:
    """Casts each leaf of `tree` to the dtype of the matching leaf of `like`."""
    return jax.tree.map(lambda x, other: jnp.asarray(x, other.dtype), tree, like)


def narrow_floats[Tree](tree: Tree) -> Tree:
    """Casts float64 leaves, which exist only with `jax_enable_x64`, to float32."""
    return jax.tree.map(
        lambda x: jnp.asarray(x, jnp.float32) if jax.typeof(x).dtype == jnp.float64 else x, tree
    )
