"""Asynchronous advantage actor-critic (Mnih et al. 2016, arXiv:1602.01783), as one program.

Each worker acts and computes gradients with its own copy of the parameters. One shared RMSprop
applies the gradients sequentially, and each worker copies the parameters that follow its own
gradient. So a gradient's staleness is W - 1, as with W threads of equal speed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import a2c, on_policy
from jaxrl.algos.a2c import loss
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import apply_gradients
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.on_policy import State
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import Carry, Params
from jaxrl.networks.comm import Channel
from jaxrl.ops import collectives, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.settings.on_policy import A3CConfig as Config

__all__ = [
    "ALGORITHM",
    "Config",
    "Server",
    "State",
    "act",
    "init",
    "initial_carry",
    "loss",
    "update",
]


@jax.tree_util.register_static
@dataclass(frozen=True)
class _WorkerLayout:
    """How `act` assigned environments to workers, passed to `update` in `Choice.draws`.

    It is a static pytree node, so `update` can compare it at trace time.
    """

    envs_per_worker: int


class Server(NamedTuple):
    """The parameter server, stored as `State.optimizer_state`. `State.params` are the
    shared ones."""

    rmsprop: optax.OptState
    # The number of gradients applied. It may overflow: only differences are used.
    version: jax.Array
    worker_params: Params  # [workers, ...]
    worker_versions: jax.Array  # [workers], the `version` at which each worker last copied.


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. In each of `total_updates` updates, every worker sends one gradient.

    `components` may hold an `actor_torso`, a `critic_torso`, an `optimizer` and a `loss`.
    """

    def init_server(components: Components, params: Params) -> Server:
        versions = jnp.zeros(config.num_workers, jnp.int32)
        rmsprop = a2c.make_optimizer(components, config, config.lr).init(params)
        return Server(rmsprop, versions[0], _replicate_for_workers(params, config), versions)

    return on_policy.init(
        key, spec, config, total_updates, init_server, channel, Components(**components)
    )


def act(
    state: State,
    carry: Carry,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[Carry, Choice]:
    """Samples actions with each worker's parameters. Arrays are [envs, *team, ...].

    Environments are split over the workers in order. With several devices, `axis_name` identifies
    this device's workers.
    """

    def act_with_params(
        params: Params, carry: Carry, obs: Observation, masks: Masks, key: jax.Array
    ) -> tuple[Carry, Choice]:
        return on_policy.act(state.replace(params=params), carry, obs, masks, key)

    num_envs = len(jax.tree.leaves(obs)[0])
    worker_count = _count_local_workers(state, num_envs, axis_name)
    shards = _split_leading_axis((carry, obs, masks), worker_count)
    keys = jax.random.split(key, worker_count) if worker_count > 1 else key[None]
    outputs = _map_workers(state, act_with_params, (*shards, keys), axis_name)
    carry, choice = _merge_leading_axes(outputs)
    draws = {**choice.draws, "worker_layout": _WorkerLayout(num_envs // worker_count)}
    return carry, choice._replace(draws=draws)


def update(
    state: State, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Metrics]:
    """Applies one gradient from each worker, computed on its shard of `batch`.

    `batch` is [time, envs, *team, ...], collected by `act` with the same `axis_name`.
    """
    batch.check(state.spec)
    server = state.optimizer_state
    optimizer = a2c.make_optimizer(
        state.components, state.config, state.get_learning_rate(state.config.lr)
    )

    def compute_worker_gradients(params: Params, shard: Batch) -> tuple[Params, a2c.Terms]:
        return a2c.compute_gradients(params, state, shard)

    def apply_worker_gradient(
        shared: tuple[Params, optax.OptState], worker: tuple[Params, Params]
    ) -> tuple[tuple[Params, optax.OptState], tuple[Params, jax.Array]]:
        (params, rmsprop), (gradient, stale_params) = shared, worker
        drift = optax.tree.norm(optax.tree.sub(params, stale_params))
        params, rmsprop = apply_gradients(optimizer, gradient, rmsprop, params)
        return (params, rmsprop), (params, drift)

    shards = batch.split(_count_local_workers(state, batch.valid.shape[1], axis_name))
    _check_layout(batch, shards.valid.shape[2], axis_name)
    gradients, terms = _map_workers(state, compute_worker_gradients, (shards,), axis_name)
    gradients = _merge_leading_axes(collectives.all_gather(gradients, axis_name))
    (params, rmsprop), (worker_params, drift) = jax.lax.scan(
        apply_worker_gradient,
        (state.params, server.rmsprop),
        (gradients, _get_worker_params(state)),
    )
    applied_versions = server.version + jnp.arange(state.config.num_workers, dtype=jnp.int32)
    terms = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(0, 1), 1, 3), terms)
    old_statistics = state.return_statistics
    state, metrics = a2c.update_statistics(state.replace(params=params), batch, terms, axis_name)
    worker_params = a2c.popart_rescale(worker_params, old_statistics, state.return_statistics)
    state = state.replace(
        optimizer_state=Server(
            rmsprop, applied_versions[-1] + 1, worker_params, applied_versions + 1
        )
    )
    staleness = (applied_versions - server.worker_versions).mean()
    return state, metrics | {"staleness": staleness, "weight_drift": drift.mean()}


def _check_layout(batch: Batch, envs_per_worker: int, axis_name: AxisName) -> None:
    layout = (batch.draws or {}).get("worker_layout")
    if isinstance(layout, _WorkerLayout) and layout.envs_per_worker != envs_per_worker:
        raise ValueError(
            f"a3c.act assigned {layout.envs_per_worker} environments to each worker, but "
            f"a3c.update with axis_name={axis_name!r} assigns {envs_per_worker}. "
            "Pass the same axis_name to both."
        )


def _split_leading_axis[Tree](tree: Tree, count: int) -> Tree:
    return jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), tree)


def _merge_leading_axes[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), tree)


def _replicate_for_workers(params: Params, config: Config) -> Params:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (config.num_workers, *x.shape)), params)


def _get_worker_params(state: State) -> Params:
    """Before the first update these are `state.params`, which `init_from` may have replaced."""
    initial_params = _replicate_for_workers(state.params, state.config)
    return trees.select(state.updates == 0, initial_params, state.optimizer_state.worker_params)


def _count_local_workers(state: State, num_envs: int, axis_name: AxisName) -> int:
    device_count = collectives.get_axis_size(axis_name)
    if message := state.config.find_divisibility_error(num_envs * device_count, device_count):
        raise ValueError(message)
    return state.config.num_workers // device_count


def _map_workers(
    state: State, function: Callable[..., Any], shards: tuple[Any, ...], axis_name: AxisName
) -> Any:
    """Vmaps `function(worker_params, *shard)` over this device's workers."""
    worker_params = collectives.get_local_shard(_get_worker_params(state), axis_name)
    return jax.vmap(function)(worker_params, *shards)


ALGORITHM = Algorithm(
    name="a3c", config_type=Config, init=init, act=act, learn=without_replay(update)
)
