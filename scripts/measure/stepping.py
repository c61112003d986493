"""Control steps per second of each simulator, on every local device, from the same states."""

import os
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import rollout

from jaxrl import envs, lanes
from jaxrl.envs import Physics, imports
from jaxrl.envs.precision import full_precision
from jaxrl.envs.robots import models
from jaxrl.envs.robots.simulator import Simulator
from jaxrl.envs.wrappers import Vectorized
from measure import reference
from measure.reference import Transitions

STEPS_PER_CALL = 8


class Job(NamedTuple):
    """A lowered program that takes `steps` steps from `arguments`."""

    lowered: Any
    arguments: tuple[Any, ...]
    steps: int


def make_mjx_job(advance: Callable[..., Physics], transitions: Transitions, batch: int) -> Job:
    rows = np.arange(batch) % len(transitions.action)
    return _make_job(
        advance, *jax.tree.map(lambda x: x[rows], (transitions.physics, transitions.action))
    )


def make_unpatched_mjx_step(simulator: Simulator) -> Callable[..., Physics]:
    """Unpatched `mjx.step`, with jaxrl's reduced solver limits, which make it faster."""
    with imports.suppress_output():
        from mujoco import mjx

        model = mjx.put_model(simulator.engine.model, impl="jax")
        default_data = mjx.make_data(simulator.engine.model, impl="jax")

    def frame(physics: Physics, control: jax.Array) -> tuple[Physics, None]:
        names = "qpos", "qvel", "qacc_warmstart"
        data = default_data.replace(
            ctrl=control, **{name: getattr(physics, name) for name in names}
        )
        with full_precision():
            data = mjx.step(model, data)
        return physics.replace(**{name: getattr(data, name) for name in names}), None

    return lambda physics, action: jax.lax.scan(
        frame, physics, jnp.tile(action, (simulator.engine.frame_count, 1))
    )[0]


def make_brax_job(task: str, batch: int, kernel: bool = False) -> Job:
    """Brax's positional back end as a kernel, or as Brax runs it: under plain vmap."""
    with imports.suppress_output():
        from brax.envs import get_environment

        env = get_environment(task, backend="positional")
    keys = jax.random.split(jax.random.key(0), batch)
    states = jax.jit(jax.vmap(env.reset))(keys).pipeline_state
    control = jax.random.uniform(keys[0], (batch, env.action_size), minval=-1)
    return _make_job(
        lanes.vectorize(env.pipeline_step) if kernel else env.pipeline_step, states, control
    )


def measure_wrapper_overhead(task: str, batch: int = 256) -> tuple[float, float]:
    """Steps per second of `make`'s environment, and of the unwrapped one inside it."""
    env = envs.make(task)
    unwrapped = env
    while hasattr(unwrapped, "env"):
        unwrapped = unwrapped.env
    keys = jax.random.split(jax.random.key(0), batch)
    space = env.spec.action_space
    actions = (
        np.zeros(batch, np.int32)
        if isinstance(space, envs.Discrete)
        else np.zeros((batch, len(space.low)), np.float32)
    )

    def measure_rate(reset: Callable[..., Any], step: Callable[..., Any]) -> float:
        def advance(state: Any, action: jax.Array) -> Any:
            key, inner = state
            return key + 1, step(jax.random.wrap_key_data(key), inner, action)[0]

        return measure_job_rate(
            _make_job(advance, (jax.random.key_data(keys), jax.vmap(reset)(keys)[0]), actions)
        )

    unwrapped_step = (
        lanes.vectorize(unwrapped.step) if isinstance(env, Vectorized) else unwrapped.step
    )
    return measure_rate(env.reset, env.step), measure_rate(unwrapped.reset, unwrapped_step)


def _make_job(advance: Callable[..., Any], state: Any, control: np.ndarray) -> Job:
    def run(state: Any, control: jax.Array) -> Any:
        def step(state: Any, shift: jax.Array) -> tuple[Any, None]:
            return jax.vmap(advance)(state, jnp.roll(control, shift, axis=0)), None

        return jax.lax.scan(step, state, jnp.arange(STEPS_PER_CALL))[0]

    devices = jax.local_device_count()
    shards = jax.tree.map(
        lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:]), (state, control)
    )
    arguments = jax.pmap(lambda *x: x)(*shards)
    return Job(jax.pmap(run).lower(*arguments), arguments, len(control) * STEPS_PER_CALL)


def measure_job_rate(job: Job, compiled: Any = None) -> float:
    compiled = compiled or job.lowered.compile()
    return job.steps / measure_median_seconds(
        lambda: jax.block_until_ready(compiled(*job.arguments))
    )


def measure_c_rate(task: str, transitions: Transitions) -> float:
    """MuJoCo's threaded rollout, with the model file's own settings and a thread for each core."""
    robot = reference.make_jaxrl_task(task, "mujoco").robot
    model, frames = models.load_model(robot.model), robot.frames
    count, threads = len(transitions.action), os.cpu_count()
    states = np.hstack([np.zeros((count, 1)), transitions.physics.qpos, transitions.physics.qvel])
    controls = [np.roll(transitions.action, shift, axis=0) for shift in range(STEPS_PER_CALL)]
    controls = np.stack(controls, axis=1).repeat(frames, axis=1).astype(float)
    warmstart = transitions.physics.qacc_warmstart.astype(float)
    datas = [mujoco.MjData(model) for _ in range(threads)]
    with rollout.Rollout(nthread=threads) as pool:
        seconds = measure_median_seconds(
            lambda: pool.rollout(model, datas, states, controls, initial_warmstart=warmstart)
        )
    return count * STEPS_PER_CALL / seconds


def measure_median_seconds(call: Callable[[], object], min_total_seconds: float = 0.5) -> float:
    call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < min_total_seconds:
        start_time = time.monotonic()
        call()
        times.append(time.monotonic() - start_time)
    return statistics.median(times)
