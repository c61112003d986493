"""FlashSAC (Kim, Lee et al. 2026, "Fast and Stable Off-Policy Reinforcement Learning").

It is SAC with categorical critics, normalised residual networks and temporally correlated
exploration noise. Its state, temperature, reward scaling and replay buffer are those of `sac`.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import actor_critics, rollout, sac, temporal_difference
from jaxrl.algos.components import Components
from jaxrl.algos.learner import Metrics
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.algos.sac import Replay, State
from jaxrl.envs import Box, Masks, Spec
from jaxrl.envs.spaces import Observation
from jaxrl.networks import Params, residual
from jaxrl.networks.comm import Channel
from jaxrl.ops import collectives, trees, value_distribution
from jaxrl.ops.collectives import AxisName
from jaxrl.settings.errors import UserError
from jaxrl.settings.soft_actor_critic import FlashSACConfig as Config

__all__ = [
    "ALGORITHM", "Config", "State", "act", "actor_loss", "critic_loss", "init", "init_replay",
    "initial_carry", "learn", "loss", "update",
]  # fmt: skip


class HeldNoise(NamedTuple):
    """The carry of `act`. The networks are feed-forward, so the replay buffer does not store it."""

    noise: jax.Array  # [envs, *team, actions]
    remaining_steps: jax.Array  # [envs, *team]


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. `components` may hold an `optimizer` and a `loss`."""
    custom_components = Components(**components)
    unsupported = {
        "discrete or composite actions": not isinstance(spec.action_space, Box),
        "a channel": channel is not None,
        "opposing sides": bool(spec.sides),
        "a custom torso": any(custom_components.torsos),
    }
    if spec.pixels:
        raise UserError(
            "flashsac has no convolutions, so it cannot learn from pixels. Use algo=ppo."
        )
    for feature, is_requested in unsupported.items():
        if is_requested:
            raise UserError(f"flashsac does not support {feature}. Use algo=sac.")
    networks = residual.ResidualActorAndCritics(
        spec,
        residual.ResidualActor(spec.get_actor_spec(config.network.critic_only), config.network),
        residual.CategoricalCritic(spec, config.critic),
        critic_count=2 if config.twin_critics else 1,
    )
    return sac.create_state(networks, networks.init(key), config, total_updates, custom_components)


def initial_carry(state: State, num_envs: int) -> HeldNoise:
    shape = (num_envs, *state.spec.team_shape)
    noise = jnp.zeros((*shape, state.spec.action_space.size), jnp.float32)
    return HeldNoise(noise, jnp.zeros(shape, jnp.int32))


def init_replay(state: State, envs: rollout.State, axis_name: AxisName = None) -> Replay:
    """Returns this device's shard of an empty replay buffer, for `envs` from `rollout.init`."""
    return sac.init_replay(state, envs._replace(carry=()), axis_name)


def act(
    state: State,
    carry: HeldNoise,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[HeldNoise, Choice]:
    """Samples actions [envs, *team, size] with noise that is held for k steps, P(k) ∝ 1 / k².

    Until the first gradient step, actions are uniform, and are held in the same way.
    """
    noise_key, repeat_key = jax.random.split(key)
    repeats = jnp.arange(1, state.config.max_noise_repeat + 1, dtype=jnp.float32)
    resampled = HeldNoise(
        jax.random.normal(noise_key, carry.noise.shape, jnp.float32),
        jax.random.categorical(
            repeat_key, -2 * jnp.log(repeats), shape=carry.remaining_steps.shape
        ),
    )
    held = carry._replace(remaining_steps=carry.remaining_steps - 1)
    carry = trees.select(carry.remaining_steps == 0, trees.cast_like(resampled, carry), held)
    output = state.networks.actor.apply(state.params["actor"], (), state.normalize_obs(obs))
    action = jnp.tanh(output.distribution.base.transform_noise(carry.noise))
    uniform = jax.lax.erf(carry.noise / math.sqrt(2))
    return carry, Choice(jnp.where(state.critic_steps == 0, uniform, action))


def learn(
    state: State, replay: Replay, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Replay, Metrics]:
    """Stores a rollout [time, envs, *team, ...], then calls `update` `gradient_steps` times."""
    return sac.learn_with(update, state, replay, batch._replace(carry=()), key, axis_name)


def update(
    state: State,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName = None,
    weights: jax.Array | None = None,
) -> tuple[State, Metrics]:
    """As `sac.update`. After its step, a network's weights are rescaled and its running statistics
    move. Each device normalises its own minibatch, and the running statistics are averaged."""
    critic_key, actor_key = jax.random.split(key)

    def compute_critic_loss(params: Params) -> tuple[jax.Array, Metrics]:
        return critic_loss(params["critics"], state, batch, critic_key, weights)

    def update_actor(state: State) -> State:
        def compute_actor_loss(params: Params) -> tuple[jax.Array, Metrics]:
            return actor_loss(params, state, batch, actor_key)

        gradient, metrics = actor_critics.compute_gradient(
            state, sac.ACTOR_PARAMS, compute_actor_loss, batch, key, weights
        )
        gradient, statistics = collectives.pmean((gradient, metrics["actor_statistics"]), axis_name)
        state = sac.step_actor(state, gradient)
        actor = residual.normalize_weights(state.params["actor"] | statistics)
        return state.replace(params=state.params | {"actor": actor})

    state, metrics = actor_critics.step_critics(
        state, compute_critic_loss, axis_name, batch, key, weights
    )
    metrics.pop("actor_statistics", None)  # A custom loss returns those too.
    critics = [
        residual.normalize_weights(critic | statistics)
        for critic, statistics in zip(
            state.params["critics"], metrics.pop("critic_statistics"), strict=True
        )
    ]
    state = state.replace(params=state.params | {"critics": critics})
    state = actor_critics.update_target(state, "critics")
    return actor_critics.update_actor_if_due(state, update_actor), metrics


def loss(
    params: Params, state: State, batch: Batch, key: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, dict[str, Any]]:
    """Returns `critic_loss` + `actor_loss`, and the metrics and running statistics of both."""
    critic_key, actor_key = jax.random.split(key)
    critics, metrics = critic_loss(params["critics"], state, batch, critic_key, weights)
    actor, statistics = actor_loss(params, state, batch, actor_key)
    return critics + actor, metrics | statistics


def critic_loss(
    critics: list[Params],
    state: State,
    batch: Batch,
    key: jax.Array,
    weights: jax.Array | None = None,
) -> tuple[jax.Array, dict[str, Any]]:
    """Returns the sum over critics of the cross-entropy with the target distribution, and metrics.

    The target is r + γ (z - α log π(a' | o')), with z distributed as by the target critic that has
    the lowest mean. `batch` is [time, items, *team, ...] and `weights` is [items].
    """
    batch, network = sac.preprocess_batch(state, batch), state.networks.critic
    if batch.step_count is None:  # The atoms of different steps must not be summed.
        batch = batch._replace(step_count=jnp.ones(batch.reward.shape, jnp.int32))
    atoms, trainable = network.atoms, batch.trainable
    output = state.networks.actor.apply(state.params["actor"], (), batch.final_obs)
    next_action, entropy = sac.sample_with_entropy(output.distribution, key)
    inputs = _stack((batch.obs, batch.action), (batch.final_obs, next_action))

    next_logits = jnp.stack(
        [_apply_with_batch_statistics(network, x, *inputs)[0][1] for x in state.targets["critics"]]
    )
    lowest = value_distribution.compute_mean(next_logits, atoms).argmin(0, keepdims=True)
    probabilities = jax.nn.softmax(jnp.take_along_axis(next_logits, lowest[..., None], 0)[0])
    shifted_atoms = jax.vmap(
        lambda z: temporal_difference.compute_target(state, batch, z + state.temperature * entropy),
        out_axes=-1,
    )(atoms)
    target = value_distribution.project(shifted_atoms, probabilities, atoms)

    outputs = [_apply_with_batch_statistics(network, x, *inputs) for x in critics]
    logits = [stacked[0] for stacked, _ in outputs]
    errors = trees.zero_where(~trainable, [optax.softmax_cross_entropy(x, target) for x in logits])
    value = value_distribution.compute_mean(logits[0], atoms)
    td_error = trees.zero_where(~trainable, value - (probabilities * shifted_atoms).sum(-1))
    total: Any = sum(temporal_difference.compute_weighted_mean(x, weights) for x in errors)
    value_unit = state.reward_divisor / state.config.reward_scale
    return total, {
        "critic_loss": temporal_difference.compute_trainable_mean(batch, errors[0]),
        "value": temporal_difference.compute_trainable_mean(batch, value) * value_unit,
        "entropy": temporal_difference.compute_trainable_mean(batch, entropy),
        "priority": temporal_difference.compute_priority(state, jnp.abs(td_error), trainable),
        "critic_statistics": [statistics for _, statistics in outputs],
    }


def actor_loss(
    params: Params, state: State, batch: Batch, key: jax.Array
) -> tuple[jax.Array, dict[str, Any]]:
    """Returns SAC's loss of the actor and the temperature, and the actor's running statistics.

    An action's value is the lowest mean of the critics, which use their running statistics.
    """
    batch, critic = sac.preprocess_batch(state, batch), state.networks.critic
    output, statistics = _apply_with_batch_statistics(
        state.networks.actor, params["actor"], (), _stack(batch.obs, batch.final_obs)
    )
    distribution = jax.tree.map(lambda x: x[0], output.distribution)
    action, entropy = sac.sample_with_entropy(distribution, key)
    logits = jnp.stack([critic.apply(x, batch.obs, action) for x in state.params["critics"]])
    value = value_distribution.compute_mean(logits, critic.atoms).min(0)
    target_entropy = sac.compute_target_entropy(state.config, distribution)
    total = sac.compute_policy_loss(params, state, batch, value, entropy, target_entropy)
    return total, {"actor_statistics": statistics}


def _stack[Tree](current: Tree, following: Tree) -> Tree:
    """Joins a transition's two steps in one batch, so that they get equal batch statistics
    (Bhatt et al. 2024, arXiv:1902.05605)."""
    return jax.tree.map(lambda *steps: jnp.stack(steps), current, following)


def _apply_with_batch_statistics(network: nn.Module, variables: Params, *inputs: object) -> Any:
    """Returns the output, and the updated running statistics as {"batch_stats": ...}."""
    return network.apply(variables, *inputs, mutable=["batch_stats"])


ALGORITHM = dataclasses.replace(
    sac.ALGORITHM,
    name="flashsac",
    config_type=Config,
    init=init,
    act=act,
    learn=learn,
    initial_carry=initial_carry,
    init_replay=init_replay,
)
