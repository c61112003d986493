"""ACKTR (Wu et al. 2017, arXiv:1708.05144): A2C's loss, with K-FAC's step in a trust region."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import a2c, on_policy
from jaxrl.algos.a2c import loss
from jaxrl.algos.algorithm import Algorithm, without_replay
from jaxrl.algos.components import Components
from jaxrl.algos.gradients import apply_gradients
from jaxrl.algos.learner import Metrics, initial_carry
from jaxrl.algos.on_policy import State, act
from jaxrl.algos.rollout import Batch
from jaxrl.envs.spaces import Spec
from jaxrl.networks import Carry, Params, layer_capture
from jaxrl.networks.comm import Channel
from jaxrl.ops import collectives, kfac, trees
from jaxrl.ops.collectives import AxisName
from jaxrl.settings.errors import UserError
from jaxrl.settings.on_policy import ACKTRConfig as Config

__all__ = [
    "ALGORITHM",
    "Config",
    "Curvature",
    "State",
    "act",
    "fisher_factors",
    "init",
    "initial_carry",
    "loss",
    "update",
]

# The Fisher information of a Gaussian's log standard deviation. It is also used for any other
# parameter outside a layer.
_LOG_STD_FISHER = 2.0


class Curvature(NamedTuple):
    """K-FAC's state, stored as `State.optimizer_state`. Dictionaries are keyed by layer."""

    factors: dict[str, kfac.Factors]  # Exponential moving averages of the Kronecker factors.
    eigendecompositions: dict[str, kfac.Eigendecomposition]  # Of the factors at the last refresh.
    momentum_state: optax.OptState  # The momentum buffer, or a custom optimiser's state.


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

    def init_curvature(components: Components, params: Params) -> Curvature:
        def init_factors(matrix: jax.Array) -> kfac.Factors:
            return kfac.Factors(*(jnp.zeros((n, n), jnp.float32) for n in matrix.shape))

        layers, _ = layer_capture.as_matrices(params)
        optimizer = components.make_optimizer(config.lr)
        return Curvature(
            {name: init_factors(matrix) for name, matrix in layers.items()},
            {
                name: kfac.Eigendecomposition(jnp.zeros_like(x), init_factors(x))
                for name, x in layers.items()
            },
            optimizer.init(params) if optimizer else optax.tree.zeros_like(params),
        )

    return on_policy.init(
        key, spec, config, total_updates, init_curvature, channel, Components(**components)
    )


def update(
    state: State, batch: Batch, key: jax.Array, axis_name: AxisName = None
) -> tuple[State, Metrics]:
    """Takes one natural gradient step on an on-policy batch [time, envs, *team, ...].

    The direction is d = (F + damping I)⁻¹ g, with F approximated by Kronecker factors. It is scaled
    by min(1, √(2 max_kl / (lr² dᵀg))), which keeps the step in the trust region.
    """
    config, curvature = state.config, state.optimizer_state
    gradient, terms = a2c.compute_gradients(state.params, state, batch)
    gradient = collectives.pmean(gradient, axis_name)

    noise = jax.random.normal(collectives.fold_in_axis_index(key, axis_name), batch.valid.shape)
    batch_factors = fisher_factors(state, batch, noise, axis_name)
    if unsupported := sorted(curvature.factors.keys() - batch_factors.keys()):
        raise UserError(f"acktr supports nn.Dense and nn.Conv layers only; got {unsupported[0]}.")
    # The first batch is unrepresentative, since the normalisers have no statistics yet. So the
    # factors start as unweighted means, and are decomposed at updates 1, 2, 4 and so on, up to
    # `refresh_every`.
    count = state.updates
    step_size = jnp.maximum(1 / (count + 1), 1 - config.factor_decay)
    factors = optax.incremental_update(batch_factors, curvature.factors, step_size)
    is_early_refresh = (count < config.refresh_every) & (count & (count - 1) == 0)  # Powers of 2.
    eigendecompositions = jax.lax.cond(
        is_early_refresh | (count % config.refresh_every == 0),
        lambda: {name: kfac.decompose(layer) for name, layer in factors.items()},
        lambda: curvature.eigendecompositions,
    )

    layers, other_gradients = layer_capture.as_matrices(gradient)
    direction = layer_capture.from_matrices(
        {
            name: kfac.precondition(x, eigendecompositions[name], config.damping)
            for name, x in layers.items()
        },
        {name: x / (_LOG_STD_FISHER + config.damping) for name, x in other_gradients.items()},
        template=gradient,
    )
    lr = state.get_learning_rate(config.lr)
    scale = kfac.compute_trust_scale(optax.tree.vdot(direction, gradient), lr, config.max_kl)
    direction = optax.tree.scale(scale, direction)
    if optimizer := state.components.make_optimizer(lr):
        params, momentum_state = apply_gradients(
            optimizer, direction, curvature.momentum_state, state.params
        )
    else:
        momentum_state = optax.incremental_update(
            direction, curvature.momentum_state, 1 - config.momentum
        )
        params = optax.apply_updates(state.params, optax.tree.scale(-lr, momentum_state))
    state = state.replace(
        params=params,
        optimizer_state=Curvature(factors, eigendecompositions, momentum_state),
    )
    state, metrics = a2c.update_statistics(state, batch, terms, axis_name)
    return state, metrics | {"trust_scale": scale}


def fisher_factors(
    state: State, batch: Batch, noise: jax.Array, axis_name: AxisName = None
) -> dict[str, kfac.Factors]:
    """Returns each layer's Kronecker factors, averaged over the valid steps of all devices.

    The likelihood is that of the action taken, and of a value sampled around the critic's
    prediction with the standard normal `noise` [time, envs, *team]. In a recurrent network, each
    step's use of a layer counts as an independent sample.
    """
    obs = state.normalize_obs(batch.obs)

    def step(carry: Carry, perturbations: Any, valid: jax.Array, *inputs: Any) -> tuple[Carry, Any]:
        with layer_capture.capture_activations(valid.shape, perturbations) as recorded:
            carry, prediction = on_policy.predict(state, state.params, carry, *inputs)
        return carry, (prediction, *recorded)

    def unroll_with_capture(perturbations: layer_capture.Layers | None) -> Any:
        inputs = perturbations, batch.trainable, obs, batch.action, batch.masks, batch.draws
        return on_policy.unroll(state, step, batch.carry, batch.done, *inputs)

    def log_likelihood(
        perturbations: layer_capture.Layers,
    ) -> tuple[jax.Array, layer_capture.Layers]:
        (log_prob, _, value, _), inputs, _ = unroll_with_capture(perturbations)
        sampled_value = jax.lax.stop_gradient(value) + noise
        return trees.zero_where(
            ~batch.trainable, log_prob - (value - sampled_value) ** 2
        ).sum(), inputs

    *_, outputs = jax.eval_shape(unroll_with_capture, None)
    perturbations = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), outputs)
    gradients, inputs = jax.tree.map(
        lambda x: x.reshape(-1, *x.shape[-2:]),
        jax.grad(log_likelihood, has_aux=True)(perturbations),
    )
    valid = batch.trainable.reshape(-1)
    sums = {name: kfac.compute_factor_sums(inputs[name], gradients[name], valid) for name in inputs}
    sums, count = collectives.pmean((sums, valid.sum(dtype=jnp.float32)), axis_name)
    return optax.tree.scale(1 / jnp.maximum(count, 1e-6), sums)


ALGORITHM = Algorithm(
    name="acktr", config_type=Config, init=init, act=act, learn=without_replay(update)
)
