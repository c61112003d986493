"""PPO with random network distillation (Burda et al. 2019, arXiv:1810.12894).

A predictor learns to match a fixed random network, and its error, which is largest in unfamiliar
states, is added to the reward. Unlike the paper's, one critic learns both rewards.

    python -m jaxrl.train algo=examples.rnd:ppo_rnd env=gymnax/MountainCar-v0
"""

from dataclasses import dataclass, replace
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.algos import ppo, setting


@dataclass(frozen=True, kw_only=True)
class Config(ppo.Config):
    bonus_weight: float = setting(0.3, "Mean intrinsic reward per step.", low=0)
    predictor_lr: float = setting(1e-3, "The predictor's learning rate.", low=0)
    embedding_size: int = setting(64, "Width of both networks.", low=1, affects_weights=True)


class State(ppo.State):
    target_params: Any
    predictor_params: Any
    predictor_optimizer_state: optax.OptState


def make_network(config):
    size = config.embedding_size
    return nn.Sequential([nn.Dense(size), nn.relu, nn.Dense(size), nn.relu, nn.Dense(size)])


def init(key, spec, config, total_updates, channel=None, **components):
    ppo_key, *keys = jax.random.split(key, 3)
    state = ppo.init(ppo_key, spec, config, total_updates, channel, **components)
    target, predictor = (make_network(config).init(x, jnp.zeros(spec.obs_shape)) for x in keys)
    return State(
        **vars(state),
        target_params=target,
        predictor_params=predictor,
        predictor_optimizer_state=optax.adam(config.predictor_lr).init(predictor),
    )


def learn(state, replay, batch, key, axis_name):
    network, obs = make_network(state.config), state.normalize_obs(batch.final_obs)
    target = network.apply(state.target_params, obs)

    def compute_loss(params):
        errors = jnp.square(network.apply(params, obs) - target).mean(-1)  # [time, envs, *team]
        return errors.mean(), errors

    (loss, errors), gradient = jax.value_and_grad(compute_loss, has_aux=True)(
        state.predictor_params
    )
    loss, gradient = jax.lax.pmean((loss, gradient), axis_name)
    optimizer = optax.adam(state.config.predictor_lr)
    step, optimizer_state = optimizer.update(gradient, state.predictor_optimizer_state)
    state = state.replace(
        predictor_params=optax.apply_updates(state.predictor_params, step),
        predictor_optimizer_state=optimizer_state,
    )
    bonus = state.config.bonus_weight * errors / (loss + 1e-8)
    state, metrics = ppo.update(state, batch._replace(reward=batch.reward + bonus), key, axis_name)
    return state, replay, metrics | {"predictor_loss": loss}


ppo_rnd = replace(ppo.ALGORITHM, name="ppo_rnd", config_type=Config, init=init, learn=learn)
