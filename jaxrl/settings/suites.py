"""One record for each suite of environments, known without importing the suite."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from jaxrl.settings.errors import UserError, make_unknown_name_error
from jaxrl.settings.tasks import GYMNASIUM_IDS, WITH_SPEECH, is_custom

_JAX_ENGINES = "lanes", "vmap"
_SCALES = "mass_scale", "friction_scale", "motor_scale"
_WITH_OPPONENTS = "predator_prey", "deception"


@dataclass(frozen=True)
class Suite:
    """What the settings and the runner must know of a suite.

    Attributes:
        factory: The import path of `make_env(task, config)`, which returns the wrapped task.
        description: For `--help`, if its tasks are named `<suite>/<id>`.
        tasks: Its tasks that have a short name, each with its id and its description.
        library: The distribution whose version is checked before it is imported.
        options: The settings under `env.` that all of its tasks take.
        task_options: Those that only some take, with the names of these tasks.
        engines: The values of `env.engine` beside auto. It has none if it runs on the host.
        has_tracked_sources: Whether all that its programs depend on is in imported modules,
            so that a repeated command can load them without tracing.
    """

    factory: str
    description: str | None = None
    tasks: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    library: str | None = None
    options: tuple[str, ...] = ()
    task_options: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    engines: tuple[str, ...] = _JAX_ENGINES
    has_tracked_sources: bool = True

    @property
    def runs_on_host(self) -> bool:
        return not self.engines

    def list_options(self, task_name: str) -> list[str]:
        specific = (key for key, names in self.task_options.items() if task_name in names)
        return [*self.options, *specific]


SUITES = {
    "mujoco": Suite(
        "jaxrl.envs.robots.gymnasium_v5:make_env",
        tasks={name: (name, f"Gymnasium's {task_id}") for name, task_id in GYMNASIUM_IDS.items()},
        library="mujoco-mjx",
        options=_SCALES,
        engines=(*_JAX_ENGINES, "warp", "mujoco"),
    ),
    "junction": Suite(
        "jaxrl.envs.traffic_junction:make_env",
        tasks={"traffic_junction": ("", "Cars that must cross junctions blind; see env.level")},
        options=("num_agents", "level", "vision", "add_rate", "curriculum"),
    ),
    "particles": Suite(
        "jaxrl.envs.particles:make_env",
        tasks={
            "navigation": ("", "Agents spread over as many landmarks, seeing only the nearest"),
            "predator_prey": ("", "Predators chase faster prey; see env.opponents"),
            "deception": ("", "A team hides which landmark is its goal; see env.opponents"),
        },
        options=("num_agents",),
        task_options={
            "num_opponents": _WITH_OPPONENTS,
            "opponents": _WITH_OPPONENTS,
            "curriculum": ("predator_prey",),
        },
    ),
    "atari": Suite(
        "jaxrl.envs.adapters.atari:make_env",
        "An Atari game such as pong, emulated on the host",
        library="ale-py",
        engines=(),
    ),
    "brax": Suite(
        "jaxrl.envs.adapters.brax:make_env",
        "A task of Brax",
        library="brax",
        options=("backend",),
        has_tracked_sources=False,  # It reads its model files itself.
    ),
    "gym": Suite(
        "jaxrl.envs.adapters.gym:make_env",
        "Any Gymnasium environment, stepped on the host",
        library="gymnasium",
        options=("kwargs",),
        engines=(),
    ),
    "gymnax": Suite(
        "jaxrl.envs.adapters.gymnax:make_env",
        "A task of gymnax",
        tasks={
            "cartpole": ("CartPole-v1", "CartPole-v1, from gymnax"),
            "pendulum": ("Pendulum-v1", "Pendulum-v1, from gymnax"),
        },
        library="gymnax",
    ),
    "minatar": Suite(
        "jaxrl.envs.adapters.gymnax:make_minatar_env",
        "A MinAtar game such as breakout",
        library="gymnax",
    ),
    "mpe": Suite(
        "jaxrl.envs.adapters.mpe:make_env",
        "A particle scenario of JaxMARL, such as simple_spread",
        library="jaxmarl",
        task_options={"num_agents": ("mpe/simple_spread",), "speech": WITH_SPEECH},
        has_tracked_sources=False,  # JaxMARL's modules are removed from `sys.modules`.
    ),
    "playground": Suite(
        "jaxrl.envs.adapters.playground:make_env",
        "A task of MuJoCo Playground, such as CheetahRun",
        library="playground",
        options=(
            "kwargs",
            "privileged_obs",
            "randomize",
            "alive_bonus",
            "reward_weights",
            "reward_weight_decay",
        ),
        engines=(*_JAX_ENGINES, "warp", "mujoco"),
        has_tracked_sources=False,  # It reads its model files itself.
    ),
    # What it accepts depends on the object, which `make_env` checks.
    "custom": Suite(
        "jaxrl.envs.adapters.custom:make_env",
        options=("kwargs", *_SCALES),
        engines=(*_JAX_ENGINES, "warp", "mujoco"),
    ),
}


def locate_task(name: str) -> tuple[str, str]:
    """The key in `SUITES` of the suite that has the task `env=name`, and the task's id there."""
    prefix, _, task = name.partition("/")
    if prefix == "gym" and task.startswith("ALE/"):
        raise UserError("Atari games have a suite of their own, such as env=atari/pong.")
    if prefix == "gym" and not re.fullmatch(r"(\w[\w.]*:)?[^:]*", task):
        raise UserError(f"Expected env=gym/<id> or env=gym/<module>:<id>, not '{name}'.")
    if task and prefix in SUITES and SUITES[prefix].description:
        return prefix, task
    if is_custom(name):
        return "custom", name
    if ":" in name or name.endswith((".py", ".xml")):
        raise UserError(f"Name your own task as env=<module>:<name>, not '{name}'.")
    for key, suite in SUITES.items():
        if name in suite.tasks:
            return key, suite.tasks[name][0] or name
    raise make_unknown_name_error("env", name, describe_tasks())


def get_suite(name: str) -> Suite:
    return SUITES[locate_task(name)[0]]


def describe_tasks() -> dict[str, str]:
    """Each short name and `<suite>/<id>`, with its description."""
    named = {name: text for x in SUITES.values() for name, (_, text) in x.tasks.items()}
    return named | {f"{key}/<id>": x.description for key, x in SUITES.items() if x.description}


def list_tasks_with_option(option: str) -> list[str]:
    names: list[str] = []
    custom = "any Robot" if option in _SCALES else "custom tasks"
    for key, suite in SUITES.items():
        if option in suite.options:
            names += [f"{key}/ tasks"] if suite.description else suite.tasks or [custom]
        names += suite.task_options.get(option, ())
    return names
