"""Advantage actor-critic: the synchronous form of Mnih et al. 2016 (arXiv:1602.01783).

A3C and ACKTR minimise the same loss. On full episodes it is REINFORCE with a baseline (Williams
1992), as Singh et al. 2019 (arXiv:1812.09755) train their teams.
"""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import on_policy
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import apply_gradients
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.on_policy import State, act
from jaxrl.algos.rollout import Batch
from jaxrl.envs.spaces import Spec
from jaxrl.networks import Params
from jaxrl.networks.comm import Channel
from jaxrl.ops import collectives, losses, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.statistics import Moments, RunningStatistics, compute_moments
from jaxrl.settings.errors import UserError
from jaxrl.settings.on_policy import A2CConfig as Config
from jaxrl.settings.on_policy import RMSpropConfig

__all__ = [
    "ALGORITHM",
    "Config",
    "State",
    "Terms",
    "act",
    "init",
    "initial_carry",
    "loss",
    "update",
]


class Terms(NamedTuple):
    """The per-step terms of `loss`, each [time, envs, *team]."""

    policy_loss: jax.Array
    value_loss: jax.Array
    entropy: jax.Array
    advantage: jax.Array  # Unnormalised, like `target`.
    target: jax.Array


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """Creates the train state. The schedules end after `total_updates` updates.

    `components` may hold an `actor_torso`, a `critic_torso`, an `optimizer` and a `loss`.
    """

    def init_optimizer(components: Components, params: Params) -> optax.OptState:
        return make_optimizer(components, config, config.lr).init(params)

    return on_policy.init(
        key, spec, config, total_updates, init_optimizer, channel, Components(**components)
    )


def update(
    state: State, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Metrics]:
    """Takes one RMSprop step on an on-policy batch [time, envs, *team, ...].

    Returns the new state and scalar metrics. Gradients are averaged over `axis_name`.
    """
    gradient, terms = compute_gradients(state.params, state, batch)
    lr = state.get_learning_rate(state.config.lr)
    optimizer = make_optimizer(state.components, state.config, lr)
    gradient = collectives.pmean(gradient, axis_name)
    params, optimizer_state = apply_gradients(
        optimizer, gradient, state.optimizer_state, state.params
    )
    state = state.replace(params=params, optimizer_state=optimizer_state)
    return update_statistics(state, batch, terms, axis_name)


def loss(params: Params, state: State, batch: Batch) -> tuple[jax.Array, Terms]:
    """Returns mean(-log π(a|o) A + value_weight (V - G)² - entropy_weight H(π)), and its terms.

    A is the advantage and G the return target, both on the scale of the normalised returns. `batch`
    is [time, envs, *team, ...]. The mean is over all steps, and invalid ones add zero.
    """
    prediction = on_policy.evaluate_actions(state, params, batch)
    advantage, target = on_policy.compute_advantages(state, params, batch, prediction)
    statistics = state.return_statistics
    terms = Terms(
        policy_loss=-prediction.log_prob * advantage / statistics.std,
        value_loss=losses.squared_error(prediction.value, statistics.normalize(target)),
        entropy=prediction.entropy,
        advantage=advantage,
        target=target,
    )
    means = jax.tree.map(jnp.mean, trees.zero_where(~batch.trainable, terms))
    return on_policy.combine_losses(state, means._asdict()), terms


def compute_gradients(params: Params, state: State, batch: Batch) -> tuple[Params, Terms]:
    """Differentiates the custom loss if there is one, and otherwise `loss`."""
    gradient, terms = jax.grad(state.components.loss or loss, has_aux=True)(params, state, batch)
    if not isinstance(terms, Terms):
        raise UserError("loss must return a scalar and the Terms of a2c.loss.")
    return gradient, terms


def make_optimizer(
    components: Components, config: RMSpropConfig, lr: chex.Numeric
) -> optax.GradientTransformation:
    """Returns the custom optimiser, or RMSprop with global-norm gradient clipping."""
    rmsprop = optax.rmsprop(lr, config.rmsprop_decay, config.rmsprop_eps, eps_in_sqrt=False)
    clip = optax.clip_by_global_norm(config.max_grad_norm)
    return components.make_optimizer(lr) or optax.flatten(optax.chain(clip, rmsprop))


def update_statistics(
    state: State, batch: Batch, terms: Terms, axis_name: AxisName
) -> tuple[State, Metrics]:
    """Updates the observation and return normalisers, and reduces `terms` to metrics."""
    count, *mean_and_variance = compute_moments(jnp.stack(terms, -1), batch.trainable, axis_name)
    mean, variance = (Terms(*values) for values in mean_and_variance)
    metrics = {
        "policy_loss": mean.policy_loss,
        "value_loss": mean.value_loss,
        "entropy": mean.entropy,
        "explained_variance": 1 - variance.advantage / (variance.target + 1e-8),
        **state.get_lr_metrics(),
        "entropy_weight": state.entropy_weight,
    }
    updated = state.add_returns(Moments(count, mean.target, variance.target))
    params = popart_rescale(state.params, state.return_statistics, updated.return_statistics)
    return updated.replace(params=params).finish_update(batch, axis_name), metrics


def popart_rescale(params: Params, old: RunningStatistics, new: RunningStatistics) -> Params:
    """PopArt (van Hasselt et al. 2016, arXiv:1602.07714): rescales the value head so that its
    unnormalised output is preserved when the return statistics change from `old` to `new`.

    Without it, an overestimated value would inflate the standard deviation, and so itself. The
    scale factor is capped at 1, so that constant returns cannot make the head grow.
    """
    layers, denominator = params["critic"]["params"], jnp.maximum(old.std, new.std)
    head = optax.tree.scale(old.std / denominator, layers["head"])
    head["bias"] += (old.mean - new.mean) / denominator
    return params | {"critic": {"params": layers | {"head": head}}}


ALGORITHM = Algorithm(
    name="a2c", config_type=Config, init=init, act=act, learn=without_replay(update)
)
