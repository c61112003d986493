"""Starts JAX, validates every requested run, and then trains them sequentially."""

import contextlib
import functools
import logging
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax

from jaxrl import envs, jax_internals
from jaxrl.envs.callback_errors import unwrap_callback_errors
from jaxrl.runner.compilation import xla_cache
from jaxrl.runner.configuration import custom_code
from jaxrl.runner.configuration.composition import Request
from jaxrl.runner.parallel import devices, distributed
from jaxrl.runner.parallel.sharding import DeviceLayout
from jaxrl.runner.reporting import console, plotting
from jaxrl.runner.storage import discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.runner.training import placement, validation, warm_start
from jaxrl.runner.training.loop import Loop
from jaxrl.runner.training.results import Callback, CallbackInfo, Result
from jaxrl.runner.training.train_step import Job
from jaxrl.settings.errors import Diverged, RunError, UserError
from jaxrl.settings.run import COMPONENTS, RunConfig

_log = logging.getLogger(__name__)


class _Plan(NamedTuple):
    job: Job
    workers: DeviceLayout
    eval_workers: DeviceLayout | None  # None evaluates on `workers`.
    starting_weights: dict[str, Any] | None
    preset_description: str | None


def train(
    request: Request,
    requested_devices: list[int | Literal["auto"]],
    objects: Mapping[str, Any],
    callback: Callback | None,
    start_time: float,
) -> Result:
    with (
        console.log_to_stderr() as logger,
        xla_cache.use_disk_cache() as suspend_cache,
        distributed.initialize_distributed(request.hosts),
    ):
        hardware = devices.start_backend(*requested_devices)
        configs = request.resolve_configs(hardware)
        if not distributed.is_primary_process():
            logger.setLevel(logging.ERROR)
        _check_hosts_agree(request, configs)
        plans = {
            name: _make_plan(
                x, request.get_resumed_run(name), objects, request.describe_presets(name, hardware)
            )
            for name, x in configs.items()
        }
        for plan in plans.values():
            validation.check_overrides(plan.job, request.override_keys)
        directory = request.resume or Path(
            distributed.broadcast_from_primary(
                lambda: _create_directories(request.run_dir, configs)
            )
        )
        if callback:  # The callback's programs are the caller's, and stay out of jaxrl's cache.
            callback = _wrap_in_context(suspend_cache, callback)
        if "" in plans:
            return _train_one(plans[""], RunDirectory(directory), callback, start_time)
        return _train_sequentially(plans, directory, callback)


def _wrap_in_context(make_context: Callable[[], Any], callback: Callback) -> Callback:
    def call(info: CallbackInfo) -> Any:
        with make_context():
            return callback(info)

    return call


def _train_sequentially(
    plans: dict[str, _Plan], directory: Path, callback: Callback | None
) -> Result:
    results = {}
    for run_number, (name, plan) in enumerate(plans.items(), 1):
        _log.info("Run %d of %d: %s", run_number, len(plans), name)
        devices.clear_jit_caches()
        run, config = RunDirectory(directory / name), plan.job.config
        try:
            results[name] = _train_one(plan, run, callback, time.monotonic())
        except Diverged as error:
            _log.warning("%s", error)
            results[name] = Result(run.path, config, {"diverged": True})
        except KeyboardInterrupt:
            configs = (plan.job.config for plan in plans.values())
            _log.warning(
                "For the whole grid: %s", custom_code.format_resume_command(directory, *configs)
            )
            raise
    if all("diverged" in result.summary for result in results.values()):
        raise Diverged("Every run of the grid diverged.")
    if distributed.is_primary_process():
        plotting.save_curve(directory)
    rows = [
        {"member": name, "return_mean": x.summary.get("return_mean")} for name, x in results.items()
    ]
    return Result(directory, config, {"members": rows}, members=tuple(results.values()))


def _check_hosts_agree(request: Request, configs: dict[str, RunConfig]) -> None:
    saved = [run and run.list_saved_steps() for run in map(request.get_resumed_run, configs)]
    first, *others = distributed.all_gather_json([repr(configs), saved])
    if any(other != first for other in others):
        raise UserError(
            "The hosts differ in their settings or their checkpoints. Give all the same command "
            "and a shared directory, or add hosts.count=1 to let each train alone."
        )


def _make_plan(
    config: RunConfig,
    resumed: RunDirectory | None,
    objects: Mapping[str, Any],
    preset_description: str | None,
) -> _Plan:
    config.check_sizes()
    components = {
        key: custom_code.load_component(key, getattr(config, key), objects) for key in COMPONENTS
    }
    env = envs.from_config(config.env, objects.get("env"))
    job = Job(config, warm_start.match_stored_actions(env, config, resumed), components)
    workers = placement.choose_layout(job)
    validation.check_job(job, workers)
    eval_workers = placement.choose_evaluation_layout(job, workers)
    has_checkpoint = resumed and resumed.list_saved_steps()
    starting_weights = None if has_checkpoint else warm_start.load_starting_weights(job)
    return _Plan(job, workers, eval_workers, starting_weights, preset_description)


def _create_directories(run_dir: str | None, configs: dict[str, RunConfig]) -> str:
    """Writes the config.yaml of every run of a grid, so that a resume finds them all."""
    directory = discovery.create_run_directory(run_dir, configs.get("")).path
    with RunDirectory(directory).wrap_write_errors():
        for name in filter(None, configs):
            RunDirectory(directory / name).truncate_to_step(configs[name], 0)
    return str(directory)


def _train_one(
    plan: _Plan, run: RunDirectory, callback: Callback | None, start_time: float
) -> Result:
    devices.log_devices(plan.workers)
    if plan.preset_description:
        _log.info("%s", plan.preset_description)
    with contextlib.ExitStack() as stack:
        distributed.broadcast_from_primary(functools.partial(stack.enter_context, run.lock()))
        if distributed.is_primary_process():
            stack.enter_context(plotting.save_curve_on_exit(run.path))
        loop = Loop(plan.job, plan.workers, plan.eval_workers, run, start_time, callback)
        try:
            with unwrap_callback_errors():
                return loop.train(plan.starting_weights)
        except jax.errors.JaxRuntimeError as error:
            if not jax_internals.is_out_of_memory(error):
                raise
            raise RunError(
                f"The devices ran out of memory. {validation.OUT_OF_MEMORY_ADVICE}"
            ) from error
