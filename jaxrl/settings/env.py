"""The settings of a task."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from jaxrl.settings import suites
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import Validated, find_keys, setting

EngineName = Literal["auto", "lanes", "warp", "mujoco", "vmap"]


@dataclass(frozen=True)
class EnvConfig(metaclass=Validated):
    name: str = setting(
        "hopper", "The task; choose it with env=.", affects_learning=False, resumable=True
    )
    max_steps: int | None = setting(
        None, "Time limit; null is the task's own.", low=1, high=2**31 - 1
    )
    engine: EngineName = setting(
        "auto",
        "What simulates the task; auto takes the fastest that is right for it.",
        affects_learning=False,
        resumable=True,
    )
    backend: Literal["positional", "spring", "generalized", "mjx"] | None = setting(
        None, "The physics of a brax/ task; null is positional."
    )
    kwargs: dict[str, Any] | None = setting(
        None,
        "env.kwargs.<name>=VALUE: an argument of the task's factory, or a playground/ override.",
    )
    privileged_obs: bool | None = setting(
        None, "The critic also gets a playground/ task's privileged_state; null is false."
    )
    randomize: bool | None = setting(
        None, "A playground/ task's domain randomiser samples each episode's model; null is false."
    )
    alive_bonus: float | None = setting(
        None, "A playground/ robot trains on its unclipped reward plus this much per second.", low=0
    )
    reward_weights: dict[str, Any] | None = setting(
        None, "env.reward_weights.<term>=FACTOR multiplies that term of its training reward."
    )
    reward_weight_decay: float | None = setting(
        None,
        "Those factors move linearly to 1 over this fraction of the run; null keeps them.",
        low=1e-6,
    )
    mass_scale: tuple[float, ...] | None = setting(
        None,
        "[low,high] of a robot's factors on each body's mass, drawn each episode.",
        low=1e-6,
        is_scale_range=True,
    )
    friction_scale: tuple[float, ...] | None = setting(
        None, "[low,high] of a robot's factor on all friction.", low=1e-6, is_scale_range=True
    )
    motor_scale: tuple[float, ...] | None = setting(
        None, "[low,high] of a robot's factors on each motor's force.", low=0, is_scale_range=True
    )
    num_agents: int | None = setting(
        None,
        "Agents on the first side, or slots for cars; null is the task's own.",
        low=1,
        high=1024,
    )
    num_opponents: int | None = setting(
        None, "Prey or seekers; null is a third of num_agents, rounded up.", low=1, high=1024
    )
    opponents: Literal["learned", "scripted"] | None = setting(
        None, "Who plays the prey or the seekers; null is learned."
    )
    speech: bool | None = setting(None, "false silences an mpe/ scenario's speakers; null is true.")
    level: Literal["easy", "medium", "hard"] | None = setting(
        None, "The map of traffic_junction; null is easy."
    )
    vision: int | None = setting(None, "How many cells away a car sees; null is 0.", low=0, high=17)
    add_rate: float | None = setting(
        None, "Probability of a new car at each entry and step; null is the level's.", low=0, high=1
    )
    curriculum: bool | None = setting(
        None, "Training starts with fewer cars, or slower scripted prey; null is true."
    )

    def __post_init__(self) -> None:
        suite = suites.get_suite(self.name)
        for option in self.list_unused_options():
            if getattr(self, option) not in (None, {}):
                names = ", ".join(suites.list_tasks_with_option(option))
                raise UserError(f"env.{option} is for {names} only, not {self.name}.")
        for name, bounds in self.scale_ranges.items():
            if len(bounds) != 2 or bounds[0] > bounds[1]:
                raise UserError(f"env.{name} needs a low and a high factor, such as [0.8,1.2].")
        for name, weight in (self.reward_weights or {}).items():
            if type(weight) not in (int, float) or not math.isfinite(weight):
                raise UserError(f"env.reward_weights.{name} must be a number; got {weight!r}.")
        if self.reward_weight_decay is not None and not self.reward_weights:
            raise UserError("env.reward_weight_decay requires env.reward_weights.<term>=FACTOR.")
        if self.curriculum and self.name == "predator_prey" and self.opponents != "scripted":
            raise UserError("env.curriculum slows scripted prey: add env.opponents=scripted.")
        if suite.engines and self.engine not in ("auto", *suite.engines):
            raise UserError(
                f"env.engine={self.engine} needs a MuJoCo model, as a Robot has. For {self.name}, "
                f"choose from: auto, {', '.join(suite.engines)}."
            )

    def list_unused_options(self) -> list[str]:
        """The settings that only other tasks take."""
        used = "name", "max_steps", "engine", *suites.get_suite(self.name).list_options(self.name)
        return [name for name in vars(self) if name not in used]

    @property
    def scale_ranges(self) -> dict[str, tuple[float, ...]]:
        return {
            k: x for k in find_keys(self, "is_scale_range") if (x := getattr(self, k)) is not None
        }
