"""The state, action sampling and advantage estimation of all on-policy algorithms."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algos import learner
from jaxrl.algos.components import Components
from jaxrl.algos.learner import Learner, Metrics
from jaxrl.algos.rollout import Batch, Choice
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import ActorCritic, Carry, Params
from jaxrl.networks.comm.chance import Chance, Draws
from jaxrl.networks.comm.channel import Channel
from jaxrl.ops import outliers, returns, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.statistics import Moments, RunningStatistics
from jaxrl.settings import on_policy as settings


class State(Learner):
    return_statistics: RunningStatistics

    @property
    def entropy_weight(self) -> jax.Array:
        initial, minimum = self.config.entropy_weight, self.config.min_entropy_weight
        return (
            initial
            if minimum is None
            else jnp.clip(initial * (1 - self.progress), minimum, initial)
        )

    def add_returns(self, returns: Moments) -> Self:
        if not self.config.normalize_returns:
            return self
        return self.replace(return_statistics=self.return_statistics.add(returns))


class Prediction(NamedTuple):
    """The networks' outputs on a sequence. Arrays are [time, envs, *team, ...]."""

    log_prob: jax.Array
    entropy: jax.Array
    value: jax.Array  # In the critic's units.
    carry: Carry  # After each step, before it is zeroed at an episode's end.


def init(
    key: jax.Array,
    spec: Spec,
    config: settings.OnPolicyConfig,
    total_updates: int | jax.Array,
    init_optimizer: Callable[[Components, Params], Any],
    channel: Channel | None,
    components: Components,
) -> State:
    networks = ActorCritic(spec, config.network, channel, *components.torsos)
    params = networks.init(key)
    return State.create(
        networks,
        config,
        total_updates,
        params=params,
        optimizer_state=init_optimizer(components, params),
        components=components,
        return_statistics=RunningStatistics.create(),
    )


def act(
    state: State,
    carry: Carry,
    obs: Observation,
    masks: Masks,
    key: jax.Array,
    axis_name: AxisName = None,
) -> tuple[Carry, Choice]:
    """The next carry and a sampled action, for `rollout.collect`. Arrays are [envs, *team, ...]."""
    key, chance = state.networks.actor.split_key(key, training=True)
    inputs = state.normalize_obs(obs)
    carry, distribution, _ = state.networks.apply(state.params, carry, inputs, masks, chance)
    action = distribution.sample(key)
    return carry, Choice(action, distribution.log_prob(action) + chance.log_prob, chance.draws)


def predict(
    state: State,
    params: Params,
    carry: Carry,
    obs: Observation,
    action: jax.Array,
    masks: Masks,
    draws: Draws | None,
) -> tuple[Carry, Prediction]:
    """One step for `unroll`. `obs` has been through `normalize_obs`."""
    chance = Chance(draws=draws, training=True)
    carry, distribution, value = state.networks.apply(params, carry, obs, masks, chance)
    log_prob = distribution.log_prob(action) + chance.log_prob
    return carry, Prediction(log_prob, distribution.entropy(), value, carry)


def unroll(state: State, step: Any, carry: Carry, done: jax.Array, *inputs: Any) -> Any:
    return learner.unroll(step, carry, done, *inputs, backprop_steps=state.config.backprop_steps)


def evaluate_actions(state: State, params: Params, batch: Batch) -> Prediction:
    batch.check(state.spec)
    inputs = state.normalize_obs(batch.obs), batch.action, batch.masks, batch.draws
    return unroll(
        state, functools.partial(predict, state, params), batch.carry, batch.done, *inputs
    )


def compute_advantages(
    state: State, params: Params, batch: Batch, prediction: Prediction
) -> tuple[jax.Array, jax.Array]:
    """The advantages A and returns V + A [time, envs, *team], unnormalised and without gradients.

    GAE: A_t = sum_k (gamma lambda)^k (r_t+k + gamma V_t+k+1 - V_t+k), within each episode.
    """
    params, prediction = jax.lax.stop_gradient((params, prediction))

    def apply_critic(carry: Carry, obs: Observation, masks: Masks) -> jax.Array:
        return state.networks.apply(params, carry, state.normalize_obs(obs), masks)[2]

    next_value = compute_next_values(apply_critic, batch, prediction.value, prediction.carry)
    value, next_value = map(state.return_statistics.denormalize, (prediction.value, next_value))
    config = state.config
    if config.returns == "team" and state.spec.team_shape:
        target = _compute_team_returns(
            state, batch._replace(terminated=state.get_terminal_mask(batch)), value, next_value
        )
        advantage = jnp.where(batch.trainable, target - value, 0)
    else:
        advantage = compute_agent_advantages(state, batch, value, next_value, config.gae_lambda)
    # The return statistics are computed from these targets, so this protects them as well.
    limit = outliers.WINSOR_LIMIT if config.normalize_returns else outliers.RAW_ERROR_LIMIT
    scale = outliers.compute_error_scale(advantage, batch.trainable, state.return_statistics.std)
    advantage = jnp.clip(advantage, -limit * scale, limit * scale)
    return advantage, value + advantage


def combine_losses(state: State, means: Metrics) -> jax.Array:
    """policy_loss + value_weight * value_loss - entropy_weight * entropy."""
    return (
        means["policy_loss"]
        + state.config.value_weight * means["value_loss"]
        - state.entropy_weight * means["entropy"]
    )


def compute_agent_advantages(
    state: Learner, batch: Batch, value: jax.Array, next_value: jax.Array, gae_lambda: jax.Array
) -> jax.Array:
    """GAE [time, envs, *team] of each agent's own reward, up to its departure."""
    agent_batch = batch._replace(terminated=state.get_agent_terminal_mask(batch))
    return _compute_gae(state, agent_batch, value, next_value, gae_lambda, gae_lambda)


def _compute_gae(
    state: Learner,
    batch: Batch,
    value: jax.Array,
    next_value: jax.Array,
    gae_lambda: jax.Array,
    step_lambdas: jax.Array,
) -> jax.Array:
    """GAE in which a diverged step is terminal, with its pessimistic return as the reward.

    `gae_lambda` is a scalar, and `step_lambdas` is that or each step's own [time, envs, *team].
    """
    config, reward, terminated = state.config, batch.reward, batch.terminated
    if batch.diverged is not None:
        target = returns.compute_divergence_return(
            reward, batch.valid, value, config.gamma, gae_lambda
        )
        reward, terminated = jnp.where(batch.diverged, target, reward), terminated | batch.diverged
    return returns.gae(
        reward, value, next_value, terminated, batch.truncated,
        config.gamma, step_lambdas, batch.trainable,
    )  # fmt: skip


def _compute_team_returns(
    state: State, batch: Batch, value: jax.Array, next_value: jax.Array
) -> jax.Array:
    """The return of each side's mean reward, up to the episode's end. If it stopped at an agent's
    own termination, that agent could avoid the team's costs by terminating."""
    allies, all_agents = state.spec.allies.astype(np.float32), jnp.ones_like(batch.valid)

    def mean(x: jax.Array, mask: jax.Array) -> jax.Array:
        return trees.zero_where(~mask, x) @ allies / jnp.maximum(mask.astype(x.dtype) @ allies, 1)

    alive, next_alive = (
        all_agents if masks.alive is None else masks.alive
        for masks in (batch.masks, batch.final_masks)
    )
    value, next_value = mean(value, alive), mean(next_value, next_alive)
    # lambda is 1 where no agent is active, because the value estimate there is untrained.
    trace = jnp.where(mean(jnp.ones_like(value), next_alive) > 0, state.config.gae_lambda, 1)

    def any_agent(flags: jax.Array) -> jax.Array:
        return trees.broadcast_mask(flags.any(-1), value)

    team_batch = batch._replace(
        reward=mean(batch.reward, all_agents),
        valid=~any_agent(alive & ~batch.valid),
        diverged=None if batch.diverged is None else any_agent(batch.diverged),
    )
    return value + _compute_gae(
        state, team_batch, value, next_value, state.config.gae_lambda, trace
    )


def compute_next_values(
    apply_critic: Callable[[Carry, Observation, Masks], jax.Array],
    batch: Batch,
    value: jax.Array,
    carry: Carry,
) -> jax.Array:
    """V(final_obs) [time, envs, *team]: the next step's `value`, except after a truncated step.

    `apply_critic` takes raw observations, and `carry` is the hidden state after each step.
    """
    steps = len(batch.truncated)
    needs_critic = jnp.asarray(batch.truncated).reshape(steps, -1).any(1).at[-1].set(True)
    inputs = carry, batch.final_obs, batch.final_masks
    shifted = jnp.roll(value, -1, 0)

    def apply_to_needed_steps() -> jax.Array:
        (times,) = jnp.nonzero(needs_critic, size=steps)

        def update_step(index: jax.Array, values: jax.Array) -> jax.Array:
            step_inputs = jax.tree.map(lambda x: jnp.asarray(x)[times[index]], inputs)
            return values.at[times[index]].set(apply_critic(*step_inputs))

        return jax.lax.fori_loop(0, needs_critic.sum(), update_step, shifted)

    def apply_to_all_steps() -> jax.Array:
        return trees.select(needs_critic, apply_critic(*inputs), shifted)

    # On an accelerator, each iteration of a loop with a traced length waits for the host.
    return jax.lax.platform_dependent(cpu=apply_to_needed_steps, default=apply_to_all_steps)
