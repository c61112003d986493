"""Finds a task by its name. A suite is imported only when one of its tasks is asked for."""

import pkgutil
from typing import Any

from jaxrl.envs import imports
from jaxrl.envs.host import HostEnv
from jaxrl.envs.protocol import Env
from jaxrl.settings import suites, tasks
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.fields import build


def make(name: Any, **settings: object) -> Env | HostEnv:
    """The task that `env=name` trains on, with its time limit, statistics and automatic resets.

    In place of a name, it takes a task of your own. `settings` are those under `env.` on the
    command line, such as `max_steps` and `engine`.
    """
    is_name = isinstance(name, str)
    config = build(
        EnvConfig, {"name": name if is_name else tasks.PASSED_AS_OBJECT, **settings}, "env."
    )
    return from_config(config, None if is_name else name)


def from_config(config: EnvConfig, task_object: Any = None) -> Env | HostEnv:
    """`task_object` is the object that a custom task's name stands for, if the caller has it."""
    key, task = suites.locate_task(config.name)
    suite = suites.SUITES[key]
    if suite.library:
        imports.check_version(suite.library)
    is_object = key == "custom" and task_object is not None
    return pkgutil.resolve_name(suite.factory)(task_object if is_object else task, config)
