"""Corrects MuJoCo Warp where it differs from C MuJoCo on common robots.

Warp's kernels are global, so importing this module changes them for the whole process.
"""

# Warp compiles these functions and checks their types; its stubs reject valid code.
# mypy: ignore-errors

import warp
from mujoco.mjx.third_party.mujoco_warp._src import collision_primitive
from mujoco.mjx.third_party.mujoco_warp._src.collision_primitive_core import plane_capsule


@warp.func
def _collide_plane_capsule(
    normal: warp.vec3,
    plane_position: warp.vec3,
    capsule_position: warp.vec3,
    axis: warp.vec3,
    radius: float,
    half_length: float,
):
    """C aligns the friction pyramid with the capsule; Warp not within 30 degrees of upright."""
    distances, positions, frame = plane_capsule(
        normal, plane_position, capsule_position, axis, radius, half_length
    )
    tangent = axis - normal * warp.dot(normal, axis)
    if warp.length(tangent) > 1e-6:
        tangent = warp.normalize(tangent)
        frame = warp.matrix_from_rows(normal, tangent, warp.cross(normal, tangent))
    return distances, positions, frame


collision_primitive.plane_capsule = _collide_plane_capsule
