"""Soft actor-critic with a learned temperature (Haarnoja et al. 2018, arXiv:1812.05905).

For discrete actions, expectations over the policy replace its samples (Christodoulou 2019,
arXiv:1910.07207).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.algos import actor_critics, off_policy, rollout, temporal_difference
from jaxrl.algos.actor_critics import act
from jaxrl.algos.algorithm import Algorithm
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import make_adam
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Spec
from jaxrl.networks import Params
from jaxrl.networks.comm import Channel
from jaxrl.networks.off_policy import ActorAndCritics
from jaxrl.ops import collectives, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.distributions import MASKED_LOGIT, Categorical, TanhGaussian
from jaxrl.ops.exploration import GumbelSoftmax
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.ops.return_scale import ReturnScale
from jaxrl.settings.soft_actor_critic import MaximumEntropyConfig
from jaxrl.settings.soft_actor_critic import SACConfig as Config

__all__ = [
    "ALGORITHM", "Config", "Replay", "State", "act", "actor_loss", "critic_loss", "init",
    "init_replay", "initial_carry", "learn", "loss", "update",
]  # fmt: skip

ACTOR_PARAMS = "actor", "log_temperature"
# Where the target entropy cannot be reached, the temperature would otherwise overflow or vanish.
_LOG_TEMPERATURE_BOUNDS = -30.0, 10.0


class State(actor_critics.State):
    """`params` holds "actor", "critics" and "log_temperature". `targets` holds "critics"."""

    return_scale: ReturnScale | None

    @property
    def temperature(self) -> jax.Array:
        return jnp.exp(self.params["log_temperature"])

    @property
    def reward_divisor(self) -> jax.Array | float:
        return self.return_scale.divisor if self.return_scale else 1.0


class Replay(NamedTuple):
    buffer: ReplayBuffer
    running_return: jax.Array  # [envs, *team], for `ReturnScale`.


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. The learning rate schedule ends after `total_updates` rollouts.

    `components` may hold an `actor_torso`, a `critic_torso`, an `optimizer` and a `loss`.
    """
    custom_components = Components(**components)
    networks = ActorAndCritics.create(spec, config, channel, *custom_components.torsos)
    return create_state(networks, networks.init(key), config, total_updates, custom_components)


def create_state(
    networks: object,
    params: Params,
    config: MaximumEntropyConfig,
    total_updates: int | jax.Array,
    components: Components,
) -> State:
    """Adds the temperature, the targets and the optimisers to the networks' `params`."""
    params = params | {"log_temperature": jnp.log(jnp.float32(config.initial_temperature))}
    optimizer = make_adam(components, config, config.lr)
    return State.create(
        networks,
        config,
        total_updates,
        params=params,
        targets={"critics": jax.tree.map(jnp.copy, params["critics"])},
        optimizer_state={name: optimizer.init(x) for name, x in params.items()},
        components=components,
        critic_steps=jnp.zeros((), jnp.int32),
        return_scale=ReturnScale.create() if config.normalize_rewards else None,
    )


def init_replay(state: State, envs: rollout.State, axis_name: AxisName = None) -> Replay:
    """Returns this device's shard of an empty replay buffer, for `envs` from `rollout.init`."""
    running_return = jnp.zeros(state.spec.get_leading_shape(envs.obs), jnp.float32)
    return Replay(temporal_difference.init_replay(state, envs, axis_name), running_return)


def learn(
    state: State, replay: Replay, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Replay, Metrics]:
    """Stores a rollout [time, envs, *team, ...], then calls `update` `gradient_steps` times.

    The metrics are the means over those calls, and NaN during the warm-up.
    """
    return learn_with(update, state, replay, batch, key, axis_name)


def learn_with(
    gradient_step: off_policy.Update[State],
    state: State,
    replay: Replay,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName,
) -> tuple[State, Replay, Metrics]:
    """`learn`, with `gradient_step` in place of `update`."""
    buffer, running_return = replay
    if state.return_scale:
        done = batch.done if batch.departed is None else batch.done | batch.departed
        return_scale, running_return = state.return_scale.add(
            running_return, batch.reward, done, batch.valid, state.config.gamma, axis_name
        )
        state = state.replace(return_scale=return_scale)
    prioritization = temporal_difference.get_prioritization(state)
    state, buffer, metrics = off_policy.learn(
        gradient_step, state, buffer, batch, key, axis_name, prioritization
    )
    return state, Replay(buffer, running_return), metrics | {"temperature": state.temperature}


def update(
    state: State,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName = None,
    weights: jax.Array | None = None,
) -> tuple[State, Metrics]:
    """Takes one gradient step of the critics, and one of the actor and the temperature every
    `actor_delay` calls.

    Args:
        batch: Off-policy transitions or segments, as [time, items, *team, ...].
        weights: Importance weights [items] of the critics' errors.

    Returns:
        The new state and metrics, which include each item's new `priority` [items].
    """
    critic_key, actor_key = jax.random.split(key)

    def compute_critic_loss(params: Params) -> tuple[jax.Array, Metrics]:
        return critic_loss(params["critics"], state, batch, critic_key, weights)

    def update_actor(state: State) -> State:
        def compute_actor_loss(params: Params) -> tuple[jax.Array, Metrics]:
            return actor_loss(params, state, batch, actor_key), {}

        gradient, _ = actor_critics.compute_gradient(
            state, ACTOR_PARAMS, compute_actor_loss, batch, key, weights
        )
        return step_actor(state, collectives.pmean(gradient, axis_name))

    state, metrics = actor_critics.step_critics(
        state, compute_critic_loss, axis_name, batch, key, weights
    )
    state = actor_critics.update_target(state, "critics")
    return actor_critics.update_actor_if_due(state, update_actor), metrics


def step_actor(state: State, gradient: Params) -> State:
    """Takes an optimiser step of each of `ACTOR_PARAMS`."""
    config, name = state.config, "log_temperature"
    state = actor_critics.step_optimizer(state, "actor", gradient["actor"], config.lr)
    lr = config.lr if config.temperature_lr is None else config.temperature_lr
    state = actor_critics.step_optimizer(state, name, gradient[name], lr)
    bounded = jnp.clip(state.params[name], *_LOG_TEMPERATURE_BOUNDS)
    return state.replace(params=state.params | {name: bounded})


def loss(
    params: Params, state: State, batch: Batch, key: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, Metrics]:
    """Returns `critic_loss` + `actor_loss`, and the metrics of the former.

    Each term depends only on its own entries of `params`, so one gradient serves both.
    """
    critic_key, actor_key = jax.random.split(key)
    critics, metrics = critic_loss(params["critics"], state, batch, critic_key, weights)
    return critics + actor_loss(params, state, batch, actor_key), metrics


def critic_loss(
    critics: list[Params],
    state: State,
    batch: Batch,
    key: jax.Array,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    """Returns the sum over critics of mean (Q(o, a) - y)², and metrics.

    y = r + γ (min Q'(o', a') - α log π(a' | o')), with a' from the current policy. `batch` is
    [time, items, *team, ...] and `weights` is [items].
    """
    batch, keys = preprocess_batch(state, batch), jax.random.split(key, 3)
    distribution = actor_critics.compute_next_distribution(
        state, state.params["actor"], batch, keys[0], keys[1]
    )
    action, entropy = sample_with_entropy(distribution, keys[2])
    compute_value = functools.partial(actor_critics.compute_min_target_value, state, batch, action)
    next_value = _compute_expectation(compute_value, distribution, action)
    target = temporal_difference.compute_target(
        state, batch, next_value + state.temperature * entropy
    )
    values = actor_critics.compute_stored_values(state, critics, batch)
    total, metrics = temporal_difference.compute_td_loss(state, batch, values, target, weights)
    return total, metrics | {
        "value": metrics["value"] * state.reward_divisor,
        "entropy": temporal_difference.compute_trainable_mean(batch, entropy),
    }


def actor_loss(params: Params, state: State, batch: Batch, key: jax.Array) -> jax.Array:
    """Returns `compute_policy_loss` for an action from `params["actor"]`, with min Q as its value.

    In a team, the other agents' actions are those in `batch` [time, items, *team, ...].
    """
    batch, (actor_key, action_key) = preprocess_batch(state, batch), jax.random.split(key)
    distribution = actor_critics.unroll_actor(state, params["actor"], batch, actor_key).distribution
    action, entropy = sample_with_entropy(distribution, action_key)
    compute_value = functools.partial(
        actor_critics.compute_min_value, state, state.params["critics"], batch
    )
    value = _compute_expectation(compute_value, distribution, action)
    target_entropy = compute_target_entropy(state.config, distribution)
    return compute_policy_loss(params, state, batch, value, entropy, target_entropy)


def compute_policy_loss(
    params: Params,
    state: State,
    batch: Batch,
    value: jax.Array,
    entropy: jax.Array,
    target_entropy: jax.Array,
) -> jax.Array:
    """Returns mean(-value - α entropy), plus the temperature's loss log α mean(entropy - target).

    The first term trains only the actor, and the second only `params["log_temperature"]`.
    """
    excess_entropy = jax.lax.stop_gradient(entropy - target_entropy)
    losses = params["log_temperature"] * excess_entropy - value - state.temperature * entropy
    return trees.zero_where(~batch.trainable, losses).mean()


def preprocess_batch(state: State, batch: Batch) -> Batch:
    """Normalises observations and rewards with the current statistics."""
    batch = temporal_difference.preprocess_batch(state, batch)
    return batch._replace(reward=batch.reward / state.reward_divisor)


def sample_with_entropy(distribution: Any, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A differentiable action vector [..., size], and an unbiased estimate [...] of the entropy."""
    if isinstance(distribution, TanhGaussian):
        action, log_prob = distribution.sample_with_log_prob(key)
        return action, -log_prob
    if isinstance(distribution, Categorical):
        return GumbelSoftmax(distribution.logits, 1.0, False).rsample(key), distribution.entropy()
    keys = jax.random.split(key, len(distribution.factors))
    actions, entropies = zip(*map(sample_with_entropy, distribution.factors, keys), strict=True)
    return distribution.concatenate(actions), distribution.concatenate(entropies).sum(-1)


def compute_target_entropy(config: Any, distribution: Any) -> jax.Array:
    """[...]: `target_entropy` for each continuous dimension, plus `target_entropy_fraction` of
    log(number of legal actions) for each discrete one."""
    if isinstance(distribution, TanhGaussian):
        *batch_shape, dimensions = distribution.base.mean.shape
        return jnp.full(batch_shape, config.target_entropy * dimensions)
    if isinstance(distribution, Categorical):
        legal_count = (distribution.logits > MASKED_LOGIT).sum(-1, dtype=jnp.float32)
        return config.target_entropy_fraction * jnp.log(jnp.maximum(legal_count, 1))
    targets = [compute_target_entropy(config, x) for x in distribution.factors]
    return distribution.concatenate(targets).sum(-1)


def _compute_expectation(
    compute_value: Callable[[jax.Array], jax.Array], distribution: object, sample: jax.Array
) -> jax.Array:
    """E[compute_value(a)]: exact for a categorical distribution, and otherwise from `sample`."""
    if not isinstance(distribution, Categorical):
        return compute_value(sample)
    values = jax.vmap(lambda x: compute_value(jnp.broadcast_to(x, sample.shape)), out_axes=-1)(
        jnp.eye(sample.shape[-1], dtype=jnp.float32)
    )
    return (jax.nn.softmax(distribution.logits) * values).sum(-1)


ALGORITHM = Algorithm(
    name="sac",
    config_type=Config,
    init=init,
    act=act,
    learn=learn,
    init_replay=init_replay,
    counters=("learner.critic_steps", "replay.buffer.cursor", "replay.buffer.filled"),
)
