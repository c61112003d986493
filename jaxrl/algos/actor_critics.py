"""What MADDPG and SAC share: applying, unrolling and optimising an actor and its Q-networks.

`state.networks` is an `ActorAndCritics`, and batches are from `preprocess_batch`. A carry is the
pair of the actor's hidden state and a list with each critic's.
"""

from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos.gradients import apply_gradients, make_adam
from jaxrl.algos.learner import Learner, Metrics, unroll
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.envs import Discrete, Masks
from jaxrl.envs.spaces import Observation
from jaxrl.networks import Carry, Params
from jaxrl.networks.modules import ActorOutput
from jaxrl.ops import collectives
from jaxrl.ops.collectives import AxisName


class State(Learner):
    """`params` and `optimizer_state` hold "actor" and "critics". `targets` holds either or both."""

    targets: Params
    critic_steps: jax.Array


def act(
    state: State,
    carry: Carry,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[Carry, Choice]:
    """Returns the next carry and an exploratory action, for `rollout.collect`.

    Arrays are [envs, *team, ...]. Continuous actions are uniform until the first gradient step.
    """
    obs, space = state.normalize_obs(obs), state.spec.action_space
    key, output = apply_actor(state, state.params["actor"], carry[0], obs, masks, key)
    action = output.distribution.sample(key)
    if not isinstance(space, Discrete):  # An untrained actor's discrete actions are uniform.
        action = jnp.where(state.critic_steps == 0, space.sample_uniform(key, action.shape), action)
    vector = space.as_vector(action)
    critic_carries = [  # A stored segment needs the critics' initial hidden states.
        state.networks.critic.apply(params, hidden_state, obs, vector, vector, masks.alive)[0]
        for params, hidden_state in zip(state.params["critics"], carry[1], strict=True)
    ]
    is_blended = isinstance(space, Discrete) and space.blends
    return (output.carry, critic_carries), Choice(vector if is_blended else action)


def apply_actor(
    state: State, actor: Params, carry: Carry, obs: Observation, masks: Masks, key: jax.Array
) -> tuple[jax.Array, ActorOutput]:
    """Returns an unused key, and the actor's output for one step."""
    key, chance = state.networks.actor.split_key(key, training=True)
    return key, state.networks.actor.apply(actor, carry, obs, masks, chance.relaxed())


def unroll_actor(state: State, actor: Params, batch: Batch, key: jax.Array) -> ActorOutput:
    """Returns the actor's output at each step, as [time, items, *team, ...]."""

    def step(carry: Carry, obs: Observation, masks: Masks, time: jax.Array) -> tuple[Carry, Any]:
        _, output = apply_actor(state, actor, carry, obs, masks, keys[time.min()])
        return output.carry, output._replace(records={})

    # A feed-forward actor processes all steps at once, with the first key.
    keys = jax.random.split(key, len(batch.done))
    return unroll(step, batch.carry[0], batch.done, batch.obs, batch.masks, jnp.arange(len(keys)))


def compute_next_distribution(
    state: State, actor: Params, batch: Batch, unroll_key: jax.Array, step_key: jax.Array
) -> Any:
    """The actor's output for `final_obs`. An RNN is unrolled on the stored trajectory, and then
    applied once from each hidden state, so nothing crosses the end of an episode."""
    hidden_state = unroll_actor(state, actor, batch, unroll_key).carry
    _, output = apply_actor(
        state, actor, hidden_state, batch.final_obs, batch.final_masks, step_key
    )
    return output.distribution


def unroll_critic(
    state: State, critic: Params, carry: Carry, batch: Batch
) -> tuple[jax.Array, Carry, Carry]:
    """Returns Q of each stored action, and the critic's hidden state before and after it."""

    def step(
        carry: Carry, obs: Observation, action: jax.Array, alive: jax.Array | None
    ) -> tuple[Carry, Any]:
        next_carry, value = state.networks.critic.apply(critic, carry, obs, action, action, alive)
        return next_carry, (value, carry, next_carry)

    return unroll(step, carry, batch.done, batch.obs, batch.action, batch.masks.alive)


def compute_stored_values(state: State, critics: list[Params], batch: Batch) -> list[jax.Array]:
    """Each critic's Q(o, a) for the stored actions."""
    return [
        unroll_critic(state, critic, carry, batch)[0]
        for critic, carry in zip(critics, batch.carry[1], strict=True)
    ]


def compute_min_value(
    state: State, critics: list[Params], batch: Batch, ego_action: jax.Array
) -> jax.Array:
    """min over `critics` of Q_i(o, a_i, a_-i), with a_i from `ego_action` and a_-i stored."""
    values = []
    for critic, carry in zip(critics, batch.carry[1], strict=False):
        hidden_state = unroll_critic(state, critic, carry, batch)[1]
        inputs = batch.obs, batch.action, ego_action, batch.masks.alive
        values.append(state.networks.critic.apply(critic, hidden_state, *inputs)[1])
    return jnp.stack(values).min(0)


def compute_min_target_value(
    state: State, batch: Batch, action: jax.Array, ego_action: jax.Array
) -> jax.Array:
    """min over the target critics of Q'_i(o', a_i, a_-i), with a_i from `ego_action` and a_-i from
    `action`."""
    values = []
    for critic, carry in zip(state.targets["critics"], batch.carry[1], strict=True):
        *_, hidden_state = unroll_critic(state, critic, carry, batch)
        inputs = batch.final_obs, action, ego_action, batch.final_masks.alive
        values.append(state.networks.critic.apply(critic, hidden_state, *inputs)[1])
    return jnp.stack(values).min(0)


def step_optimizer[S: State](
    state: S, name: str, gradient: optax.Updates, initial_lr: chex.Numeric
) -> S:
    """Takes an optimiser step of `state.params[name]`."""
    optimizer = make_adam(state.components, state.config, state.get_learning_rate(initial_lr))
    params, optimizer_state = apply_gradients(
        optimizer, gradient, state.optimizer_state[name], state.params[name]
    )
    return state.replace(
        params=state.params | {name: params},
        optimizer_state=state.optimizer_state | {name: optimizer_state},
    )


def update_target[S: State](state: S, name: str) -> S:
    """Polyak averaging of the target network `name`: θ' ← tau θ + (1 - tau) θ'."""
    target = optax.incremental_update(state.params[name], state.targets[name], state.config.tau)
    return state.replace(targets=state.targets | {name: target})


def step_critics[S: State](
    state: S,
    builtin_loss: Callable[[Params], tuple[jax.Array, Metrics]],
    axis_name: AxisName,
    *custom_loss_arguments: object,
) -> tuple[S, Metrics]:
    """Takes a gradient step of the critics, but not of their targets. See `compute_gradient`."""
    gradient, metrics = compute_gradient(state, ("critics",), builtin_loss, *custom_loss_arguments)
    priority = metrics.pop("priority")
    gradient, metrics = collectives.pmean((gradient, metrics), axis_name)
    lr = state.config.lr if state.config.critic_lr is None else state.config.critic_lr
    state = step_optimizer(state, "critics", gradient["critics"], lr)
    return state.replace(critic_steps=state.critic_steps + 1), metrics | {"priority": priority}


def update_actor_if_due[S: State](state: S, update_actor: Callable[[S], S]) -> S:
    """Applies `update_actor` after every `actor_delay` critic steps."""
    if state.config.actor_delay == 1:
        return update_actor(state)
    is_due = state.critic_steps % state.config.actor_delay == 0
    return jax.lax.cond(is_due, lambda: update_actor(state), lambda: state)


def compute_gradient(
    state: State,
    names: tuple[str, ...],
    builtin_loss: Callable[[Params], tuple[jax.Array, Metrics]],
    *custom_loss_arguments: object,
) -> tuple[Params, Metrics]:
    """Differentiates `builtin_loss(params)`, or else the user's loss, by the entries `names`.

    XLA removes the terms of the user's loss that do not depend on those entries.
    """

    def compute_loss(selected: Params) -> tuple[jax.Array, Metrics]:
        if state.components.loss:
            return state.components.loss(state.params | selected, state, *custom_loss_arguments)
        return builtin_loss(state.params | selected)

    return jax.grad(compute_loss, has_aux=True)({name: state.params[name] for name in names})
