"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347).

The same code trains one agent or a team, feed-forward or recurrent. With a Beta policy and an
optimiser each for actor and critic it is DPPO, after Heess et al. 2017 (arXiv:1707.02286).
With a central critic it is MAPPO (Yu et al. 2022, arXiv:2103.01955).
"""

import functools
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from jaxrl.algos import minibatches, on_policy, symmetry
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.components import Components
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.on_policy import State, act
from jaxrl.algos.rollout import Batch
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.networks import Carry, Params
from jaxrl.networks.comm import Channel
from jaxrl.networks.comm.chance import Draws
from jaxrl.ops import collectives, losses
from jaxrl.ops.adaptive_lr import adapt_learning_rate
from jaxrl.ops.collectives import AxisName
from jaxrl.ops.statistics import Moments, compute_moments
from jaxrl.settings.errors import UserError
from jaxrl.settings.on_policy import PPOConfig as Config

__all__ = [
    "ALGORITHM",
    "Config",
    "Samples",
    "State",
    "act",
    "init",
    "initial_carry",
    "loss",
    "predict",
    "prepare",
    "update",
]


class Samples(NamedTuple):
    """What `loss` reads: sequences, as [time, sequences, *team, ...]."""

    obs: Observation  # Normalised.
    action: jax.Array
    log_prob: jax.Array
    advantage: jax.Array  # Standardised.
    target: jax.Array  # In the critic's units.
    weight: jax.Array  # 0 for an invalid step; its mean over the whole batch is 1.
    done: jax.Array
    carry: tuple[Carry, Carry]  # [1, sequences, *team, ...], before the first step.
    masks: Masks = Masks()
    draws: Draws | None = None
    mirrored_obs: Observation = None  # Normalised; only if a mirror setting is on.


class AdaptiveState(NamedTuple):
    """`State.optimizer_state` with `desired_kl`."""

    inner_state: optax.OptState
    lr: jax.Array


class _Iterate(NamedTuple):
    """What one optimiser's gradient steps change."""

    params: Params  # Of the actor, the critic or both.
    optimizer_state: optax.OptState
    lr: jax.Array


def init(
    key: jax.Array,
    spec: Spec,
    config: Config,
    total_updates: int | jax.Array,
    channel: Channel | None = None,
    **components: Any,
) -> State:
    """A new learner, whose schedules run over `total_updates` updates.

    `components` may hold an `actor_torso`, a `critic_torso`, an `optimizer` and a `loss`.
    """

    def init_optimizer(components: Components, params: Params) -> optax.OptState:
        init_state = _make_optimizer(components, config, config.lr).init
        if config.separate_optimizers:
            optimizer_state = {name: init_state({name: params[name]}) for name in params}
        else:
            optimizer_state = init_state(params)
        if config.desired_kl is None:
            return optimizer_state
        if components.has_fixed_learning_rate:
            raise UserError(
                "algo.desired_kl requires an optimizer that is a function of the learning rate."
            )
        return AdaptiveState(optimizer_state, jnp.asarray(config.lr, jnp.float32))

    return on_policy.init(
        key, spec, config, total_updates, init_optimizer, channel, Components(**components)
    )


def update(
    state: State, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Metrics]:
    """Learns from one batch [time, envs, *team, ...], which `state` must have collected.

    With `axis_name`, each device brings its own batch, and gradients and statistics are pooled.
    """
    config, key = state.config, collectives.fold_in_axis_index(key, axis_name)
    state, samples, explained_variance = prepare(state, batch, axis_name)
    optimize = functools.partial(_optimize, state, samples, key, axis_name)
    optimizer_state, lr = state.optimizer_state, state.get_learning_rate(config.lr)
    if config.desired_kl is not None:
        optimizer_state, lr = optimizer_state

    if config.separate_optimizers:
        critic_lr = lr if config.critic_lr is None else state.get_learning_rate(config.critic_lr)
        critic = _Iterate({"critic": state.params["critic"]}, optimizer_state["critic"], critic_lr)
        critic, critic_metrics = optimize(critic, config.critic_epochs or config.epochs)
        actor = _Iterate({"actor": state.params["actor"]}, optimizer_state["actor"], lr)
        actor, metrics = optimize(actor, config.epochs)
        params, lr = actor.params | critic.params, actor.lr
        optimizer_state = {"actor": actor.optimizer_state, "critic": critic.optimizer_state}
        metrics |= {name: x for name, x in critic_metrics.items() if name == "value_loss"}
    else:
        both = _Iterate(state.params, optimizer_state, lr)
        (params, optimizer_state, lr), metrics = optimize(both, config.epochs)

    metrics = collectives.pmean(metrics, axis_name)
    metrics |= {"explained_variance": explained_variance} | state.get_lr_metrics()
    if config.desired_kl is not None:
        optimizer_state, metrics["lr"] = AdaptiveState(optimizer_state, lr), lr
    state = state.replace(params=params, optimizer_state=optimizer_state)
    # The normaliser is updated last, so that the losses see what the policy acted on.
    return state.finish_update(batch, axis_name), metrics


def prepare(
    state: State, batch: Batch, axis_name: AxisName = None
) -> tuple[State, Samples, jax.Array]:
    """The state with its return statistics updated, the samples, and the explained variance."""
    prediction = on_policy.evaluate_actions(state, state.params, batch)
    advantage, target = on_policy.compute_advantages(state, state.params, batch, prediction)
    count, mean, variance = compute_moments(
        jnp.stack([advantage, target], -1), batch.trainable, axis_name
    )
    state = state.add_returns(Moments(count, mean[1], variance[1]))

    size = batch.valid.size * collectives.get_axis_size(axis_name)
    samples = Samples(
        obs=state.normalize_obs(batch.obs),
        action=batch.action,
        log_prob=batch.log_prob,
        advantage=(advantage - mean[0]) / (jnp.sqrt(variance[0]) + 1e-8),
        target=state.return_statistics.normalize(target),
        weight=jnp.where(batch.trainable, size / jnp.maximum(count, 1), 0),
        done=batch.done,
        masks=batch.masks,
        draws=batch.draws,
        carry=jax.tree.map(lambda x: x[None], batch.carry),
    )
    if state.config.uses_mirror:
        if jax.tree.leaves((batch.carry, batch.draws)):
            raise UserError(
                "algo.mirror_augmentation and algo.mirror_weight require feed-forward networks."
            )
        mirrored_obs, _ = symmetry.mirror_batch(state.spec, batch.obs, batch.action)
        samples = samples._replace(mirrored_obs=state.normalize_obs(mirrored_obs))
    if not jax.tree.leaves(batch.carry):  # Feed-forward: each step is a separate sequence.
        samples = minibatches.split_into_steps(samples)
    return state, samples, 1 - variance[0] / (variance[1] + 1e-8)


def loss(params: Params, state: State, samples: Samples) -> tuple[jax.Array, Metrics]:
    """The scalar loss and the means of its terms, on some of the sequences that `prepare` gave.

    L = -min(r A, clip(r, 1 - clip, 1 + clip) A) + value_weight (V - R)^2 - entropy_weight H,
    where r is the probability ratio. With `mirror_augmentation`, the first two terms are averaged
    over each sample and its mirror image. `mirror_weight` adds (mu(M s) - M mu(s))^2.
    """
    config = state.config
    terms = _compute_terms(params, state, samples)
    if config.mirror_augmentation:
        action = symmetry.mirror_actions(state.spec, samples.action)
        mirrored = samples._replace(obs=samples.mirrored_obs, action=action)
        mirrored_terms = _compute_terms(params, state, mirrored)
        for name in ("policy_loss", "value_loss"):
            terms[name] = (terms[name] + mirrored_terms[name]) / 2
    if config.mirror_weight is not None:
        terms["mirror_loss"] = _compute_mirror_error(params, state, samples)
    metrics = {name: jnp.mean(term * samples.weight) for name, term in terms.items()}
    total = on_policy.combine_losses(state, metrics)
    if config.mirror_weight is not None:
        total += config.mirror_weight * metrics["mirror_loss"]
    return total, metrics


def _compute_terms(params: Params, state: State, samples: Samples) -> Metrics:
    """Each term of the loss and each diagnostic, as [time, sequences, *team]."""
    config = state.config
    log_prob, entropy, value, _ = predict(params, state, samples)
    log_ratio = log_prob - samples.log_prob
    ratio = jnp.exp(log_ratio)
    return {
        "policy_loss": losses.clipped_surrogate(ratio, samples.advantage, config.clip),
        "value_loss": losses.squared_error(value, samples.target),
        "entropy": entropy,
        "kl": ratio - 1 - log_ratio,
        "clip_fraction": (jnp.abs(ratio - 1) > config.clip).astype(jnp.float32),
    }


def _compute_mirror_error(params: Params, state: State, samples: Samples) -> jax.Array:
    """[time, sequences, *team]. The gradient flows through the mirrored observation only."""

    def get_greedy_action(obs: Observation) -> jax.Array:
        return state.networks.apply(params, ((), ()), obs, samples.masks)[1].mode()

    target = symmetry.mirror_actions(state.spec, get_greedy_action(samples.obs))
    error = get_greedy_action(samples.mirrored_obs) - jax.lax.stop_gradient(target)
    return jnp.square(error).mean(-1)


def predict(params: Params, state: State, samples: Samples) -> on_policy.Prediction:
    """Each step's `log_prob`, `entropy` and `value` under `params`, as [time, sequences, *team]."""
    return on_policy.unroll(
        state,
        functools.partial(on_policy.predict, state, params),
        jax.tree.map(lambda x: x[0], samples.carry),
        samples.done,
        *(samples.obs, samples.action, samples.masks, samples.draws),
    )


def _optimize(
    state: State,
    samples: Samples,
    key: jax.Array,
    axis_name: AxisName,
    initial: _Iterate,
    epochs: int,
) -> tuple[_Iterate, Metrics]:
    """Takes a gradient step on each minibatch in each epoch, and averages the loss's metrics."""
    config, objective = state.config, state.components.loss or loss
    # As flat vectors, weights and metrics need one kernel each in place of one for each leaf.
    flat_params, unravel = ravel_pytree(initial.params)

    def take_step(carry: Any, indices: jax.Array) -> tuple[Any, Any]:
        flat_params, optimizer_state, lr = carry
        params = unravel(flat_params)
        minibatch = (
            samples if config.minibatches == 1 else minibatches.take_sequences(samples, indices)
        )
        gradient, metrics = jax.grad(
            lambda params: objective(state.params | params, state, minibatch), has_aux=True
        )(params)
        gradient = collectives.pmean(gradient, axis_name)
        if config.desired_kl is not None and "actor" in params:
            if "kl" not in metrics:
                raise UserError("algo.desired_kl requires a loss that reports the metric 'kl'.")
            kl = collectives.pmean(jnp.mean(metrics["kl"]), axis_name)
            lr = adapt_learning_rate(lr, kl, config.desired_kl * state.schedule_factor)
        optimizer = _make_optimizer(state.components, config, lr)
        step, optimizer_state = optimizer.update(gradient, optimizer_state, params)
        row = {tuple(metrics): jnp.array([jnp.mean(x) for x in metrics.values()])}
        return (flat_params + ravel_pytree(step)[0], optimizer_state, lr), row

    indices = minibatches.sample_indices(key, samples.done.shape[1], epochs, config.minibatches)
    carry = flat_params, initial.optimizer_state, initial.lr
    (flat_params, optimizer_state, lr), table = jax.lax.scan(take_step, carry, indices)
    ((names, rows),) = table.items()
    metrics = dict(zip(names, rows.mean(0), strict=True))
    return _Iterate(unravel(flat_params), optimizer_state, lr), metrics


def _make_optimizer(
    components: Components, config: Config, lr: chex.Numeric
) -> optax.GradientTransformation:
    # On one flat vector, a step is a few operations instead of a few for each layer.
    clip = optax.clip_by_global_norm(config.max_grad_norm)
    return components.make_optimizer(lr) or optax.flatten(
        optax.chain(clip, optax.adam(lr, eps=1e-5))
    )


ALGORITHM = Algorithm(
    name="ppo", config_type=Config, init=init, act=act, learn=without_replay(update)
)
