"""Loads a custom environment, and validates it before anything compiles."""

import contextlib
import dataclasses
import itertools
import pkgutil
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.envs.batching import apply_engine, apply_host_engine
from jaxrl.envs.host import HostEnv
from jaxrl.envs.protocol import Env, TimeStep
from jaxrl.envs.robots.robot import Robot
from jaxrl.envs.spaces import Discrete, Spec
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.envs.wrappers import KeysAsIntegers, wrap
from jaxrl.ops import trees
from jaxrl.settings import tasks
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError


def make_env(task: Any, config: EnvConfig) -> Env | HostEnv:
    """`task` is the user's object or its import path. A class or a function is called first."""
    if isinstance(task, str) and task == tasks.PASSED_AS_OBJECT:
        raise UserError(
            f"env={task} is the placeholder for an object. Pass it as the argument env=."
        )
    with wrap_user_errors(f"env={config.name}"):
        source = pkgutil.resolve_name(task) if isinstance(task, str) else task
        is_factory = isinstance(source, type) or (callable(source) and not hasattr(source, "step"))
        if config.kwargs and not is_factory:
            raise UserError(
                f"env.kwargs requires a function or a class; {config.name} is an instance."
            )
        task = source(**config.kwargs or {}) if is_factory else source
        if isinstance(task, Robot):
            from jaxrl.envs.robots.task import RobotTask

            return wrap_once(RobotTask(task, config.engine, config.scale_ranges), config.max_steps)
        robot_settings = [*config.scale_ranges]
        if config.engine in ("warp", "mujoco"):
            robot_settings.append(f"engine={config.engine}")
        if robot_settings:
            raise UserError(f"env.{robot_settings[0]} needs a Robot, and {config.name} is not one.")
        if isinstance(task, HostEnv):
            _check_host_env(task)
            spec = dataclasses.replace(task.spec, max_steps=config.max_steps or task.spec.max_steps)
            return apply_host_engine(dataclasses.replace(task, spec=spec), config)
        if hasattr(task, "observation_space") and hasattr(task, "unwrapped"):
            if not is_factory:
                raise UserError(
                    "Training creates num_envs instances of a Gymnasium environment. Instead of an "
                    "instance, give its class, or a function that returns one."
                )
            task.close()
            return _make_gymnasium_env(source, config)
        env = wrap_once(task, config.max_steps)
    return apply_engine(env, config)


def _make_gymnasium_env(factory: Callable[..., Any], config: EnvConfig) -> HostEnv:
    from gymnasium.envs.registration import EnvSpec

    from jaxrl.envs.adapters import gym

    return gym.make_env(EnvSpec("Custom-v0", entry_point=factory), config)


def wrap_once(task: Any, max_steps: int | None) -> Env:
    """Wraps `task` unless it is wrapped: a second auto-reset would overwrite `final_obs`."""
    is_unwrapped = _trace_step(task).final_obs is None
    task = KeysAsIntegers.wrap_if_needed(task)
    if is_unwrapped:
        return wrap(task, max_steps)
    if max_steps:
        raise UserError("env.max_steps cannot change the limit of a task that is wrapped already.")
    return task


def _trace_step(task: Any) -> TimeStep:
    """Returns the abstract time step of `task.step`, after checking it against `task.spec`."""
    spec = getattr(task, "spec", None)
    if not (isinstance(spec, Spec) and hasattr(task, "reset") and hasattr(task, "step")):
        raise UserError(
            "env must be a jaxrl.envs.Robot or a Gymnasium environment's class, a "
            "jaxrl.envs.HostEnv, or an object with reset, step and a jaxrl.envs.Spec as its spec; "
            f"got a {type(task).__name__}."
        )
    _check_max_steps(spec)
    key = jax.eval_shape(jax.random.key, 0)
    action = jax.eval_shape(spec.action_space.from_policy, _get_sample_type(spec, spec.team_shape))
    state, first = jax.eval_shape(task.reset, key)
    next_state, timestep = jax.eval_shape(task.step, key, state, action)
    # The observation may have any dtype, such as uint8.
    _check_types("observation of reset", first.obs, jax.eval_shape(spec.make_zero_obs), False)
    _check_types("observation of step", timestep.obs, first.obs)
    _check_types("reward", timestep.reward, jax.ShapeDtypeStruct(spec.team_shape, jnp.float32))
    _check_types("terminated", timestep.terminated, jax.ShapeDtypeStruct((), bool))
    _check_types("state after a step", next_state, state)
    return timestep


def _check_host_env(env: HostEnv) -> None:
    """Resets and steps a small batch of simulators, and checks the results against `env.spec`."""
    spec, num_envs = env.spec, 2
    if not isinstance(spec, Spec):
        raise UserError(f"HostEnv.spec must be a jaxrl.envs.Spec; got a {type(spec).__name__}.")
    if spec.team_shape:
        raise UserError(f"A HostEnv has a single agent; got team_shape={spec.team_shape}.")
    _check_max_steps(spec)
    sample: Any = trees.zeros(_get_sample_type(spec, (num_envs,)))
    actions = spec.action_space.from_policy(sample)
    with contextlib.closing(env.simulators(num_envs)) as simulators:
        first_obs = simulators.reset(np.ones(num_envs, bool), np.arange(num_envs))
        timestep = simulators.step(actions)
        next_obs = simulators.reset(np.arange(num_envs) == 0, None)
    if not isinstance(timestep, TimeStep):
        raise UserError(f"step must return a jaxrl.envs.TimeStep; got a {type(timestep).__name__}.")
    if jax.tree.leaves(timestep.masks):
        raise UserError("A HostEnv does not support TimeStep.masks.")
    expected_obs = jax.eval_shape(lambda: spec.make_zero_obs(num_envs))
    flags = np.zeros(num_envs, bool)
    _check_types("observation of reset", first_obs, expected_obs, False)
    _check_types("observation of a partial reset", next_obs, first_obs)
    _check_types("observation of step", timestep.obs, first_obs)
    _check_types("reward", timestep.reward, flags.astype(np.float32))
    _check_types("terminated", timestep.terminated, flags)
    for name, values in timestep.measures.items():
        _check_types(f"measure '{name}'", values, flags, False)
    # A rollout keeps each observation, so a reused buffer would overwrite the earlier ones.
    arrays = map(jax.tree.leaves, (first_obs, timestep.obs, next_obs))
    for earlier, later in itertools.combinations(arrays, 2):
        if any(map(np.shares_memory, earlier, later)):
            raise UserError("reset and step must return a new observation array on every call.")


def _check_max_steps(spec: Spec) -> None:
    if not 0 < spec.max_steps < 2**31:
        raise UserError(f"spec.max_steps must be a positive int32; got {spec.max_steps}.")


def _get_sample_type(spec: Spec, batch_shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    dtype = jnp.int32 if isinstance(spec.action_space, Discrete) else jnp.float32
    return jax.ShapeDtypeStruct((*batch_shape, *spec.action_space.sample_shape), dtype)


def _check_types(name: str, actual: Any, expected: Any, with_dtypes: bool = True) -> None:
    actual, expected = _format_types(actual, with_dtypes), _format_types(expected, with_dtypes)
    if actual != expected:
        raise UserError(f"The task's {name} is {actual}, and should be {expected}.")


def _format_types(tree: Any, with_dtypes: bool) -> str:
    def format_leaf(leaf: Any) -> str:
        if not hasattr(leaf, "shape"):
            return type(leaf).__name__
        return f"{leaf.dtype if with_dtypes else ''}{list(leaf.shape)}"

    text = str(jax.tree.map(format_leaf, tree)).replace("'", "")
    # 64-bit arrays are cast to 32 bits, so the two widths are interchangeable.
    return re.sub(r"(float|int)64\[", r"\g<1>32[", text)
