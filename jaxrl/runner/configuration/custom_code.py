"""Loads a run's custom components, each passed as an object or named as `module:name`."""

import pkgutil
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxrl.runner.configuration.sweeps import Sweep
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.errors import UserError
from jaxrl.settings.run import COMPONENTS, RunConfig
from jaxrl.settings.tasks import PASSED_AS_OBJECT, is_custom


def split_objects(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the arguments with a placeholder for each object, and those objects by key."""
    objects = {}
    for key in arguments.keys() & {"algo", "env", "comm", *COMPONENTS}:
        value = arguments[key]
        names = value if isinstance(value, Sweep) else [value]
        if any(isinstance(name, str) and name == PASSED_AS_OBJECT for name in names):
            raise UserError(
                f"{key}={PASSED_AS_OBJECT} is the placeholder for an object. "
                "Name it as <module>:<name>."
            )
        if not isinstance(value, str | Sweep | None):
            objects[key] = value
    if "comm" in objects:
        raise UserError(
            "Name a channel as comm='<module>:<Class>'. In a notebook the module is __main__."
        )
    return {**arguments} | dict.fromkeys(objects, PASSED_AS_OBJECT), objects


def load_component(key: str, name: str | None, objects: Mapping[str, Any]) -> Any:
    """Returns `objects[key]`, or else imports `name`. A class is instantiated."""
    component = objects.get(key)
    try:
        component = pkgutil.resolve_name(name) if component is None and name else component
        return component() if isinstance(component, type) else component
    except (ImportError, AttributeError, TypeError, ValueError, SyntaxError) as error:
        raise UserError(f"Cannot load {key}={name}: {error}") from None


def load_algorithm_types(names: Any, objects: Mapping[str, Any]) -> dict[str, type]:
    """Returns the settings class of each custom algorithm in `names`, the value of `algo=`."""
    config_types = {}
    for name in names if isinstance(names, Sweep) else [names]:
        if isinstance(name, str) and is_custom(name):
            from jaxrl.algos import ALGORITHMS, Algorithm

            algorithm = load_component("algo", name, objects)
            if not isinstance(algorithm, Algorithm):
                kind = type(algorithm).__name__
                raise UserError(f"algo={name} must be a jaxrl.algos.Algorithm; got a {kind}.")
            if algorithm.name in VARIANTS and algorithm not in ALGORITHMS.values():
                raise UserError(f"algo={name} needs a new name: {algorithm.name} is built in.")
            config_types[name] = algorithm.run_config_type
    return config_types


def format_resume_command(directory: Path, *configs: RunConfig) -> str:
    resume = f"resume={directory}"
    names: dict[str, dict[str, None]] = {}
    for config in configs:
        for key, name in config.custom_code.items():
            names.setdefault(key, {})[name] = None  # An ordered set.
    joined_names = {key: ",".join(values) for key, values in names.items()}
    if PASSED_AS_OBJECT not in joined_names.values():
        return shlex.join(
            ["python", "-m", "jaxrl.train", resume, *map("=".join, joined_names.items())]
        )
    arguments = [
        resume,
        *(f"{key}={name}" for key, name in joined_names.items() if name != PASSED_AS_OBJECT),
    ]
    objects = [f"{key}=..." for key, name in joined_names.items() if name == PASSED_AS_OBJECT]
    return f"jaxrl.fit({', '.join([*map(repr, arguments), *objects])})"
