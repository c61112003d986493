"""Any Gymnasium environment (Towers et al. 2024, arXiv:2407.17032), stepped on the host."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from jaxrl.envs.adapters import gym_spaces
from jaxrl.envs.batching import apply_host_engine
from jaxrl.envs.host import DEFAULT_MAX_STEPS, HostEnv
from jaxrl.envs.protocol import TimeStep
from jaxrl.envs.spaces import Observation, Spec
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError

_DEFAULT_RENDER_FPS = 20


def make_env(env_id: str | EnvSpec, config: EnvConfig) -> HostEnv:
    kwargs, max_steps = config.kwargs or {}, config.max_steps
    if "max_episode_steps" in kwargs:
        raise UserError("Use env.max_steps in place of env.kwargs.max_episode_steps.")
    options = {"max_episode_steps": max_steps, "disable_env_checker": True, **kwargs}
    create_env = functools.partial(gymnasium.make, env_id, **options)
    with wrap_user_errors(f"env={config.name}"):
        try:
            env: Any = create_env()
        except (gymnasium.error.Error, ImportError) as error:
            raise UserError(f"Cannot make {config.name}. {' '.join(str(error).split())}") from None
    with contextlib.closing(env):
        obs_shape, pixels, _ = gym_spaces.describe_observations(env.observation_space)
        actions = gym_spaces.describe_actions(env.action_space)
        indexed_actions = gym_spaces.describe_indexed_actions(env.action_space)
        max_steps = max_steps or (env.spec and env.spec.max_episode_steps) or DEFAULT_MAX_STEPS
    stacks_frames = bool(pixels) and _has_frame_stack(env)
    spec = Spec(obs_shape, actions, max_steps, pixels=pixels, stacks_frames=stacks_frames)
    indexed = None
    if indexed_actions:
        indexed = HostEnv(
            dataclasses.replace(spec, action_space=indexed_actions[0]),
            functools.partial(GymnasiumBatch, create_env, decode_action=indexed_actions[1]),
        )
    host_env = HostEnv(spec, functools.partial(GymnasiumBatch, create_env), indexed)
    return apply_host_engine(host_env, config)


def _has_frame_stack(env: Any) -> bool:
    """Whether the observation is the output of Gymnasium's `FrameStackObservation`."""
    space = env.observation_space
    while isinstance(env, gymnasium.Wrapper) and env.observation_space == space:
        if isinstance(env, gymnasium.wrappers.FrameStackObservation):
            return True
        env = env.env
    return False


class GymnasiumBatch:
    """Steps `num_envs` environments sequentially, in this process.

    Gymnasium's vector environments are not used: they merge `info`, write to `metadata` and pass
    `options`, each of which fails for some valid environments.
    """

    def __init__(
        self,
        create_env: Callable[..., gymnasium.Env],
        num_envs: int,
        render: bool = False,
        decode_action: gym_spaces.Convert = lambda action: action,
    ) -> None:
        self._envs = [create_env() for _ in range(num_envs)]
        self._first_env: Any = self._envs[0].unwrapped
        metadata = self._first_env.metadata or {}
        # Gymnasium renders MuJoCo with OpenGL, which a server may lack.
        model = getattr(self._first_env, "model", None)
        self.mj_model = model if type(model).__name__ == "MjModel" else None
        self._can_render = render and "rgb_array" in (metadata.get("render_modes") or ())
        if self._can_render and self.mj_model is None:
            # Stops pygame from probing devices.
            for driver in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER"):
                os.environ.setdefault(driver, "dummy")
            self.close()
            self._envs = [create_env(render_mode="rgb_array") for _ in range(num_envs)]
        self._render_fps = metadata.get("render_fps") or _DEFAULT_RENDER_FPS
        self._action_space, self._decode_action = self._envs[0].action_space, decode_action
        *_, self._convert_obs = gym_spaces.describe_observations(self._envs[0].observation_space)
        self._observations: list[Observation] = [None] * num_envs

    @property
    def step_seconds(self) -> float:
        return 1 / float(self._render_fps)

    def reset(self, reset_mask: np.ndarray, seeds: np.ndarray | None) -> Observation:
        for index in np.flatnonzero(reset_mask):
            result = self._envs[index].reset(seed=None if seeds is None else int(seeds[index]))
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise UserError(f"reset must return (observation, info); got {result!r:.80}.")
            with np.errstate(over="ignore"):
                self._observations[index] = self._convert_obs(result[0])
        return self._stack_observations()

    def step(self, actions: Any) -> TimeStep:
        arrays, structure = jax.tree.flatten(actions)
        results = []
        for env, *row in zip(self._envs, *arrays, strict=True):
            action = self._decode_action(jax.tree.unflatten(structure, row))
            observation, *scalars, _ = env.step(
                gym_spaces.convert_action(self._action_space, action)
            )
            results.append((observation, *scalars))
        observations, rewards, terminated, truncated = zip(*results, strict=True)
        with np.errstate(over="ignore"):  # An overflow to infinity is reported as a divergence.
            self._observations = list(map(self._convert_obs, observations))
            return TimeStep(
                self._stack_observations(),
                _stack_scalars("reward", rewards, np.float32),
                _stack_scalars("terminated", terminated, bool),
                _stack_scalars("truncated", truncated, bool),
            )

    def render_frame(self) -> Any:
        if self.mj_model is not None:
            return self._first_env.data.qpos.copy()
        with contextlib.suppress(gymnasium.error.DependencyNotInstalled):
            return np.array(self._envs[0].render()) if self._can_render else None

    def get_pose(self, qpos: np.ndarray) -> dict[str, Any]:
        return {"qpos": qpos}

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _stack_observations(self) -> Observation:
        return jax.tree.map(lambda *arrays: np.array(arrays), *self._observations)


def _stack_scalars(name: str, values: tuple[Any, ...], dtype: type) -> Any:
    """Stacks numbers, or arrays of one element, into [envs]."""
    arrays = [np.asarray(value, dtype) for value in values]
    for array in arrays:
        if array.size != 1:
            raise UserError(f"step must return a scalar {name}; got shape {array.shape}.")
    return np.array([array.item() for array in arrays], dtype)
