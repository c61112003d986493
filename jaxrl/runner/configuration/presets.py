"""Selects and merges the tuned presets of a run. docs/settings.md has their order and format."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxrl.settings import files, suites
from jaxrl.settings.algorithms import VARIANTS
from jaxrl.settings.errors import UserError
from jaxrl.settings.fields import find_keys, walk
from jaxrl.settings.run import RunConfig

Hardware = Literal["cpu", "accelerator"]

_DIRECTORY = Path(__file__).parents[2] / "presets"
_ACCELERATOR_SCALE = 8


class PresetKey(NamedTuple):
    """The path of one preset in its file."""

    task: str  # A task, a suite or "all".
    hardware: str  # Or "reference" or "locomotion".
    algo: str  # An algorithm, its family or "all".

    def __str__(self) -> str:
        return ".".join(self)


class Selection(NamedTuple):
    presets: list[PresetKey]  # From the most general to the most specific.
    scaled_keys: tuple[str, ...] = ()
    note: str = ""

    def describe(self) -> str:
        text = ", ".join(map(str, self.presets)) or "none, so the settings are untuned defaults"
        if self.scaled_keys:
            text += f"; {', '.join(self.scaled_keys)} are multiplied by {_ACCELERATOR_SCALE}"
        return f"Presets: {text}. {self.note}".rstrip()

    def scale_sizes(self, config: RunConfig) -> dict[str, int]:
        """Returns the sizes scaled for an accelerator, on which larger batches cost little time."""
        return {k: _ACCELERATOR_SCALE * x for k, _, x in walk(config) if k in self.scaled_keys}


@functools.cache
def read_presets() -> dict[PresetKey, Mapping[str, Any]]:
    return {
        PresetKey(task, hardware, algo): settings
        for path in sorted(_DIRECTORY.glob("*.yaml"))
        for task, sections in files.read(path).items()
        for hardware, presets in sections.items()
        for algo, settings in presets.items()
    }


def merge_presets(keys: list[PresetKey]) -> dict[str, Any]:
    """Returns their settings by dotted key. A preset overrides earlier ones and the one
    it extends."""
    merged: dict[str, Any] = {}
    for key in keys:
        settings = dict(read_presets()[key])
        if parent := settings.pop("extends", None):
            task, algo, hardware = (*parent, key.hardware)[:3]
            merged |= merge_presets([PresetKey(task, hardware, algo)])
        merged |= files.flatten_to_overrides(settings)
    return merged


def find_presets(hardware: str, algo: str, task: str) -> list[PresetKey]:
    """Returns the presets that apply, from the most general to the most specific."""
    if hardware in ("reference", "locomotion"):
        algos = sorted({key.algo for key in read_presets() if key.hardware == hardware})
        if algo not in algos:
            raise UserError(
                f"preset={hardware} is for {', '.join(algos)}. For {algo}, preset=none is untuned."
            )
    keys = [
        PresetKey(task_scope, hardware, algo_scope)
        for task_scope in dict.fromkeys(["all", task.partition("/")[0], task])
        for algo_scope in dict.fromkeys(["all", VARIANTS[algo].config_type.family, algo])
    ]
    return [key for key in keys if key in read_presets()]


def select_presets(algo: str, values: Mapping[str, Any], hardware: Hardware) -> Selection:
    """Selects the presets of the built-in `algo`, for a new run with the user's `values`.

    An accelerator's large batches need a long run. So with `preset=auto`, a run that is shorter
    than its accelerator preset gets the CPU's, and sizes are scaled only if the user sets none.
    """
    env = values.get("env", RunConfig.env.name)
    task = f"{env}/{values['env.level']}" if values.get("env.level") else env
    preset = values.get("preset", "auto")
    if (section := hardware if preset == "auto" else preset) != "accelerator":
        return Selection(find_presets(section, algo, task))

    defaults = RunConfig(algo=VARIANTS[algo].config_type())
    size_keys = tuple(find_keys(defaults, "scales_on_accelerator"))
    given_sizes = ", ".join(key for key in size_keys if key in values)
    cpu_presets, accelerator_presets = (find_presets(x, algo, task) for x in ("cpu", "accelerator"))
    # Stepping on the host dominates, so larger batches gain nothing.
    if suites.get_suite(env).runs_on_host and not (preset == "accelerator" and accelerator_presets):
        return Selection(cpu_presets)
    is_accelerator_task = not cpu_presets and any(key.task != "all" for key in accelerator_presets)
    if accelerator_presets and (
        preset == "accelerator"
        or is_accelerator_task
        or not _is_shorter(values, accelerator_presets)
    ):
        return Selection(accelerator_presets)
    if not given_sizes:
        return Selection(cpu_presets, size_keys)
    note = f"With {given_sizes} set, the other sizes are the same as on a CPU."
    if accelerator_presets:
        note += f" Add preset=accelerator for {', '.join(map(str, accelerator_presets))}."
    return Selection(cpu_presets, note=note)


def _is_shorter(values: Mapping[str, Any], keys: list[PresetKey]) -> bool:
    """Whether the user's `total_steps` is below that of the presets."""
    total_steps, preset_steps = values.get("total_steps"), merge_presets(keys).get("total_steps", 0)
    return isinstance(total_steps, int | float) and total_steps < preset_steps
