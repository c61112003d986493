"""The sizes of MuJoCo Warp's contact and constraint buffers, and the report of an overflow."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.mjx.third_party.mujoco_warp import OverflowType

_SELF_CONTACT_COUNT = 16
# All worlds share the contact buffer. A small batch needs more for each, since it averages less.
_MIN_WORLD_COUNT = 8
_MAX_PAIR_CONTACT_COUNT = 4
# Warp also flags a solver that stops at its iteration limit, which is no error.
_BUFFER_FLAGS = int(OverflowType.ALL & ~(OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS))


class BufferSizes(NamedTuple):
    contact_count: int  # MJCF's nconmax: the mean over a batch.
    row_count: int  # MJCF's njmax: the maximum in one world.


def get_buffer_sizes(model: mujoco.MjModel) -> BufferSizes:
    """The model's <size>, or else enough for all its geoms to lie on the ground at once."""
    is_colliding = (model.geom_contype | model.geom_conaffinity) != 0
    is_colliding[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    is_static = model.body_weldid[model.geom_bodyid] == 0
    contact_counts = np.full(model.ngeom, _MAX_PAIR_CONTACT_COUNT)
    if not model.nhfield:
        contact_counts[model.geom_type == int(mujoco.mjtGeom.mjGEOM_SPHERE)] = 1
        contact_counts[model.geom_type == int(mujoco.mjtGeom.mjGEOM_CAPSULE)] = 2
    contact_counts *= is_colliding & ~is_static
    other_count = _SELF_CONTACT_COUNT + model.nflexvert

    min_condim = max([3, *model.geom_condim[is_colliding & is_static], *model.pair_dim])
    row_counts = 2 * (np.maximum(model.geom_condim, min_condim) - 1)  # Of a friction pyramid.
    contact_rows = contact_counts @ row_counts + other_count * 2 * (min_condim - 1)
    limit_rows = model.jnt_limited.sum() + model.tendon_limited.sum()
    friction_rows = model.nv + model.ntendon  # An episode may set frictionloss.
    equality_rows = 6 * model.neq + model.nflexedge
    row_count = int(contact_rows + limit_rows + friction_rows + equality_rows)
    return BufferSizes(
        model.nconmax if model.nconmax > 0 else int(contact_counts.sum()) + other_count,
        model.njmax if model.njmax > 0 else row_count,
    )


def resize_buffers(data: Any, sizes: BufferSizes, world_count: int) -> Any:
    """`data` is from `mjx.make_data`. Broadcasts keep the buffers out of a program's constants."""
    buffers, contact_count = data._impl, sizes.contact_count * max(world_count, _MIN_WORLD_COUNT)
    arrays = {
        name: jnp.broadcast_to(x[0], (contact_count, *x.shape[1:]))
        for name, x in vars(buffers).items()
        if name.startswith("contact__") and len(x)
    }
    nonzero_count = sizes.row_count * len(data.qvel)
    if buffers.efc__J_colind.size:  # A sparse Jacobian of this size cannot overflow.
        arrays["efc__J"] = jnp.zeros((1, nonzero_count), jnp.float32)
        arrays["efc__J_colind"] = jnp.zeros((1, nonzero_count), jnp.int32)
    # The convex collider needs kilobytes for each pair of geoms.
    pair_count = contact_count // _MAX_PAIR_CONTACT_COUNT
    counts = {"naconmax": contact_count, "naccdmax": pair_count, "njmax_nnz": nonzero_count}
    return data.replace(_impl=buffers.replace(**arrays, **counts))


def get_overflow_flags(data: Any) -> jax.Array:
    """One world's `OverflowType`. Warp checks the two main buffers only when it integrates."""
    buffers = data._impl
    contact_count = jnp.maximum(buffers.nacon, buffers.ncollision).max()
    flags = buffers.overflow & _BUFFER_FLAGS
    flags |= (contact_count > buffers.naconmax) * int(OverflowType.NARROWPHASE)
    return flags | (buffers.nefc > buffers.njmax) * int(OverflowType.NEFC)


def describe_overflow(flags: int, sizes: BufferSizes) -> str:
    """Names a buffer in `flags`, and the edit that enlarges it."""
    contact_flags = OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD
    if flags & contact_flags:
        buffer = f"contact buffer (nconmax={sizes.contact_count})"
        edit = f'set <size nconmax="{2 * sizes.contact_count}"/> or more'
    elif flags & OverflowType.NEFC:
        buffer = f"constraint buffer (njmax={sizes.row_count})"
        edit = f'set <size njmax="{2 * sizes.row_count}"/> or more, without the attribute memory'
    else:
        flag = next(iter(OverflowType(flags)))
        buffer = f"{flag.name} buffer"
        edit = {
            OverflowType.HFIELD: "reduce the nrow and ncol of the <hfield>",
            OverflowType.EPA_HORIZON: "reduce the maxhullvert of each <mesh> that collides",
            OverflowType.CONTACT_MATCH: 'raise <numeric name="contact_sensor_maxmatch">',
        }.get(flag, "let fewer geoms collide")
    return f"MuJoCo Warp's {buffer} overflowed. In the MJCF, {edit}; or set env.engine=mujoco."
