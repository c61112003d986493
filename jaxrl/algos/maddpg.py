"""Deterministic policy gradients from a replay buffer, single-agent or multi-agent.

Its settings make it DDPG (Lillicrap et al. 2016, arXiv:1509.02971), TD3 (Fujimoto, van Hoof and
Meger 2018, arXiv:1802.09477), MADDPG (Lowe et al. 2017, arXiv:1706.02275), or the recurrent
multi-agent TD3 of SARNet (Rangwala and Williams, NeurIPS 2020).
"""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.algos import actor_critics, off_policy, temporal_difference
from jaxrl.algos.actor_critics import State, act
from jaxrl.algos.algorithm import Algorithm
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import make_adam
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.rollout import Batch
from jaxrl.algos.temporal_difference import init_replay
from jaxrl.envs import Spec
from jaxrl.networks import Params
from jaxrl.networks.comm import Channel
from jaxrl.networks.off_policy import ActorAndCritics
from jaxrl.ops import collectives, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.settings.off_policy import OffPolicyConfig as Config

__all__ = [
    "ALGORITHM", "Config", "State", "act", "actor_loss", "critic_loss", "init", "init_replay",
    "initial_carry", "learn", "loss", "update",
]  # fmt: skip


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
    params, optimizer = networks.init(key), make_adam(custom_components, config, config.lr)
    return State.create(
        networks,
        config,
        total_updates,
        params=params,
        targets=jax.tree.map(jnp.copy, params),
        optimizer_state={name: optimizer.init(x) for name, x in params.items()},
        components=custom_components,
        critic_steps=jnp.zeros((), jnp.int32),
    )


def learn(
    state: State, replay: ReplayBuffer, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, ReplayBuffer, Metrics]:
    """Stores a rollout [time, envs, *team, ...], then calls `update` `gradient_steps` times.

    The metrics are the means over those calls, and NaN during the warm-up.
    """
    prioritization = temporal_difference.get_prioritization(state)
    return off_policy.learn(update, state, replay, batch, key, axis_name, prioritization)


def update(
    state: State,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName = None,
    weights: jax.Array | None = None,
) -> tuple[State, Metrics]:
    """Takes one gradient step of the critics, and one of the actor every `actor_delay` calls.

    Each target network follows by Polyak averaging: θ' ← tau θ + (1 - tau) θ'.

    Args:
        batch: Off-policy transitions or segments, as [time, items, *team, ...].
        weights: Importance weights [items] of the critics' errors.

    Returns:
        The new state and metrics, which include each item's new `priority` [items].
    """
    config, (critic_key, actor_key) = state.config, jax.random.split(key)

    def compute_critic_loss(params: Params) -> tuple[jax.Array, Metrics]:
        return critic_loss(params["critics"], state, batch, critic_key, weights)

    def update_actor(state: State) -> State:
        def compute_actor_loss(params: Params) -> tuple[jax.Array, Metrics]:
            return actor_loss(params["actor"], state, batch, actor_key), {}

        gradient, _ = actor_critics.compute_gradient(
            state, ("actor",), compute_actor_loss, batch, key, weights
        )
        gradient = collectives.pmean(gradient["actor"], axis_name)
        state = actor_critics.step_optimizer(state, "actor", gradient, config.lr)
        return actor_critics.update_target(state, "actor")

    state, metrics = actor_critics.step_critics(
        state, compute_critic_loss, axis_name, batch, key, weights
    )
    state = actor_critics.update_target(state, "critics")
    return actor_critics.update_actor_if_due(state, update_actor), metrics


def loss(
    params: Params, state: State, batch: Batch, key: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, Metrics]:
    """Returns `critic_loss` + `actor_loss`, and the metrics of the former.

    Each term depends only on its own network in `params`, so one gradient serves both.
    """
    critic_key, actor_key = jax.random.split(key)
    critics, metrics = critic_loss(params["critics"], state, batch, critic_key, weights)
    return critics + actor_loss(params["actor"], state, batch, actor_key), metrics


def critic_loss(
    critics: list[Params],
    state: State,
    batch: Batch,
    key: jax.Array,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    """Returns the sum over critics of mean (Q(o, a) - y)², with y = r + γ min Q'(o', π'(o')).

    `batch` is [time, items, *team, ...] and `weights` is [items]. The mean is over steps and
    agents, and invalid ones add zero. For outliers the error grows linearly (Huber).
    """
    batch = temporal_difference.preprocess_batch(state, batch)
    target = temporal_difference.compute_target(
        state, batch, _compute_next_value(state, batch, key)
    )
    values = actor_critics.compute_stored_values(state, critics, batch)
    total, metrics = temporal_difference.compute_td_loss(state, batch, values, target, weights)
    penalty = sum(jnp.square(x).mean() for x in trees.zero_where(~batch.trainable, values))
    return total + state.config.value_penalty * penalty, metrics


def actor_loss(actor: Params, state: State, batch: Batch, key: jax.Array) -> jax.Array:
    """Returns -mean Q_i(o, a_i, a_-i) plus the action penalty, with a_i from `actor` and a_-i from
    `batch` [time, items, *team, ...].

    The gradient reaches other agents only through their messages.
    """
    batch = temporal_difference.preprocess_batch(state, batch)
    actor_key, action_key = jax.random.split(key)
    distribution: Any = actor_critics.unroll_actor(state, actor, batch, actor_key).distribution
    value = actor_critics.compute_min_value(
        state, state.params["critics"][:1], batch, distribution.rsample(action_key)
    )
    return trees.zero_where(
        ~batch.trainable, state.config.action_penalty * distribution.preactivation_penalty - value
    ).mean()


def _compute_next_value(state: State, batch: Batch, key: jax.Array) -> jax.Array:
    """min Q'(o', π'(o') + noise), with the target networks."""
    config, keys = state.config, jax.random.split(key, 3)
    distribution = actor_critics.compute_next_distribution(
        state, state.targets["actor"], batch, keys[0], keys[1]
    )
    action = distribution.sample_target_action(
        keys[2], config.target_noise, config.target_noise_clip
    )
    return actor_critics.compute_min_target_value(state, batch, action, action)


ALGORITHM = Algorithm(
    name="maddpg",
    config_type=Config,
    init=init,
    act=act,
    learn=learn,
    init_replay=init_replay,
    counters=("learner.critic_steps", *off_policy.REPLAY_COUNTERS),
)
