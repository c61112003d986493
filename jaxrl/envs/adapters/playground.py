"""MuJoCo Playground's tasks (Zakka et al. 2025, arXiv:2502.08844) behind the protocol."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
from flax.traverse_util import flatten_dict

from jaxrl.envs import imports
from jaxrl.envs.adapters import liveness
from jaxrl.envs.precision import full_precision
from jaxrl.envs.protocol import Env, TimeStep
from jaxrl.envs.robots import models, randomization, selection
from jaxrl.envs.robots.engines.interface import POSE_FIELDS, Fields
from jaxrl.envs.spaces import PRIVILEGED_ENTRY, Box, Observation, Spec
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.envs.wrappers import wrap
from jaxrl.ops import trees
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError, make_missing_extra_error, make_unknown_name_error

try:
    with imports.suppress_output(), imports.defer_warp():
        from mujoco_playground import State, locomotion, registry

        from jaxrl.envs.adapters import playground_physics
except ModuleNotFoundError:
    raise make_missing_extra_error("playground", "MuJoCo Playground") from None

_TERM_PREFIX = "reward/"
_MODEL_FIELDS = "model_fields"  # The key in `State.info` of an episode's randomised model.


class Playground:
    """A task on a physics engine, without the wrappers that replay one start for every episode.

    `config` holds the settings under `env.`. With `alive_bonus` or `reward_weights`, the training
    reward is the sum of the task's reward terms, which most tasks would clip at 0. The reported
    reward is always Playground's own.
    """

    @full_precision()
    def __init__(self, name: str, config: EnvConfig) -> None:
        if name not in registry.ALL_ENVS:
            raise make_unknown_name_error("Playground task", name, registry.ALL_ENVS)
        task_config = _build_config(name, config.kwargs or {})
        self._env = env = _load_task(name, task_config)
        self._runner = runner = playground_physics.TaskRunner(env)
        self._repeats, self._config = task_config.action_repeat, config
        self._randomize = _get_randomizer(name) if config.randomize else None
        self._is_shaped = config.alive_bonus is not None or bool(config.reward_weights)
        self._is_locomotion = name in locomotion.ALL_ENVS
        self._is_reset_needed: jax.Array | bool = True
        self._progress: jax.Array | float = 1.0
        self.mj_model, self.step_seconds = env.mj_model, self._repeats * env.dt

        self._usage = usage = runner.find_usage(self._make_timestep)

        def sample_start(key: jax.Array) -> Any:
            return runner.sample_inputs(usage, self._sample_model_fields(key), key)

        randomization.check_model_fields(env.mj_model, sample_start)
        requirements = selection.EngineRequirements(
            env.mj_model, usage.frame_count, usage.derived, sample_start, is_defined_on_mjx=True
        )
        self.engine = selection.select_engine(requirements, config.engine)

        # Under jit, every later use shares the trace that is made here.
        self._reset, self._step = jax.jit(self._reset_full_state), jax.jit(self._step_full_state)
        self._template = state = self._reset.eval_shape(jax.eval_shape(jax.random.key, 0), True)
        self._check_shaping(name, state)
        obs_shape = jax.tree.map(jnp.shape, self._get_obs(state))
        is_privileged = isinstance(obs_shape, Mapping) and PRIVILEGED_ENTRY in obs_shape
        self.spec = Spec(
            obs_shape,
            Box.unit(env.action_size),
            task_config.episode_length // self._repeats,
            privileged=(PRIVILEGED_ENTRY,) if is_privileged else (),
        )

        # Most of `mjx.Data` is never read, and copying it would outweigh the physics.
        required = jax.tree.map(lambda _: False, state)
        required = required.replace(data=required.data.replace(**dict.fromkeys(POSE_FIELDS, True)))
        action = jax.ShapeDtypeStruct((env.action_size,), jnp.float32)
        self._live = liveness.find_live_leaves(self._step, required, state, action)

    @property
    def has_kernel(self) -> bool:
        return self.engine.name == "lanes"

    def restrict_resets(self, is_needed: jax.Array) -> Self:
        task = copy.copy(self)
        task._is_reset_needed = is_needed
        return task

    def at_progress(self, progress: jax.Array) -> Self:
        if self._config.reward_weight_decay is None:
            return self
        task = copy.copy(self)
        task._progress = progress
        return task

    def reset(self, key: jax.Array) -> tuple[State, TimeStep]:
        state = self._reset(key, self._is_reset_needed)
        zeros = jax.tree.map(jnp.zeros_like, self._add_training_reward(self._make_timestep(state)))
        first = zeros.replace(obs=self._get_obs(state))
        return liveness.drop_dead_leaves(state, self._live), first

    def step(self, key: jax.Array, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        state, timestep = self._step(liveness.fill_dead_leaves(state, self._template), action)
        return liveness.drop_dead_leaves(state, self._live), self._add_training_reward(timestep)

    def get_pose(self, state: State) -> Fields:
        """The fields of `mujoco.MjData` from which `mj_model` is rendered."""
        return {name: getattr(state.data, name) for name in POSE_FIELDS}

    def _sample_model_fields(self, key: jax.Array) -> Fields:
        if self._randomize is None:
            return {}
        model_key = jax.random.fold_in(key, 2**31)
        return playground_physics.sample_model_fields(
            self._randomize, self._env.mjx_model, model_key
        )

    def _reset_full_state(self, key: jax.Array, is_needed: jax.Array) -> State:
        fields = self._sample_model_fields(key)
        simulate = playground_physics.make_simulate(self.engine, self._usage, fields, is_needed)
        with full_precision(), imports.suppress_output():
            state = self._runner.reset(simulate, fields, key)
        return trees.remove_weak_types(state.replace(info=state.info | {_MODEL_FIELDS: fields}))

    def _step_full_state(self, state: State, action: jax.Array) -> tuple[State, TimeStep]:
        def repeat(state: State, _: None) -> tuple[State, TimeStep]:
            fields = state.info[_MODEL_FIELDS]
            simulate = playground_physics.make_simulate(self.engine, self._usage, fields)
            state = self._runner.step(simulate, fields, state, action)
            state = state.replace(info=state.info | {_MODEL_FIELDS: fields})
            state = trees.cast_like(state, self._template)
            return state, self._make_timestep(state)

        with full_precision(), imports.suppress_output():
            if self._repeats == 1:
                return repeat(state, None)
            state, timesteps = jax.lax.scan(repeat, state, length=self._repeats)
        rewards = {name: getattr(timesteps, name) for name in ("reward", "reward_terms")}
        last = jax.tree.map(lambda x: x[-1], timesteps)
        totals = jax.tree.map(jnp.sum, rewards)
        return state, last.replace(**totals, terminated=timesteps.terminated.any())

    def _get_obs(self, state: State) -> Observation:
        """Where there are several entries, "state" is the one that a real robot could measure."""
        if not isinstance(state.obs, Mapping):
            return state.obs
        return dict(state.obs) if self._config.privileged_obs else state.obs["state"]

    def _make_timestep(self, state: State) -> TimeStep:
        # A locomotion task's terms are per second, and its reward is per step.
        scale = self._env.dt if self._is_locomotion else 1
        terms = {name: scale * x for name, x in _get_reward_terms(state).items()}
        reward, terminated = jnp.asarray(state.reward, jnp.float32), jnp.asarray(state.done, bool)
        return TimeStep(self._get_obs(state), reward, terminated, reward_terms=terms)

    def _add_training_reward(self, timestep: TimeStep) -> TimeStep:
        if not self._is_shaped:
            return timestep
        config, decayed = self._config, jnp.float32(0)
        if config.reward_weight_decay is not None:
            decayed = jnp.minimum(self._progress / config.reward_weight_decay, 1)
        reward = jnp.float32((config.alive_bonus or 0) * self.step_seconds)
        for name, term in timestep.reward_terms.items():
            weight = (config.reward_weights or {}).get(name, 1)
            reward += term if weight == 1 else term * (weight + (1 - weight) * decayed)
        return timestep.replace(training_reward=reward)

    def _check_shaping(self, name: str, state: State) -> None:
        if self._is_shaped and not self._is_locomotion:
            raise UserError(
                f"env.alive_bonus and env.reward_weights require a locomotion task; got {name}."
            )
        terms = _get_reward_terms(state)
        if unknown := sorted((self._config.reward_weights or {}).keys() - terms.keys()):
            raise make_unknown_name_error(f"reward term of {name}", unknown[0], terms)


def _get_reward_terms(state: State) -> Fields:
    terms = {name: x for name, x in state.metrics.items() if name.startswith(_TERM_PREFIX)}
    return {name.removeprefix(_TERM_PREFIX): x for name, x in terms.items()}


def _load_task(name: str, task_config: Any) -> Any:
    with wrap_user_errors(f"env=playground/{name}"):
        try:
            with imports.suppress_output(), models.suppress_warnings(), _provide_find_body():
                return registry.load(name, task_config)
        except NotImplementedError as error:
            raise UserError(f"{name} uses a feature that MJX lacks: {error}") from None


def _get_randomizer(name: str) -> Any:
    with imports.suppress_output():
        randomize = registry.get_domain_randomizer(name)
    if randomize is None:
        raise UserError(f"{name} has no domain randomiser: set env.randomize=false.")
    return randomize


def _build_config(name: str, overrides: Mapping[str, Any]) -> Any:
    config, values = registry.get_default_config(name), flatten_dict(dict(overrides), sep=".")
    if values.setdefault("impl", "jax") != "jax":
        raise UserError(f"env.kwargs.impl must be jax; got {values['impl']!r}.")
    known_keys = flatten_dict(config.to_dict(), sep=".")
    for key, value in values.items():
        if key not in known_keys and key != "impl":
            raise make_unknown_name_error(f"config key of {name}", key, known_keys)
        try:
            config.update_from_flattened_dict({key: value})
        except TypeError as error:
            raise UserError(f"Cannot set env.kwargs.{key}={value!r}. {error}") from None
    return config


@contextlib.contextmanager
def _provide_find_body() -> Iterator[None]:
    """Playground's Reacher compares versions as strings, so it takes MuJoCo 3.10 and later for a
    release before 3.3, and calls `MjSpec.body` by the name that it had then."""
    with contextlib.ExitStack() as stack:
        if not hasattr(mujoco.MjSpec, "find_body"):
            mujoco.MjSpec.find_body = mujoco.MjSpec.body
            stack.callback(delattr, mujoco.MjSpec, "find_body")
        yield


def make_env(task: str, config: EnvConfig) -> Env:
    return wrap(Playground(task, config), config.max_steps)
