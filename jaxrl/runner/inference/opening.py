"""Opens a run for a command, and validates the command's options before JAX is imported."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxrl.runner.configuration import composition, custom_code
from jaxrl.runner.configuration.sweeps import Sweep
from jaxrl.runner.storage import discovery
from jaxrl.runner.storage.run_directory import RunDirectory
from jaxrl.settings.commands import PolicyOptions
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import build
from jaxrl.settings.run import RunConfig


class OpenedRun[Options: PolicyOptions](NamedTuple):
    run: RunDirectory
    config: RunConfig
    options: Options
    objects: dict[str, Any]  # The custom components that were passed as objects.


def open_run[Options: PolicyOptions](
    run_dir: str | os.PathLike[str], schema: type[Options], arguments: Mapping[str, object]
) -> OpenedRun[Options]:
    paths = {key: os.fspath(x) for key, x in arguments.items() if isinstance(x, os.PathLike)}
    values, objects = custom_code.split_objects({**arguments, **paths})
    options, run = build(schema, values), discovery.find_single_run(run_dir)
    settings = run.read_config()
    options.check(settings)
    if settings.custom_algo:
        (algo_type,) = custom_code.load_algorithm_types(options.algo, objects).values()
        settings = settings.override({}, algo_type)
    return OpenedRun(run, settings, options, objects)


def open_run_from_arguments[Options: PolicyOptions](
    arguments: list[str], schema: type[Options]
) -> OpenedRun[Options]:
    """Opens a run from the command line `DIR [SETTING=VALUE ...]`."""
    if not arguments:
        raise UserError("Name a run directory. --help shows how.")
    values = composition.parse(arguments[1:])
    if swept := [key for key, value in values.items() if isinstance(value, Sweep)]:
        raise UserError(f"{swept[0]} takes one value here. A list goes in brackets.")
    return open_run(arguments[0], schema, values)
