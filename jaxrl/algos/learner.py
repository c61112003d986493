"""The base of every algorithm's state, and the unrolling of recurrent networks."""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl.algos.components import Components
from jaxrl.algos.rollout import Batch
from jaxrl.envs.spaces import Observation, ObservationField, Spec
from jaxrl.networks import Carry, Params, Policy
from jaxrl.networks.policy import normalize_obs
from jaxrl.ops import trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.schedules import SCHEDULES
from jaxrl.ops.statistics import RunningStatistics
from jaxrl.settings.fields import list_traced_fields
from jaxrl.settings.learner import LearnerConfig

Metrics = dict[str, jax.Array]


@functools.cache  # JAX registers a class once.
def register_config(schema: type) -> None:
    """Makes `schema` a pytree. Unflattening skips validation, since leaves may be placeholders."""
    traced = list_traced_fields(schema)
    static = [field.name for field in dataclasses.fields(schema) if field.name not in traced]

    def flatten(config: Any) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(config, name)) for name in traced]
        return leaves, tuple(getattr(config, name) for name in static)

    def unflatten(static_values: tuple[Any, ...], leaves: Any) -> Any:
        config: Any = object.__new__(schema)
        vars(config).update(zip(static + traced, (*static_values, *leaves), strict=True))
        return config

    jax.tree_util.register_pytree_with_keys(schema, flatten, unflatten)


class Learner(struct.PyTreeNode):
    """The base of every algorithm's state, replicated on all devices."""

    params: Params
    optimizer_state: Any
    obs_statistics: Any  # For each part of the observation, its `RunningStatistics` or None.
    updates: jax.Array  # The number of rollouts that it has learned from.
    total_updates: jax.Array  # The length of the schedules.
    config: Any
    networks: Any = struct.field(pytree_node=False)
    components: Components = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, networks: Any, config: LearnerConfig, total_updates: int | jax.Array, **fields: Any
    ) -> Self:
        def create_statistics(part: ObservationField) -> RunningStatistics | None:
            is_normalized = config.normalize_obs and not part.pixels
            return RunningStatistics.create(part.shape) if is_normalized else None

        return cls(
            obs_statistics=networks.spec.map_obs(create_statistics),
            updates=jnp.zeros((), jnp.int32),
            total_updates=jnp.asarray(total_updates, jnp.int32),
            config=jax.tree.map(lambda number: jnp.asarray(number, jnp.float32), config),
            networks=networks,
            **fields,
        )

    @property
    def spec(self) -> Spec:
        return self.networks.spec

    @property
    def policy(self) -> Policy:
        actor_spec = self.spec.get_actor_spec(self.config.network.critic_only)
        statistics = actor_spec.map_obs(lambda _, x: x, self.obs_statistics)
        return Policy(self.params["actor"], statistics, self.networks.actor, actor_spec)

    @property
    def weights(self) -> dict[str, Any]:
        """The parameters and normalisers: what `init_from` and the best checkpoint copy."""
        excluded = "optimizer_state", "updates", "total_updates", "config", "networks", "components"
        return {name: value for name, value in vars(self).items() if name not in excluded}

    @property
    def progress(self) -> jax.Array:
        return jnp.minimum(self.updates / self.total_updates, 1)

    @property
    def schedule_factor(self) -> jax.Array:
        """The fraction of the initial learning rate that `lr_schedule` gives now."""
        return SCHEDULES[self.config.lr_schedule](self.progress)

    def get_learning_rate(self, initial_lr: jax.Array) -> jax.Array:
        return initial_lr * self.schedule_factor

    def get_lr_metrics(self) -> Metrics:
        return (
            {}
            if self.components.has_fixed_learning_rate
            else {"lr": self.get_learning_rate(self.config.lr)}
        )

    def normalize_obs(self, obs: Observation) -> Observation:
        """Raw observations [..., *team, *obs_shape] as the networks take them."""
        return normalize_obs(self.spec, self.obs_statistics, self.spec.validate_obs(obs))

    def add_observations(self, batch: Batch, axis_name: AxisName = None) -> Self:
        """Adds the batch to the observation normaliser."""

        def add(_: ObservationField, statistics: RunningStatistics | None, obs: jax.Array) -> Any:
            return statistics and statistics.add_samples(obs, batch.valid, axis_name)

        return self.replace(obs_statistics=self.spec.map_obs(add, self.obs_statistics, batch.obs))

    def advance_schedules(self) -> Self:
        return self.replace(updates=self.updates + 1)

    def finish_update(self, batch: Batch, axis_name: AxisName = None) -> Self:
        """Updates the observation normaliser, and increments `updates`."""
        return self.add_observations(batch, axis_name).advance_schedules()

    def get_agent_terminal_mask(self, batch: Batch) -> jax.Array:
        """`get_terminal_mask`, and the steps at which an agent departs."""
        is_terminal = self.get_terminal_mask(batch)
        return is_terminal if batch.departed is None else is_terminal | batch.departed

    def get_terminal_mask(self, batch: Batch) -> jax.Array:
        """The steps that do not bootstrap: `terminated`, and `truncated` if gamma is 1."""
        # Without a discount, an endless task has no finite value, so its time limit is its end.
        return batch.terminated | (batch.truncated & (self.config.gamma == 1))


def initial_carry(state: Learner, num_envs: int) -> tuple[Carry, Carry]:
    """The actor's and the critic's initial recurrent states, as [num_envs, *team, ...]."""
    return state.networks.initial_carry((num_envs, *state.spec.team_shape))


def unroll(
    step: Any, carry: Carry, done: jax.Array, *inputs: Any, backprop_steps: int | None = None
) -> Any:
    """The outputs of `step(carry, *inputs)` over time, clearing the carry as the rollout did."""
    if not jax.tree.leaves(carry):
        return step(carry, *inputs)[1]

    def scan_step(carry: Carry, row: Any) -> tuple[Carry, Any]:
        time, done, *inputs = row
        if backprop_steps:
            carry = trees.select(time % backprop_steps == 0, jax.lax.stop_gradient(carry), carry)
        carry, outputs = step(carry, *inputs)
        return trees.zero_where(done, carry), outputs

    return jax.lax.scan(scan_step, carry, (jnp.arange(len(done)), done, *inputs))[1]
