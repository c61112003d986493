"""The temporal-difference (TD) target, loss and priority of every learner with a replay buffer.

Arrays are [time, items, *team, ...], and `state.config` is a `TemporalDifferenceConfig`.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algos import off_policy, rollout
from jaxrl.algos.learner import Learner, Metrics
from jaxrl.algos.rollout import Batch
from jaxrl.ops import losses, outliers, returns, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.replay import ReplayBuffer

__all__ = ["compute_target", "compute_td_loss", "preprocess_batch"]

_MIN_PRIORITY = 0.01


def init_replay(state: Learner, envs: rollout.State, axis_name: AxisName = None) -> ReplayBuffer:
    """Returns this device's shard of an empty replay buffer, for `envs` from `rollout.init`."""
    return off_policy.init_replay(state, envs, axis_name, state.config.prioritized)


def get_prioritization(state: Learner) -> off_policy.Prioritization:
    config = state.config
    return off_policy.Prioritization(config.priority_exponent, config.importance_exponent)


def preprocess_batch(state: Learner, batch: Batch) -> Batch:
    """Normalises the raw observations with the current statistics, and makes actions vectors.

    A diverged step has no next observation, so it bootstraps from its own.
    """
    batch.check(state.spec)
    diverged = jnp.zeros_like(batch.valid) if batch.diverged is None else batch.diverged
    obs, final_obs = map(state.normalize_obs, (batch.obs, batch.final_obs))
    return batch._replace(
        obs=obs,
        final_obs=trees.select(diverged, obs, final_obs),
        action=state.spec.action_space.as_vector(batch.action),
        diverged=diverged,
    )


def compute_target(state: Learner, batch: Batch, next_value: jax.Array) -> jax.Array:
    """Returns y = reward_scale r + γ^n `next_value`, or a pessimistic return for a diverged step.

    `batch` is from `preprocess_batch`, and n is its `step_count`. A terminal step omits the value.
    Without a `step_count`, each target extends over up to `n_steps` steps along the time axis.
    """
    config, reward = state.config, state.config.reward_scale * batch.reward
    is_terminal = state.get_agent_terminal_mask(batch)
    discount = config.gamma if batch.step_count is None else config.gamma**batch.step_count
    target = reward + jnp.where(is_terminal, 0, discount * next_value)
    if batch.step_count is None:
        continues = ~(is_terminal | batch.truncated)[:-1] & batch.valid[1:]
        for _ in range(min(config.n_steps, len(reward)) - 1):
            extended = jnp.where(continues, reward[:-1] + discount * target[1:], target[:-1])
            target = target.at[:-1].set(extended)
    assert batch.diverged is not None
    divergence = returns.compute_divergence_return(reward, batch.valid, next_value, config.gamma)
    return jnp.where(batch.diverged, divergence, target)


def compute_td_loss(
    state: Learner,
    batch: Batch,
    values: Sequence[jax.Array],
    target: jax.Array,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    """Returns the sum over `values` of mean (value - target)², and metrics with `priority` [items].

    The mean is over steps and agents, and invalid ones add zero. For outliers the error grows
    linearly (Huber). `weights` [items] are importance weights.
    """
    trainable = batch.trainable
    differences = trees.zero_where(~trainable, [value - target for value in values])
    limit = outliers.RAW_ERROR_LIMIT * outliers.compute_error_scale(differences[0], trainable, 1.0)
    errors = [losses.compute_huber_error(difference, limit) for difference in differences]
    total: Any = sum(compute_weighted_mean(error, weights) for error in errors)
    return total, {
        "critic_loss": compute_trainable_mean(batch, errors[0]),
        "value": compute_trainable_mean(batch, values[0]) / state.config.reward_scale,
        "priority": compute_priority(state, jnp.sqrt(jnp.stack(errors).min(0)), trainable),
    }


def compute_weighted_mean(error: jax.Array, weights: jax.Array | None) -> jax.Array:
    """The mean of `error` [time, items, *team], with each item multiplied by its weight."""
    scale = 1 if weights is None else trees.broadcast_mask(weights[None], error[:1])
    return (scale * error).mean()


def compute_trainable_mean(batch: Batch, x: jax.Array) -> jax.Array:
    return trees.zero_where(~batch.trainable, x).sum() / jnp.maximum(batch.trainable.sum(), 1)


def compute_priority(state: Learner, error: jax.Array, valid: jax.Array) -> jax.Array:
    """Returns 0.8 max_t |δ| + 0.2 mean_t |δ| for each item, averaged over its agents."""
    error, valid = (x.reshape(*x.shape[:2], -1) for x in (error, valid))
    mixed = 0.8 * error.max(0) + 0.2 * error.sum(0) / jnp.maximum(valid.sum(0), 1)
    mean = mixed.sum(-1) / jnp.maximum(valid.any(0).sum(-1), 1)
    return jnp.clip(mean, _MIN_PRIORITY, state.config.max_priority)
