"""A run's host-side state, which checkpoints store as metadata, and its final summary."""

import dataclasses
import importlib.metadata
import platform
from dataclasses import dataclass
from typing import Any, Self

import jaxrl

_LIBRARIES = "jax jaxlib flax optax llvmlite mujoco mujoco-mjx gymnasium gymnax brax"


@dataclass
class _Metadata:
    @classmethod
    def from_metadata(cls, metadata: dict[str, Any]) -> Self:
        return cls(**{field.name: metadata[field.name] for field in dataclasses.fields(cls)})


@dataclass
class Timings(_Metadata):
    """Durations in seconds. Each checkpoint stores them, so they accumulate over resumes."""

    seconds: float = 0.0
    startup_seconds: float = 0.0  # Until the first step, including compilation.
    compile_seconds: float = 0.0
    train_seconds: float = 0.0


@dataclass
class MemberState(_Metadata):
    """The best evaluation and the pending metrics of one member."""

    best_step: int | None = None
    best_return: float | None = None
    # Sums, not yet logged.
    pending_metrics: dict[str, float] = dataclasses.field(default_factory=dict)


def build_summary(timings: Timings, steps: int, devices: list[str]) -> dict[str, object]:
    """Returns the contents of summary.json, apart from the evaluation scores."""
    versions = {"jaxrl": jaxrl.__version__, "python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _LIBRARIES.split()}
    extras = (importlib.metadata.distributions(name=name) for name in ("ale-py", "jaxmarl"))
    versions |= {extra.name: extra.version for distributions in extras for extra in distributions}
    return {
        "steps": steps,
        "wall_seconds": timings.seconds,
        "startup_seconds": timings.startup_seconds,
        "compile_seconds": timings.compile_seconds,
        "steps_per_second": steps / timings.train_seconds,
        "versions": versions,
        "devices": devices,
    }
