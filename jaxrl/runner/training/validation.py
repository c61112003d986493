"""Rejects a run that does not fit its environment or the memory, before anything is allocated."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algos.components import Components
from jaxrl.envs import HostEnv, Spec, TimeStep, wrap
from jaxrl.envs.spaces import ObservationField
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.networks import Actor, comm
from jaxrl.networks.q_network import check_action_space
from jaxrl.runner.parallel.sharding import AXIS, DeviceLayout
from jaxrl.runner.training import memory, train_step
from jaxrl.runner.training.train_step import Job
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import find_keys, select_values
from jaxrl.settings.run import COMPONENTS

# The share of the devices' memory that a replay buffer may take, and of the host's if it is saved.
# Saving it makes up to three more copies on the host.
_REPLAY_MEMORY_FRACTION, _SAVED_REPLAY_MEMORY_FRACTION = 0.75, 0.2
_MEMORY_CHECK_THRESHOLD_BYTES = 2e9
OUT_OF_MEMORY_ADVICE = (
    "Lower num_envs, algo.rollout_steps, the networks' sizes or the number of members."
)


def check_job(job: Job, workers: DeviceLayout) -> None:
    config = job.config
    check_channel(job)
    if config.algo.requires_discrete_actions:
        check_action_space(job.env.spec, config.algo.name)
    if sources := [
        f"{key}={x}" for key, x in config.custom_code.items() if key in ("algo", *COMPONENTS)
    ]:
        with wrap_user_errors(" or ".join(sources)):
            trace_train_step(job, learn=True)
    if config.algo.buffer_steps:
        _check_replay(job, workers, config.algo.buffer_steps)
    if _may_be_large(job, workers):
        _check_memory(job, workers)


def check_channel(job: Job) -> None:
    """Builds the actor, which raises `UserError` if the channel does not suit the environment."""
    network = job.config.algo.network
    Actor(job.env.spec.get_actor_spec(network.critic_only), network, comm.make(job.config.comm))


def check_overrides(job: Job, override_keys: Iterable[str]) -> None:
    """Rejects the overrides that a custom optimiser would ignore."""
    if not job.config.optimizer:
        return
    has_fixed_lr = Components(**job.components).has_fixed_learning_rate
    for key in override_keys:
        if key in find_keys(job.config, "is_optimizer_option"):
            raise UserError(f"{key} has no effect on a custom optimizer. Configure that directly.")
        if has_fixed_lr and key in find_keys(job.config, "is_learning_rate"):
            raise UserError(
                f"{key} has no effect on an optimizer with a fixed learning rate. Pass a function "
                "of the learning rate, such as optimizer=optax.adam."
            )


class _StubEnv(NamedTuple):
    """Replaces a host environment, which cannot be traced."""

    spec: Spec

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        return (), TimeStep.first(self.spec.map_obs(_make_zero_observation))

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        return self.reset(key)


def _make_zero_observation(part: ObservationField) -> jax.Array:
    return jnp.zeros(part.shape, jnp.uint8 if part.pixels else jnp.float32)


def _check_replay(job: Job, workers: DeviceLayout, buffer_steps: int) -> None:
    required_bytes = workers.members * memory.count_bytes(trace_train_step(job)[1].replay)
    host_bytes = memory.get_host_bytes()
    device_bytes = memory.get_accelerator_bytes(len(workers.devices)) or host_bytes
    available_bytes, advice = _REPLAY_MEMORY_FRACTION * device_bytes, ""
    saving_limit = _SAVED_REPLAY_MEMORY_FRACTION * host_bytes
    if job.config.checkpoint.replay and saving_limit < available_bytes:
        advice = f" With checkpoint.replay=false, the limit is {available_bytes / 1e9:,.1f} GB."
        available_bytes = saving_limit
    if required_bytes > available_bytes:
        suffix = f" for each of {workers.members} members" if workers.members > 1 else ""
        raise UserError(
            f"algo.buffer_steps={buffer_steps:,}{suffix} needs {required_bytes / 1e9:,.1f} GB, "
            f"and the limit on this machine is {available_bytes / 1e9:,.1f} GB. "
            f"That is about {int(buffer_steps * available_bytes / required_bytes):,} steps.{advice}"
        )


def _may_be_large(job: Job, workers: DeviceLayout) -> bool:
    """A cheap overestimate, which lets ordinary runs skip the trace of `_check_memory`."""
    spec, algo = job.env.spec, job.config.algo
    width = sum(float(np.sum(x or 0)) for x in select_values(job.config, "is_layer_width").values())
    sample_count = job.config.batch_steps + algo.batch_size
    obs_size = sum(math.prod(part.shape) for part in spec.obs_fields)
    agent_count, param_copies = math.prod(spec.team_shape), getattr(algo, "num_workers", 1)
    element_count = (
        sample_count * agent_count * (agent_count + width + obs_size)
        + param_copies * agent_count * (width + obs_size) ** 2
    )
    return 16 * element_count * workers.members > _MEMORY_CHECK_THRESHOLD_BYTES


def _check_memory(job: Job, workers: DeviceLayout) -> None:
    """Checks a lower bound: every member's state, plus the largest array of an update."""
    program, state = trace_train_step(job, learn=True)
    concurrent_members = (
        len(workers.devices) * workers.member_layout.width if workers.member_layout else 1
    )
    required_bytes = workers.members * memory.count_bytes(state)
    required_bytes += concurrent_members * memory.find_largest_result(program.jaxpr)
    available_bytes = (
        memory.get_accelerator_bytes(len(workers.devices))
        or memory.get_host_bytes() * jax.process_count()
    )
    if required_bytes > available_bytes:
        raise UserError(
            f"This run needs at least {required_bytes / 1e9:,.1f} GB, and "
            f"{available_bytes / 1e9:,.1f} GB are available. {OUT_OF_MEMORY_ADVICE}"
        )


def trace_train_step(job: Job, learn: bool = False) -> tuple[Any, train_step.TrainState]:
    """Returns the jaxpr and the abstract state, for a single device. `learn` adds one update."""
    if isinstance(job.env, HostEnv):
        job = job._replace(env=wrap(_StubEnv(job.env.spec)))

    def run(seed: jax.Array) -> train_step.TrainState:
        config, one = job.config, jnp.ones((), jnp.int32)
        state = train_step.init_train_state(job, config.num_envs, seed, one, config.algo)
        return train_step.run_chunk(job, state, one)[0] if learn else state

    return jax.make_jaxpr(run, axis_env=[(AXIS, 1)], return_shape=True)(np.uint32(0))
