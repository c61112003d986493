"""What DQN and PQN share: epsilon-greedy exploration and the optimiser.

`state.networks` is a `QNetworks`, and `state.config` a `QLearningConfig`.
"""

import functools
from collections.abc import Callable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import gradients
from jaxrl.algos.components import Components
from jaxrl.algos.learner import Learner
from jaxrl.algos.rollout import Choice
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation
from jaxrl.networks import Carry

_UPDATE_RULES: dict[str, Callable[[Any], optax.GradientTransformation]] = {
    "adam": optax.adam,
    "radam": optax.radam,
    # DQN Zoo's epsilon is 1e-5, for a loss that is half of `temporal_difference`'s.
    "rmsprop": functools.partial(optax.rmsprop, decay=0.95, eps=4e-5, centered=True),
}


def get_epsilon(state: Learner) -> jax.Array:
    """Decays linearly from `initial_epsilon` to `final_epsilon` over `exploration_fraction`."""
    config = state.config
    fraction = jnp.minimum(state.progress / config.exploration_fraction, 1)
    return (1 - fraction) * config.initial_epsilon + fraction * config.final_epsilon


def sample_action(
    state: Learner, carry: Carry, obs: Observation, masks: Masks, key: jax.Array, epsilon: jax.Array
) -> tuple[Carry, Choice]:
    """Returns the next carry and an epsilon-greedy action, for raw `obs` [envs, *team, ...].

    The choice's `value` is max Q.
    """
    actor = state.networks.actor
    key, chance = actor.split_key(key, training=True)
    output = actor.apply(state.params["actor"], carry[0], state.normalize_obs(obs), masks, chance)
    action = output.distribution.replace(epsilon=epsilon).sample(key)
    value = output.distribution.get_max_value()
    return (output.carry, carry[1]), Choice(action, draws=chance.draws, value=value)


def make_optimizer(
    components: Components, config: Any, lr: chex.Numeric
) -> optax.GradientTransformation:
    update_rule = _UPDATE_RULES[config.update_rule]
    return gradients.make_optimizer(components, update_rule, lr, config.max_grad_norm)
