"""Environment names, available without importing their suites."""

import re

GYMNASIUM_IDS = {
    "hopper": "Hopper-v5",
    "halfcheetah": "HalfCheetah-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "humanoid": "Humanoid-v5",
    "swimmer": "Swimmer-v5",
    "reacher": "Reacher-v5",
    "inverted_pendulum": "InvertedPendulum-v5",
    "inverted_double_pendulum": "InvertedDoublePendulum-v5",
}
MUJOCO = tuple(GYMNASIUM_IDS)
PASSED_AS_OBJECT = (
    "own"  # The stored placeholder for a component that was passed to `fit` as an object.
)
WITH_SPEECH = tuple(
    f"mpe/simple_{name}" for name in ("crypto", "reference", "speaker_listener", "world_comm")
)


def is_custom(name: str) -> bool:
    return name == PASSED_AS_OBJECT or is_import_path(name)


def is_import_path(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.]*:\w+", name))


def may_be_same_object(first: str | None, second: str | None) -> bool:
    """Whether one is the placeholder for an object, and the other could be its import path."""
    return (
        PASSED_AS_OBJECT in (first, second) and is_custom(first or "") and is_custom(second or "")
    )
