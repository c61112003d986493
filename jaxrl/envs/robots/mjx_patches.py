"""MJX's step, patched in the few places where its results are not C MuJoCo's.

The patches go into private copies of three modules, so other code in the process gets MJX as it is.
Importing MJX takes long, so this module is imported only when it is needed.
"""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxrl.envs import imports
from jaxrl.envs.robots import randomization
from jaxrl.envs.robots.engines.interface import CONSTANT_FIELDS, STATE_FIELDS, Fields

# Only meshes need trimesh and scipy.spatial, which take most of the time of this import.
with (
    imports.suppress_output(),
    imports.defer_warp(),
    imports.defer_imports("trimesh", "scipy.spatial"),
):
    from mujoco import mjx


def put_model_and_data(model: mujoco.MjModel, fields: Fields) -> tuple[mjx.Model, mjx.Data]:
    """Returns MJX's model and data, with the state and model scale factors in `fields`."""
    with imports.suppress_output():
        nominal, default_data = mjx.put_model(model, impl="jax"), mjx.make_data(model, impl="jax")
    return set_fields(model, nominal, default_data, fields)


def set_fields(
    model: mujoco.MjModel, nominal: mjx.Model, default_data: mjx.Data, fields: Fields
) -> tuple[mjx.Model, mjx.Data]:
    """MJX's model `nominal` and data `default_data`, with the values that `fields` sets."""
    names = fields.keys() & {*STATE_FIELDS, *CONSTANT_FIELDS}
    state = {name: fields[name].astype(getattr(default_data, name).dtype) for name in sorted(names)}
    scaled = nominal.replace(**randomization.get_model_fields(model, fields))
    return scaled, default_data.replace(**state)


def get_fields(data: mjx.Data, like: Fields) -> dict[str, jax.Array]:
    """With the names and shapes of `like`. MJX keeps some in `_impl`, and matrices as 3 x 3."""
    return {
        name: getattr(data._impl if hasattr(data._impl, name) else data, name)
        .reshape(x.shape)
        .astype(x.dtype)
        for name, x in like.items()
    }


def list_geom_pairs(model: mujoco.MjModel) -> list[tuple[int, int, int]]:
    """The geoms that can collide, ordered by type, and the index of their <pair> or -1."""
    return list(_collisions.geom_pairs(model))


def count_constraint_rows(model: mujoco.MjModel) -> int:
    return int(put_model_and_data(model, {})[1]._impl.nefc)


def _load_private_copy(name: str) -> Any:
    spec: Any = importlib.util.find_spec(f"mujoco.mjx._src.{name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_forward, _collisions, _solver = map(_load_private_copy, ("forward", "collision_driver", "solver"))
_forward.collision_driver, _forward.solver = _collisions, _solver


def _patch(namespace: dict[Any, Any], name: Any) -> Callable[[Callable[..., Any]], None]:
    """A decorator that replaces `namespace[name]`. The patch's first argument is the original."""

    def replace(patch: Callable[..., Any]) -> None:
        original = namespace[name]
        namespace[name] = functools.update_wrapper(functools.partial(patch, original), original)

    return replace


@_patch(_collisions._COLLISION_FUNC, (mjx.GeomType.PLANE, mjx.GeomType.CAPSULE))
def _plane_capsule(
    original: Any, model: mjx.Model, data: mjx.Data, key: Any, geoms: jax.Array
) -> Any:
    """C lays the friction pyramid along the capsule; MJX does not within 30 degrees of upright."""
    distance, position, frame = original(model, data, key, geoms)
    normal, axis = frame[:, 0], jnp.repeat(data.geom_xmat[geoms[:, 1], :, 2], original.ncon, axis=0)
    tangent = axis - normal * (normal * axis).sum(1, keepdims=True)
    length = jnp.linalg.norm(tangent, axis=1, keepdims=True)
    tangent = jnp.where(length > 1e-6, tangent * (1 / jnp.maximum(length, 1e-6)), frame[:, 1])
    return distance, position, jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1)


@_patch(_collisions._COLLISION_FUNC, (mjx.GeomType.PLANE, mjx.GeomType.BOX))
def _plane_box(original: Any, model: mjx.Model, data: mjx.Data, key: Any, geoms: jax.Array) -> Any:
    """C tries the lower of each two opposite corners; MJX only those within 1 mm of the lowest."""
    plane, box = geoms.T
    normal = data.geom_xmat[plane, None, :, 2]
    diagonals = jnp.array([[1.0, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]])
    corners = jnp.einsum("bij,cj,bj->bci", data.geom_xmat[box], diagonals, model.geom_size[box])
    corners = jnp.where((corners * normal).sum(2, keepdims=True) > 0, -corners, corners)
    corners += data.geom_xpos[box, None]
    distance = ((corners - data.geom_xpos[plane, None]) * normal).sum(2, keepdims=True)
    _, _, frame = original(model, data, key, geoms)
    return distance.ravel(), (corners - normal * distance / 2).reshape(-1, 3), frame


@_patch(vars(_solver), "_linesearch")
def _line_search(original: Any, model: mjx.Model, data: mjx.Data, before: Any) -> Any:
    """Near the optimum, float32 cannot see the cost fall, and MJX takes no step.

    The full Newton step is then exact, provided that it leaves the active set unchanged.
    """
    after, shift = original(model, data, before), data._impl.efc_J @ before.search
    is_stalled = (after.qacc == before.qacc).all()
    keeps_active_set = ~_any_differ(before.Jaref < 0, before.Jaref + shift < 0)
    step_size = (is_stalled & keeps_active_set).astype(shift.dtype)
    return after.replace(
        qacc=after.qacc + step_size * before.search,
        Ma=after.Ma + step_size * mjx.mul_m(model, data, before.search),
        Jaref=after.Jaref + step_size * shift,
    )


@_patch(vars(_solver), "_update_constraint")
def _update_constraints(
    original: Any, model: mjx.Model, data: mjx.Data, before: Any, *options: Any
) -> Any:
    """For the same reason, a step that changes the active set must count as an improvement."""
    after = original(model, data, before, *options)
    has_active_set_changed = _any_differ(before.active, after.active)
    return after.replace(prev_cost=jnp.where(has_active_set_changed, jnp.inf, after.prev_cost))


def _any_differ(first: jax.Array, second: jax.Array) -> jax.Array:
    # As a sum, in which a kernel skips the rows of contacts that do not touch.
    return jnp.abs(jnp.float32(first) - jnp.float32(second)).sum() > 0


@_patch(vars(_forward), "forward")
def _forward_with_forces(original: Any, model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Sums each body's contact forces at once, so that no loop has to carry every contact."""
    data = original(model, data)
    # `rne_postconstraint` fails on contacts that have no constraint rows.
    are_contacts_disabled = data._impl.ncon and not data._impl.nefc
    return data if are_contacts_disabled else mjx.rne_postconstraint(model, data)


def step(model: mjx.Model, data: mjx.Data, stage_count: int | jax.Array) -> mjx.Data:
    """`mjx.step`, with the patches of this module. RK4 stops after `stage_count` of 4 stages."""
    if model.opt.integrator != mjx.IntegratorType.RK4:
        return _forward.step(model, data)
    return step_rk4(
        model, data, stage_count, lambda _, **state: _forward.forward(model, data.replace(**state))
    )


def step_rk4(
    model: mjx.Model,
    start: mjx.Data,
    stage_count: int | jax.Array,
    forward: Callable[..., mjx.Data],
) -> mjx.Data:
    """RK4 as one loop over its four stages. As in C, the sensors are those of the first.

    MJX runs the first stage before its loop, which doubles the size of a kernel.
    `forward(previous, **state)` gets the data of the previous stage and the state of this one.
    """
    timestep = model.opt.timestep
    integrate = functools.partial(_forward._integrate_pos, dt=timestep)
    correct = functools.partial(_forward._rk_correct_vel, dt=timestep)

    def run_stage(stage: jax.Array, carry: Any) -> Any:
        previous, rates, mean_rates = carry
        fraction, weight = jnp.array([[0, 1 / 6], [0.5, 1 / 3], [0.5, 1 / 3], [1, 1 / 6]])[stage]
        qvel, qacc, act_dot = (fraction * rate for rate in rates)
        data = forward(
            previous,
            qpos=_forward.scan.flat(model, integrate, "jqv", "q", model.jnt_type, start.qpos, qvel),
            qvel=start.qvel + qacc * timestep,
            act=start.act + act_dot * timestep,
            time=start.time + fraction * timestep,
        )
        sensordata = jnp.where(fraction == 0, data.sensordata, previous.sensordata)
        # Ball and free joints integrate a rotation vector (Runge-Kutta-Munthe-Kaas).
        qpos_rate = _forward.scan.flat(model, correct, "jvv", "v", model.jnt_type, data.qvel, qvel)
        rates = qpos_rate, data.qacc, data.act_dot
        mean_rates = jax.tree.map(lambda mean, x: mean + weight * x, mean_rates, rates)
        return data.replace(sensordata=sensordata), rates, mean_rates

    zero_rates = jax.tree.map(jnp.zeros_like, (start.qvel, start.qacc, start.act_dot))
    initial = start, zero_rates, zero_rates
    last, _, (qvel, qacc, act_dot) = jax.lax.fori_loop(0, stage_count, run_stage, initial)
    last = last.replace(qpos=start.qpos, qvel=start.qvel, act=start.act, time=start.time)
    stepped = _forward._advance(model, last, act_dot, qacc, qvel)
    return stepped.replace(qacc=jnp.where(stage_count == 4, qacc, last.qacc))


@_patch(vars(_forward), "implicit")
def _implicit(original: Any, model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """As in C, a saturated actuator's force has no derivative with respect to velocity."""
    low, high = model.actuator_forcerange.T
    is_within_range = (low < data.actuator_force) & (data.actuator_force < high)
    depends_on_velocity = is_within_range | ~model.actuator_forcelimited.astype(bool)
    gain, bias = (  # Column 2 multiplies the velocity.
        x.at[:, 2].multiply(depends_on_velocity)
        for x in (model.actuator_gainprm, model.actuator_biasprm)
    )
    return original(model.replace(actuator_gainprm=gain, actuator_biasprm=bias), data)
