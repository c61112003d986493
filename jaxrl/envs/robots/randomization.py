"""Domain randomisation (Peng et al. 2018, arXiv:1710.06537).

The factors and model fields are part of an episode's state, so new values compile nothing.
"""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs.robots import models
from jaxrl.envs.robots.engines.interface import Fields
from jaxrl.envs.robots.physics import Physics
from jaxrl.settings.errors import UserError

SCALE_NAMES = "mass_scale", "friction_scale", "motor_scale"
# The fields of `mujoco.MjModel` that `start` may set. The others fix the size of an array,
# or the bounding volumes and frame flags that MuJoCo's compiler derives.
MODEL_FIELDS = (
    *("body_mass", "body_inertia", "body_ipos", "qpos0", "qpos_spring"),
    *("dof_armature", "dof_damping", "dof_frictionloss", "dof_solref", "dof_solimp"),
    *("jnt_stiffness", "jnt_range", "jnt_actfrcrange", "jnt_solref", "jnt_solimp"),
    *("tendon_damping", "tendon_stiffness", "tendon_range", "tendon_lengthspring"),
    *("geom_friction", "geom_solref", "geom_solimp"),
    *("pair_friction", "pair_solref", "pair_solimp", "eq_solref", "eq_solimp"),
    *("actuator_gainprm", "actuator_biasprm", "actuator_dynprm", "actuator_gear"),
    *("actuator_forcerange", "actuator_ctrlrange"),
)
Ranges = Mapping[str, tuple[float, ...]]


def get_scale_shapes(model: mujoco.MjModel) -> dict[str, tuple[int, ...]]:
    # A contact takes the larger of two frictions, so only a factor on all of them has its effect.
    return dict(zip(SCALE_NAMES, [(model.nbody,), (), (model.nactuator,)], strict=True))


def sample_scales(key: jax.Array, model: mujoco.MjModel, ranges: Ranges) -> Fields:
    shapes = get_scale_shapes(model)
    return {
        name: jax.random.uniform(
            jax.random.fold_in(key, SCALE_NAMES.index(name)), shapes[name], jnp.float32, low, high
        )
        for name, (low, high) in ranges.items()
    }


def get_model_fields(model: mujoco.MjModel, inputs: Fields) -> Fields:
    """The fields of `model` that `inputs` replaces or scales, for one environment."""
    fields = {name: inputs[name] for name in MODEL_FIELDS if name in inputs}

    def scale(name: str, factor: jax.Array) -> None:
        fields[name] = factor * fields.get(name, np.float32(getattr(model, name)))

    if (mass := inputs.get("mass_scale")) is not None:
        scale("body_mass", mass)
        scale("body_inertia", mass[:, None])
    if "body_mass" in fields:
        subtrees = _get_subtree_mask(model.body_parentid)
        fields["body_subtreemass"] = (subtrees * fields["body_mass"]).sum(1)
    if (friction := inputs.get("friction_scale")) is not None:
        scale("geom_friction", friction)
        scale("pair_friction", friction)
    if (motor := inputs.get("motor_scale")) is not None:
        # Not the gear, which would also move a servo's set point.
        is_muscle = model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_MUSCLE)
        columns = np.arange(model.actuator_gainprm.shape[1])
        is_force = np.where(is_muscle[:, None], np.isin(columns, (2, 3)), columns < 3)
        scale("actuator_gainprm", jnp.where(is_force, motor[:, None], 1))
        scale("actuator_biasprm", jnp.where(is_force, motor[:, None], 1))
        scale("actuator_forcerange", motor[:, None])
    return {name: x for name, x in fields.items() if x.size}


def check_model_fields(model: mujoco.MjModel, sample_start: Callable[[jax.Array], Physics]) -> None:
    """Refuses a start that changes an entry which MuJoCo does not read in this model."""
    names = vars(jax.eval_shape(sample_start, jax.eval_shape(jax.random.key, 0)))
    unread = [x for x in _list_unread_entries(model) if x[0] in names and x[1].any()]
    if not unread:
        return
    with jax.core.eval_context():  # The caller may be tracing.
        start = jax.device_get(jax.jit(sample_start)(jax.random.key(0)))
    for name, is_unread, kind, attribute in unread:
        is_lost = is_unread & (getattr(start, name) != np.float32(getattr(model, name))).any(1)
        if is_lost.any():
            element = models.describe_element(model, kind, is_lost.argmax())
            raise UserError(f"To vary {name} of the {element}, set its {attribute} in the model.")


def _list_unread_entries(model: mujoco.MjModel) -> list[tuple[str, np.ndarray, str, str]]:
    """A field, the mask of its unread rows, their kind of element, and the attribute to set."""
    # C MuJoCo stores a diagonal inertia for a simple body, which holds only for its own body_ipos.
    is_simple = np.logical_and(model.body_simple, model.body_dofnum)
    return [
        ("body_ipos", is_simple, "body", 'simple="false"'),
        ("jnt_range", model.jnt_limited == 0, "joint", "range"),
        ("jnt_actfrcrange", model.jnt_actfrclimited == 0, "joint", "actuatorfrcrange"),
        ("tendon_range", model.tendon_limited == 0, "tendon", "range"),
        ("actuator_forcerange", model.actuator_forcelimited == 0, "actuator", "forcerange"),
        ("actuator_ctrlrange", model.actuator_ctrllimited == 0, "actuator", "ctrlrange"),
    ]


def _get_subtree_mask(parents: np.ndarray) -> np.ndarray:
    """[root, body]: 1 where the body is in that root's subtree. Parents precede their children."""
    mask = np.eye(len(parents), dtype=np.float32)
    for body in range(len(parents) - 1, 0, -1):
        mask[parents[body]] += mask[body]
    return mask
