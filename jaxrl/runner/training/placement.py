"""Chooses the devices on which a run trains and evaluates."""

import logging
import math

import jax

from jaxrl import lanes
from jaxrl.envs import HostEnv, wrappers
from jaxrl.networks import torso
from jaxrl.runner.parallel import distributed
from jaxrl.runner.parallel.devices import count_cores, get_max_device_count
from jaxrl.runner.parallel.sharding import DeviceLayout, MemberLayout
from jaxrl.runner.training.train_step import Job
from jaxrl.settings.errors import UserError

_log = logging.getLogger(__name__)
# Members are vmapped together up to this many agents. Beyond it, a CPU's caches overflow.
_MAX_VMAP_AGENTS_ON_CPU, _MAX_VMAP_AGENTS_ON_ACCELERATOR = 32, 2**17
_MAX_CPU_EPISODES = 256  # Over all members. An accelerator runs thousands in the time of one.


def choose_layout(job: Job) -> DeviceLayout:
    """Uses `devices` devices, or with `auto` as many as divide the batch and fill their SIMD lanes.

    Each member has the worker count that it would have alone, and so the same random numbers.
    """
    config, on_host = job.config, isinstance(job.env, HostEnv)
    member_count, host_count = len(config.members), jax.process_count()
    agent_count = config.num_envs * math.prod(job.env.spec.team_shape)
    available = host_count * min(distributed.all_gather_json(jax.local_device_count()))
    if on_host and host_count > 1:
        raise UserError(
            f"env={config.env.name} runs on the host and requires hosts.count=1; "
            f"got hosts.count={host_count}."
        )
    if config.devices != "auto" and config.devices % host_count:
        raise UserError(f"devices={config.devices} does not split evenly over {host_count} hosts.")
    if config.devices != "auto" and config.devices <= available:
        available = worker_count = config.devices
    elif config.devices == "auto" or jax.default_backend() == "cpu":
        has_convolutions = torso.has_convolutions(job.env.spec, config.algo.network)
        max_per_host = min(
            distributed.all_gather_json(
                get_max_device_count(agent_count // host_count, has_convolutions)
            )
        )
        counts = range(host_count, host_count * max_per_host + 1, host_count)
        worker_count = max((n for n in counts if not config.find_divisibility_error(n)), default=0)
        _warn_of_fixed_devices(
            count_cores() if config.devices == "auto" else config.devices, available
        )
    else:
        raise UserError(f"devices={config.devices}, but only {available} are available.")
    if not worker_count:
        raise UserError(config.find_divisibility_error(host_count))
    if on_host or member_count < max(worker_count, 2):
        return DeviceLayout(_select_devices(worker_count), member_count)
    devices = _select_devices(min(available, member_count))
    is_cpu = jax.default_backend() == "cpu"
    max_vmap_agents = _MAX_VMAP_AGENTS_ON_CPU if is_cpu else _MAX_VMAP_AGENTS_ON_ACCELERATOR
    members_per_device = math.ceil(member_count / len(devices))
    pack_count = math.ceil(members_per_device / max(1, max_vmap_agents // agent_count))
    return DeviceLayout(
        devices,
        member_count,
        MemberLayout(math.ceil(members_per_device / pack_count), worker_count),
    )


def choose_evaluation_layout(job: Job, training: DeviceLayout) -> DeviceLayout | None:
    """Returns the CPU devices that evaluate an accelerator's run, or None for the training devices.

    An episode's steps are sequential, so a few episodes leave most of an accelerator idle.
    """
    config = job.config.eval
    if jax.default_backend() == "cpu" or isinstance(job.env, HostEnv):
        return None
    platforms = jax.config.values["jax_platforms"]
    is_available = jax.process_count() == 1 and "cpu" in (platforms or "cpu")
    if config.device == "cpu" and not is_available:
        raise UserError("eval.device=cpu requires hosts.count=1, and cpu in any JAX_PLATFORMS.")
    is_small = training.members * config.episodes <= _MAX_CPU_EPISODES
    is_faster = is_available and is_small and wrappers.has_kernel(job.env)
    if config.device == "cpu" or (config.device == "auto" and is_faster):
        device_count = max(1, config.episodes // lanes.vector_width())
        return DeviceLayout(jax.devices("cpu")[:device_count], training.members)
    return None


def _select_devices(total: int) -> list[jax.Device]:
    host_count = jax.process_count()
    return [x for n in range(host_count) for x in jax.local_devices(n)[: total // host_count]]


def _warn_of_fixed_devices(requested: int, available: int) -> None:
    if jax.default_backend() == "cpu" and available < requested:
        _log.warning(
            "JAX fixed its number of CPU devices when it started. For %d, call fit before "
            "anything else uses JAX, or set JAX_NUM_CPU_DEVICES.",
            requested,
        )
