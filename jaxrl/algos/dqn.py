"""Deep Q-networks (Mnih et al. 2015, doi:10.1038/nature14236).

Its settings add double Q-learning (van Hasselt, Guez and Silver 2016, arXiv:1509.06461), a dueling
head, n-step returns and prioritised replay. In a team, each agent learns from its own reward
(independent Q-learning), and messages are trained by the gradient of the receiver's loss.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import actor_critics, off_policy, q_learning, temporal_difference
from jaxrl.algos.algorithm import Algorithm
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import apply_gradients
from jaxrl.algos.learner import Learner, Metrics, initial_carry
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.algos.temporal_difference import init_replay
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import Carry, Params
from jaxrl.networks.comm import Channel
from jaxrl.networks.q_network import QNetworks
from jaxrl.ops import collectives
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.epsilon_greedy import EpsilonGreedy
from jaxrl.ops.replay import ReplayBuffer
from jaxrl.settings.q_learning import DQNConfig as Config

__all__ = [
    "ALGORITHM", "Config", "State", "act", "init", "init_replay", "initial_carry", "learn", "loss",
    "predict", "update",
]  # fmt: skip


class State(Learner):
    """`params` and `targets` hold the online and the target Q-network, under "actor"."""

    targets: Params
    gradient_step_count: jax.Array


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. Its schedules end after `total_updates` rollouts.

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
        targets=jax.tree.map(jnp.copy, params),
        optimizer_state=q_learning.make_optimizer(custom_components, config, config.lr).init(
            params
        ),
        components=custom_components,
        gradient_step_count=jnp.zeros((), jnp.int32),
    )


def act(
    state: State,
    carry: Carry,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[Carry, Choice]:
    """Returns the next carry and an epsilon-greedy action, for `rollout.collect`.

    Arrays are [envs, *team, ...]. Actions are uniform until the first gradient step.
    """
    return q_learning.sample_action(state, carry, obs, masks, key, _get_epsilon(state))


def learn(
    state: State, replay: ReplayBuffer, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, ReplayBuffer, Metrics]:
    """Stores a rollout [time, envs, *team, ...], then calls `update` `gradient_steps` times.

    The metrics of `update` are the means over those calls, and NaN during the warm-up.
    """
    epsilon, prioritization = _get_epsilon(state), temporal_difference.get_prioritization(state)
    state, replay, metrics = off_policy.learn(
        update, state, replay, batch, key, axis_name, prioritization
    )
    return state, replay, metrics | {"epsilon": epsilon}


def update(
    state: State,
    batch: Batch,
    key: jax.Array,
    axis_name: AxisName = None,
    weights: jax.Array | None = None,
) -> tuple[State, Metrics]:
    """Takes one gradient step. Every `target_update_interval` steps, θ' ← tau θ + (1 - tau) θ'.

    Args:
        batch: Off-policy transitions or segments, as [time, items, *team, ...].
        weights: Importance weights [items] of the errors.

    Returns:
        The new state and metrics, which include each item's new `priority` [items].
    """
    config, objective = state.config, state.components.loss or loss
    gradient, metrics = jax.grad(objective, has_aux=True)(state.params, state, batch, key, weights)
    priority = metrics.pop("priority")
    gradient, metrics = collectives.pmean((gradient, metrics), axis_name)
    optimizer = q_learning.make_optimizer(
        state.components, config, state.get_learning_rate(config.lr)
    )
    params, optimizer_state = apply_gradients(
        optimizer, gradient, state.optimizer_state, state.params
    )
    state = state.replace(
        params=params,
        optimizer_state=optimizer_state,
        gradient_step_count=state.gradient_step_count + 1,
    )
    return state.replace(targets=_update_targets(state)), metrics | {"priority": priority}


def loss(
    params: Params, state: State, batch: Batch, key: jax.Array, weights: jax.Array | None = None
) -> tuple[jax.Array, Metrics]:
    """Returns mean (Q(o, a) - y)², with y = r + γ^n Q'(o', a*), and metrics with `priority`.

    a* is the legal action that maximises Q with `double_q`, and otherwise the target network Q'.
    `batch` is [time, items, *team, ...] with raw observations, and `weights` is [items]. The mean
    is over steps and agents, and invalid ones add zero.
    """
    config, batch = state.config, temporal_difference.preprocess_batch(state, batch)
    online, next_online = predict(params, state, batch, key)
    _, next_target = predict(state.targets, state, batch, key)
    if config.double_q:
        next_value = next_target.get_value(next_online.mode())
    else:
        next_value = next_target.get_max_value()
    value = (online.values * batch.action).sum(-1)  # The action is one-hot.
    target = temporal_difference.compute_target(state, batch, next_value)
    if config.max_td_error is not None:
        target = jnp.clip(target, value - config.max_td_error, value + config.max_td_error)
    target = jax.lax.stop_gradient(target)
    return temporal_difference.compute_td_loss(state, batch, [value], target, weights)


def predict(
    params: Params, state: Any, batch: Batch, key: jax.Array
) -> tuple[EpsilonGreedy, EpsilonGreedy]:
    """The Q-values [time, items, *team, choices] of `obs` and `final_obs`, which are normalised."""
    actor, (unroll_key, step_key) = params["actor"], jax.random.split(key)
    output: Any = actor_critics.unroll_actor(state, actor, batch, unroll_key)
    next_output: Any = actor_critics.apply_actor(
        state, actor, output.carry, batch.final_obs, batch.final_masks, step_key
    )[1]
    return output.distribution, next_output.distribution


def _get_epsilon(state: State) -> jax.Array:
    return jnp.where(state.gradient_step_count == 0, 1, q_learning.get_epsilon(state))


def _update_targets(state: State) -> Params:
    def average() -> Any:
        return optax.incremental_update(state.params, state.targets, state.config.tau)

    if (interval := state.config.target_update_interval) == 1:
        return average()
    return jax.lax.cond(state.gradient_step_count % interval == 0, average, lambda: state.targets)


ALGORITHM = Algorithm(
    name="dqn",
    config_type=Config,
    init=init,
    act=act,
    learn=learn,
    init_replay=init_replay,
    counters=("learner.gradient_step_count", *off_policy.REPLAY_COUNTERS),
)
