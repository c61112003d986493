"""Parallelised Q-network (Gallici et al. 2025, arXiv:2407.04811).

Q-learning on fresh rollouts, with neither a replay buffer nor a target network: layer
normalisation keeps it stable. The same code trains one agent or a team of independent learners,
feed-forward or recurrent.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from jaxrl.algos import minibatches, on_policy, q_learning
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.components import Components
from jaxrl.algos.learner import Learner, Metrics, initial_carry, unroll
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import Carry, Params
from jaxrl.networks.comm.chance import Chance, Draws
from jaxrl.networks.comm.channel import Channel
from jaxrl.networks.q_network import QNetworks
from jaxrl.ops import collectives, losses, outliers
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.epsilon_greedy import EpsilonGreedy
from jaxrl.settings.q_learning import PQNConfig as Config

__all__ = [
    "ALGORITHM", "Config", "Samples", "State", "act", "init", "initial_carry", "loss", "predict",
    "prepare", "update",
]  # fmt: skip


class State(Learner):
    """`params` holds the Q-network, under "actor"."""


class Samples(NamedTuple):
    """What `loss` reads: sequences, as [time, sequences, *team, ...]."""

    obs: Observation  # Normalised.
    action: jax.Array
    target: jax.Array  # The lambda-return of the scaled rewards.
    weight: jax.Array  # 0 for an invalid step; its mean over the whole batch is 1.
    done: jax.Array
    carry: Carry = ()  # The Q-network's, as [1, sequences, *team, ...], before the first step.
    masks: Masks = Masks()
    draws: Draws | None = None


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. Its schedules end after `total_updates` updates.

    `components` may hold an `actor_torso`, an `optimizer` and a `loss`.
    """
    custom_components = Components(**components)
    networks = QNetworks.create(spec, config, channel, *custom_components.torsos)
    params = networks.init(key)
    return State.create(
        networks,
        config,
        total_updates,
        params=params,
        optimizer_state=q_learning.make_optimizer(custom_components, config, config.lr).init(
            params
        ),
        components=custom_components,
    )


def act(
    state: State,
    carry: Carry,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[Carry, Choice]:
    """Returns the next carry and an epsilon-greedy action. Arrays are [envs, *team, ...]."""
    return q_learning.sample_action(state, carry, obs, masks, key, q_learning.get_epsilon(state))


def update(
    state: State, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Metrics]:
    """Takes `epochs` x `minibatches` gradient steps on one batch [time, envs, *team, ...].

    With `axis_name`, each device brings its own batch, and gradients and statistics are pooled.
    """
    config, key = state.config, collectives.fold_in_axis_index(key, axis_name)
    samples, objective = prepare(state, batch, axis_name), state.components.loss or loss
    optimizer = q_learning.make_optimizer(
        state.components, config, state.get_learning_rate(config.lr)
    )
    # As a flat vector, the parameters need one kernel in place of one for each leaf.
    flat_params, unravel = ravel_pytree(state.params)

    def take_step(carry: Any, indices: jax.Array) -> tuple[Any, Metrics]:
        flat_params, optimizer_state = carry
        params, minibatch = unravel(flat_params), minibatches.take_sequences(samples, indices)
        gradient, metrics = jax.grad(objective, has_aux=True)(params, state, minibatch)
        gradient = collectives.pmean(gradient, axis_name)
        step, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        return (flat_params + ravel_pytree(step)[0], optimizer_state), metrics

    indices = minibatches.sample_indices(
        key, samples.done.shape[1], config.epochs, config.minibatches
    )
    (flat_params, optimizer_state), history = jax.lax.scan(
        take_step, (flat_params, state.optimizer_state), indices
    )
    metrics = collectives.pmean(jax.tree.map(jnp.mean, history), axis_name)
    metrics |= {"epsilon": q_learning.get_epsilon(state)} | state.get_lr_metrics()
    state = state.replace(params=unravel(flat_params), optimizer_state=optimizer_state)
    # The normaliser is updated last, so that the loss sees what the policy acted on.
    return state.finish_update(batch, axis_name), metrics


def prepare(state: State, batch: Batch, axis_name: AxisName = None) -> Samples:
    """Returns the samples, with Peng's Q(λ) returns (Peng and Williams 1996) as their targets:

        G[t] = reward_scale r[t] + γ (λ G[t + 1] + (1 - λ) max Q(o[t + 1]))

    This is V + GAE with V = max Q. Exploratory actions do not cut the trace.
    """
    batch.check(state.spec)
    config, trainable = state.config, batch.trainable
    trainable_fraction = collectives.pmean(trainable.mean(dtype=jnp.float32), axis_name)
    samples = Samples(
        obs=state.normalize_obs(batch.obs),
        action=batch.action,
        target=batch.reward,
        weight=jnp.where(trainable, 1 / trainable_fraction, 0),
        done=batch.done,
        carry=jax.tree.map(lambda x: x[None], batch.carry[0]),
        masks=batch.masks,
        draws=batch.draws,
    )

    def compute_max_value(carry: Carry, obs: Observation, masks: Masks) -> jax.Array:
        inputs = carry, state.normalize_obs(obs), masks
        output = state.networks.actor.apply(state.params["actor"], *inputs)
        return output.distribution.get_max_value()

    q_values, carries = predict(state.params, state, samples)
    # With the rollout's values, XLA eliminates that forward pass of a feed-forward network.
    value = q_values.get_max_value() if batch.value is None else jnp.asarray(batch.value)
    next_value = on_policy.compute_next_values(compute_max_value, batch, value, carries)
    scaled_batch = batch._replace(reward=config.reward_scale * batch.reward)
    advantage = on_policy.compute_agent_advantages(
        state, scaled_batch, value, next_value, config.q_lambda
    )
    limit = outliers.RAW_ERROR_LIMIT * outliers.compute_error_scale(advantage, trainable, 1.0)
    samples = samples._replace(target=value + jnp.clip(advantage, -limit, limit))
    return samples if jax.tree.leaves(batch.carry) else minibatches.split_into_steps(samples)


def loss(params: Params, state: State, samples: Samples) -> tuple[jax.Array, Metrics]:
    """Returns mean (Q(o, a) - G)² / 2 and metrics, on some of the sequences that `prepare` gave."""
    value = predict(params, state, samples)[0].get_value(samples.action)
    error = jnp.mean(samples.weight * losses.squared_error(value, samples.target))
    mean_value = jnp.mean(samples.weight * value) / state.config.reward_scale
    return error / 2, {"critic_loss": error, "value": mean_value}


def predict(params: Params, state: State, samples: Samples) -> tuple[EpsilonGreedy, Carry]:
    """The Q-values [time, sequences, *team, choices], and the carry after each step."""

    def step(carry: Carry, obs: Observation, masks: Masks, draws: Draws | None) -> Any:
        chance = Chance(draws=draws, training=True).relaxed()
        output = state.networks.actor.apply(params["actor"], carry, obs, masks, chance)
        return output.carry, (output.distribution, output.carry)

    carry = jax.tree.map(lambda x: x[0], samples.carry)
    return unroll(step, carry, samples.done, samples.obs, samples.masks, samples.draws)


ALGORITHM = Algorithm(
    name="pqn", config_type=Config, init=init, act=act, learn=without_replay(update)
)
