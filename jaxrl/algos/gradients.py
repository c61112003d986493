"""The optimiser step that the algorithms share."""

from collections.abc import Callable

import chex
import optax

from jaxrl.algos.components import Components
from jaxrl.settings.off_policy import TemporalDifferenceConfig


def make_adam(
    components: Components, config: TemporalDifferenceConfig, lr: chex.Numeric
) -> optax.GradientTransformation:
    """The user's optimiser, or else Adam with `config.max_grad_norm`, on one flat vector."""
    return make_optimizer(components, optax.adam, lr, config.max_grad_norm)


def make_optimizer(
    components: Components,
    update_rule: Callable[[chex.Numeric], optax.GradientTransformation],
    lr: chex.Numeric,
    max_grad_norm: float | None,
) -> optax.GradientTransformation:
    """The user's optimiser, or else `update_rule(lr)` after gradient clipping."""
    transforms = [update_rule(lr)]
    if max_grad_norm is not None:
        transforms.insert(0, optax.clip_by_global_norm(max_grad_norm))
    return components.make_optimizer(lr) or optax.flatten(optax.chain(*transforms))


def apply_gradients(
    optimizer: optax.GradientTransformation,
    gradients: optax.Params,
    optimizer_state: optax.OptState,
    params: optax.Params,
) -> tuple[optax.Params, optax.OptState]:
    """Returns the parameters and the optimiser state after one step on `gradients`."""
    updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
    return optax.apply_updates(params, updates), optimizer_state
