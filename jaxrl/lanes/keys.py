"""Converts between typed PRNG keys and their integer key data. Other arrays pass through."""

from collections.abc import Sequence
from typing import Any

import jax


def is_key(dtype: jax.typing.DTypeLike) -> bool:
    return jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def unwrap[Tree](tree: Tree) -> Tree:
    return jax.tree.map(
        lambda x: jax.random.key_data(x) if is_key(jax.typeof(x).dtype) else x, tree
    )


def wrap[Tree](tree: Tree, dtypes: Sequence[Any]) -> Tree:
    """`dtypes` are those that the leaves had before `unwrap`."""
    leaves, structure = jax.tree.flatten(tree)
    leaves = [
        jax.random.wrap_key_data(x, dtype=dtype) if is_key(dtype) else x
        for x, dtype in zip(leaves, dtypes, strict=True)
    ]
    return jax.tree.unflatten(structure, leaves)
