"""Adapts gymnax's environments (Lange 2022)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs import imports
from jaxrl.envs.batching import apply_engine
from jaxrl.envs.protocol import Env, TimeStep
from jaxrl.envs.spaces import Box, Discrete, Spec
from jaxrl.envs.wrappers import wrap
from jaxrl.ops import trees
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError, make_unknown_name_error

# gymnax uses these only to render, and importing them takes longer than solving CartPole.
with imports.defer_imports("seaborn", "matplotlib", "matplotlib.colors", "matplotlib.pyplot"):
    import gymnax
    from gymnax.environments import spaces


MINATAR = {
    "asterix": "Asterix-MinAtar",
    "breakout": "Breakout-MinAtar",
    "freeway": "Freeway-MinAtar",
    "seaquest": "Seaquest-MinAtar",
    "space_invaders": "SpaceInvaders-MinAtar",
}


class GymnaxEnv:
    """Uses gymnax's `step_env`, and leaves auto-reset and the time limit to the wrappers."""

    def __init__(
        self,
        env_id: str,
        max_steps: int | None = None,
        obs_dtype: jax.typing.DTypeLike = jnp.float32,
    ) -> None:
        if env_id not in gymnax.registered_envs:
            raise make_unknown_name_error("gymnax environment", env_id, gymnax.registered_envs)
        if env_id.startswith("MNISTBandit"):
            raise UserError(f"{env_id} is not supported, since it downloads its images.")
        self._obs_dtype = obs_dtype
        self._env, params = gymnax.make(env_id)
        self._params = params.replace(max_steps_in_episode=max_steps or params.max_steps_in_episode)
        self._action_space = self._env.action_space(self._params)
        self._state_template, first = jax.eval_shape(self.reset, jax.eval_shape(jax.random.key, 0))
        actions = _convert_action_space(env_id, self._action_space)
        self.spec = Spec(first.obs.shape, actions, int(self._params.max_steps_in_episode))

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        obs, state = self._env.reset_env(key, self._params)
        return trees.remove_weak_types(state), TimeStep.first(jnp.asarray(obs, self._obs_dtype))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        action = jnp.reshape(action, self._action_space.shape)
        obs, state, reward, terminated, _ = self._env.step_env(key, state, action, self._params)
        state = trees.cast_like(state, self._state_template)
        reward, terminated = jnp.asarray(reward, jnp.float32), jnp.asarray(terminated, bool)
        return state, TimeStep(
            jnp.asarray(obs, self._obs_dtype), reward.reshape(()), terminated.reshape(())
        )


def _convert_action_space(env_id: str, space: spaces.Space) -> Discrete | Box:
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.Box):
        bounds: Any = (np.broadcast_to(x, space.shape) for x in (space.low, space.high))
        return Box(*bounds)
    raise UserError(f"The actions of {env_id} are neither discrete nor a vector.")


def make_env(task: str, config: EnvConfig) -> Env:
    return apply_engine(wrap(GymnaxEnv(task, config.max_steps)), config)


def make_minatar_env(task: str, config: EnvConfig) -> Env:
    """A game of Young and Tian (2019, arXiv:1903.03176), with uint8 observations to save memory."""
    if task not in MINATAR:
        raise make_unknown_name_error("MinAtar game", task, MINATAR)
    return apply_engine(wrap(GymnaxEnv(MINATAR[task], config.max_steps, jnp.uint8)), config)
