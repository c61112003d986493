"""A trained actor with all that it needs to act: weights, normaliser and action scaling."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, ObservationField, Spec
from jaxrl.networks import exporting
from jaxrl.networks.torso import Carry
from jaxrl.ops.statistics import RunningStatistics

if TYPE_CHECKING:
    from jaxrl.networks.modules import Actor, Params
    from jaxrl.networks.sides import Sides

_OBS_LIMIT = 10.0  # In standard deviations. A rarely changing input would otherwise be huge.


class Policy(struct.PyTreeNode):
    """Raw observations in, actions in the task's units out. Leading batch axes are allowed."""

    params: "Params"
    obs_statistics: Any  # For each part of the observation, its `RunningStatistics` or None.
    actor: "Actor | Sides" = struct.field(pytree_node=False)
    spec: Spec = struct.field(pytree_node=False)

    def __call__(self, obs: Observation, masks: Masks = Masks()) -> jax.Array:
        """The greedy action [..., *team, *action_shape] of a feed-forward policy."""
        if jax.tree.leaves(carry := self.initial_carry()):
            raise TypeError("This policy is recurrent: use policy.step(obs, carry).")
        return self.step(obs, carry, masks=masks)[0]

    def step(
        self, obs: Observation, carry: Carry, key: jax.Array | None = None, masks: Masks = Masks()
    ) -> tuple[jax.Array, Carry]:
        """The action and the next carry. The action is sampled with `key`, or greedy without."""
        return self.observed_step(obs, carry, key, masks)[:2]

    def observed_step(
        self, obs: Observation, carry: Carry, key: jax.Array | None = None, masks: Masks = Masks()
    ) -> tuple[jax.Array, Carry, dict[str, jax.Array]]:
        """As `step`, and what the channel recorded: attention weights, gates or memories."""
        return _step(self, self.spec.validate_obs(obs), carry, key, masks)

    def initial_carry(self, batch_shape: tuple[int, ...] = ()) -> Carry:
        """The recurrent state at the start of an episode, as [*batch_shape, *team, ...]."""
        return self.actor.initial_carry((*batch_shape, *self.spec.team_shape))

    def export(self, sample: bool = False, masks: Collection[str] = ()) -> jax.export.Exported:
        """The policy for any batch size, as a program that needs only JAX. `.serialize()` it."""
        return exporting.export(self, sample, masks)

    def to_onnx(self, masks: Collection[str] = ()) -> bytes:
        """The greedy policy as an ONNX file, with the input `obs` and the output `actions`."""
        from jaxrl.networks.onnx_export import conversion  # It needs the extra `onnx`.

        return conversion.convert_policy(self, masks)

    def normalize_obs(self, obs: Observation) -> Observation:
        return normalize_obs(self.spec, self.obs_statistics, obs)


def normalize_obs(spec: Spec, obs_statistics: Any, obs: Observation) -> Observation:
    def standardize(
        _: ObservationField, x: jax.Array, statistics: RunningStatistics | None
    ) -> jax.Array:
        return jnp.clip(statistics.normalize(x), -_OBS_LIMIT, _OBS_LIMIT) if statistics else x

    return spec.map_obs(standardize, obs, obs_statistics)


@jax.jit
def _step(
    policy: Policy, obs: Observation, carry: Carry, key: jax.Array | None, masks: Masks
) -> tuple[jax.Array, Carry, dict[str, jax.Array]]:
    if masks.alive is None and policy.spec.blank_is_absent:
        is_nonzero = policy.spec.map_obs(
            lambda part, x: (x != 0).any(range(-len(part.shape), 0)), obs
        )
        masks = masks._replace(alive=jnp.stack(jax.tree.leaves(is_nonzero)).any(0))
    key, chance = policy.actor.split_key(key)
    output: Any = policy.actor.apply(policy.params, carry, policy.normalize_obs(obs), masks, chance)
    action = output.distribution.mode() if key is None else output.distribution.sample(key)
    return policy.spec.action_space.from_policy(action), output.carry, dict(output.records)
