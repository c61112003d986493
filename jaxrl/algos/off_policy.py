"""The training loop of any off-policy algorithm: replay buffer, warm-up and gradient steps.

An algorithm supplies one gradient step, `update`. Its settings extend `ReplayConfig`.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import replay_buffer, replay_frames, rollout
from jaxrl.algos.learner import Learner, Metrics
from jaxrl.algos.rollout import Batch
from jaxrl.ops import collectives
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.replay import ReplayBuffer

__all__ = ["REPLAY_COUNTERS", "Prioritization", "init_replay", "learn"]

REPLAY_COUNTERS = "replay.cursor", "replay.filled"  # For `Algorithm.counters`.

type Update[State] = Callable[
    [State, Batch, jax.Array, AxisName, jax.Array | None], tuple[State, Metrics]
]


class Prioritization(NamedTuple):
    """The exponents of prioritised experience replay (Schaul et al. 2016, arXiv:1511.05952).

    Item i is sampled with P(i) ∝ priority_i ** alpha, and weighted by (min P / P(i)) ** beta, with
    the minimum over the minibatch.
    """

    alpha: chex.Numeric
    beta: chex.Numeric


def init_replay(
    state: Learner, envs: rollout.State, axis_name: AxisName = None, prioritized: bool = False
) -> ReplayBuffer:
    """Returns this device's shard of an empty replay buffer, for `envs` from `rollout.init`."""
    return replay_buffer.create_buffer(state.spec, state.config, envs, axis_name, prioritized)


def learn[State: Learner](
    update: Update[State],
    state: State,
    replay: ReplayBuffer,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName = None,
    prioritization: Prioritization | None = None,
) -> tuple[State, ReplayBuffer, Metrics]:
    """Stores a rollout and, after the warm-up, takes `config.gradient_steps` gradient steps.

    Args:
        update: `(state, minibatch, key, axis_name, weights) -> (state, metrics)`, one gradient
            step. `minibatch` is [time, items, *team, ...], where time is 1 unless the networks
            are recurrent. With `config.n_steps` > 1, its targets must be discounted by
            `gamma ** minibatch.step_count`. `weights` [items] are the importance weights, or None.
        batch: The rollout, as [time, envs, *team, ...].
        prioritization: It takes effect if `replay` was created with `prioritized=True`. With it,
            the metrics of `update` must include each item's new `priority` [items].

    Returns:
        The state, the replay buffer and the mean of each metric, which is NaN during the warm-up.
    """
    batch.check(state.spec)
    config, key = state.config, collectives.fold_in_axis_index(key, axis_name)
    state = state.add_observations(batch, axis_name)
    replay = replay_buffer.add(state.spec, replay, batch, config.n_steps)
    device_count = collectives.get_axis_size(axis_name)
    steps_per_item = device_count * replay_buffer.count_steps_per_item(replay)  # On all devices.
    item_count = math.ceil(config.batch_size / steps_per_item)

    @jax.jit  # `eval_shape` and the loop below then share one trace.
    def sample_and_update(
        step: jax.Array, state: State, replay: ReplayBuffer
    ) -> tuple[State, ReplayBuffer, Metrics]:
        keys = jax.random.split(jax.random.fold_in(key, step))
        indices, relative_probability = replay.sample(keys[0], item_count)
        weights = None
        if prioritization and replay.sums:
            weights = (relative_probability.min() / relative_probability) ** prioritization.beta
        minibatch = replay_buffer.read(replay, indices, config.n_steps, config.gamma)
        minibatch = replay_frames.load_images(state.spec, replay.frames, minibatch, indices.env)
        state, metrics = update(state, minibatch, keys[1], axis_name, weights)
        if prioritization:
            replay = replay.update_priorities(indices, metrics["priority"] ** prioritization.alpha)
        return state, replay, {name: x for name, x in metrics.items() if name != "priority"}

    def accumulate(
        step: jax.Array, carry: tuple[State, ReplayBuffer, Metrics]
    ) -> tuple[State, ReplayBuffer, Metrics]:
        state, replay, totals = carry
        state, replay, metrics = sample_and_update(step, state, replay)
        return state, replay, jax.tree.map(jnp.add, totals, metrics)

    is_warmed_up = replay.size >= math.ceil(config.warmup_steps / steps_per_item)
    step_count = jnp.where(is_warmed_up, config.gradient_steps, 0)
    totals = optax.tree.zeros_like(sample_and_update.eval_shape(step_count, state, replay)[2])
    state, replay, totals = jax.lax.fori_loop(0, step_count, accumulate, (state, replay, totals))
    metrics = {name: total / step_count for name, total in totals.items()}
    return state.advance_schedules(), replay, metrics | state.get_lr_metrics()
