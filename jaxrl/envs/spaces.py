"""An environment's observation and action spaces, as plain data that a run can store."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from jaxrl.envs import actions
from jaxrl.envs.actions import Box, Composite, Discrete
from jaxrl.settings.errors import UserError, make_unknown_name_error

__all__ = ["Box", "Composite", "Discrete", "Observation", "ObservationField", "Shape", "Spec"]

Shape = tuple[int, ...]
Observation = Any  # An array, or a dictionary of them.
Mirror = Callable[[Observation, jax.Array], tuple[Observation, jax.Array]]

PRIVILEGED_ENTRY = "privileged_state"  # MuJoCo Playground's name for the critic's observation.


class ObservationField(NamedTuple):
    """One array of an observation."""

    name: str  # Empty if it is the whole observation.
    shape: Shape
    pixels: bool


@dataclass(frozen=True)
class Spec:
    """One agent's observation and action, and how many agents there are.

    `team_shape` is `(agents,)` for a team and `()` for a single agent, who is a team of one
    without the axis. It leads the shape of every observation, action and reward.

    For an observation that is a dictionary of arrays, `obs_shape` is a dictionary of shapes.
    `pixels` says that the observation is an image from 0 to 255, or names the entries that are.
    `stacks_frames` says that each image is a frame stack [frames, height, width], newest last, so
    that a replay buffer needs room for only one frame a step.

    `sides` names each agent's side, if the task has opposing ones. `blank_is_absent` says that an
    observation of zeros is that of an agent who is not alive, so a policy needs no mask to know.

    `privileged` names the entries of the observation that only a critic gets.

    `mirror` declares a symmetry of the task. It maps one agent's raw observation, and an action
    scaled to bounds of -1 and 1, to their mirror images. Unlike the other fields it is not stored.
    """

    obs_shape: Shape | Mapping[str, Shape]
    action_space: Discrete | Box | Composite
    max_steps: int
    team_shape: Shape = ()
    pixels: bool | tuple[str, ...] = False
    sides: tuple[str, ...] = ()
    blank_is_absent: bool = False
    privileged: tuple[str, ...] = ()
    mirror: Mirror | None = None
    stacks_frames: bool = False

    def __post_init__(self) -> None:
        # A spec is a static argument of compiled functions, so it must be hashable.
        shapes = self.obs_shape
        if isinstance(shapes, Mapping):
            shapes = FrozenDict({name: tuple(shapes[name]) for name in sorted(shapes)})
        object.__setattr__(self, "obs_shape", tuple(shapes) if type(shapes) is list else shapes)
        if not isinstance(self.pixels, bool):
            object.__setattr__(self, "pixels", tuple(sorted(self.pixels)) or False)
        object.__setattr__(self, "privileged", tuple(sorted(self.privileged)))

    @property
    def allies(self) -> np.ndarray:
        """[agents, agents]: whether two agents are on the same side."""
        sides = np.array(self.sides) if self.sides else np.zeros(self.team_shape)
        return sides[:, None] == sides

    @property
    def groups(self) -> dict[str, range]:
        """The agents of each side, or of the one team."""
        sides = self.sides or ("team",) * math.prod(self.team_shape)
        if list(sides) != sorted(sides, key=sides.index):
            raise UserError(f"The agents of each side must be contiguous; got sides={sides}.")
        return {x: range(sides.index(x), sides.index(x) + sides.count(x)) for x in sides}

    def select_agents(self, agents: range) -> Self:
        """The spec of a team that consists of `agents`."""
        space = self.action_space
        if isinstance(space, Discrete):
            space = replace(space, limits=space.limits[agents.start : agents.stop])
        return replace(self, action_space=space, team_shape=(len(agents),), sides=())

    def get_actor_spec(self, names: tuple[str, ...]) -> Self:
        """The actor's spec: its observation lacks `names` and the `privileged` entries."""
        names = (*names, *self.privileged)
        if not names:
            return self
        if not isinstance(self.obs_shape, Mapping):
            raise UserError("algo.network.critic_only needs a dictionary of observations.")
        if missing := set(names) - set(self.obs_shape):
            raise make_unknown_name_error("entry of the observation", min(missing), self.obs_shape)
        kept = [field for field in self.obs_fields if field.name not in names]
        if not kept:
            raise UserError("algo.network.critic_only leaves the actor without an observation.")
        pixels = tuple(field.name for field in kept if field.pixels)
        shapes = {field.name: field.shape for field in kept}
        return replace(self, obs_shape=shapes, pixels=pixels, privileged=(), mirror=None)

    def get_leading_shape(self, obs: Observation) -> Shape:
        """The axes of `obs` before those of one agent's observation."""
        shapes = self.map_obs(lambda field, x: x.shape[: x.ndim - len(field.shape)], obs)
        return shapes[self.obs_fields[0].name] if isinstance(shapes, Mapping) else shapes

    def get_agent_axis(self, obs: Observation) -> int:
        return len(self.get_leading_shape(obs)) - 1

    def validate_obs(self, obs: Observation) -> Observation:
        """`obs` as arrays, with any batch axes, or a `ValueError` that says what it should be.

        An array may stand for a dictionary with a single entry.
        """

        def check(field: ObservationField, value: Any) -> jax.Array:
            x, shape = _convert_to_array(value), (*self.team_shape, *field.shape)
            if x.shape[max(x.ndim - len(shape), 0) :] != shape:
                name = field.name or "the observation"
                raise ValueError(f"The shape of {name} must end in {shape}, but is {x.shape}.")
            return x

        if isinstance(names := self.obs_shape, Mapping):
            if len(names) == 1 and not isinstance(obs, Mapping):
                obs = dict.fromkeys(names, obs)
            if not (isinstance(obs, Mapping) and set(names) <= set(obs)):
                raise ValueError(f"The observation must be a dictionary of {', '.join(names)}.")
        return self.map_obs(check, obs)

    def make_zero_obs(self, *leading: int) -> Observation:
        shape = (*leading, *self.team_shape)
        return self.map_obs(lambda field: jnp.zeros((*shape, *field.shape), jnp.float32))

    def average_by_side(self, returns: jax.Array) -> dict[str, jax.Array]:
        """The mean of `returns` [..., agents] over each opposing side."""
        sides = np.array(self.sides)
        return {side: returns[..., sides == side].mean(-1) for side in self.sides}

    @property
    def obs_fields(self) -> list[ObservationField]:
        shapes = self.obs_shape if isinstance(self.obs_shape, Mapping) else {"": self.obs_shape}
        pixels = shapes if self.pixels is True else self.pixels or ()
        return [ObservationField(name, shape, name in pixels) for name, shape in shapes.items()]

    def map_obs(self, function: Callable[..., Any], *observations: Observation) -> Observation:
        """`function(field, *arrays)` for each field, in the form of an observation."""
        if not isinstance(self.obs_shape, Mapping):
            return function(self.obs_fields[0], *observations)
        return {
            field.name: function(field, *(obs[field.name] for obs in observations))
            for field in self.obs_fields
        }

    def to_json(self) -> dict[str, Any]:
        fields = asdict(replace(self, mirror=None))
        del fields["mirror"]
        return fields | {"obs_shape": self.map_obs(lambda field: field.shape)}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        fields: dict[str, Any] = {x: tuple(data.get(x, ())) for x in ("team_shape", "sides")}
        return cls(**{**data, **fields, "action_space": actions.parse_json(data["action_space"])})


def _convert_to_array(value: Any) -> jax.Array:
    """Wide host integers become float32, since JAX would wrap them around to 32 bits."""
    if not any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)):
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype.itemsize > 4 else value
    return jnp.asarray(value)
