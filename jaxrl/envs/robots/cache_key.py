"""The parts of a physics kernel's cache key. Exclusions from it are explicit."""

import functools
import hashlib
import importlib.metadata
from pathlib import Path

import jax
import mujoco
import numpy as np

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
# Layers that the physics cannot import, and rewards and observations, which lie outside the kernel.
_EXCLUDED_SOURCES = "algos/", "networks/", "runner/", "viz/", "envs/robots/gymnasium_v5.py"
# These set where programs are cached, logged or placed, which differs between commands.
_EXCLUDED_OPTION_PREFIXES = (
    *("jax_compilation_cache_", "jax_persistent_cache_", "jax_enable_compilation_cache"),
    *("jax_num_cpu_devices", "jax_default_device", "jax_platform", "jax_cpu_"),
    *("jax_log_", "jax_logging_", "jax_explain_", "jax_traceback_"),
)
_LIBRARIES = "mujoco", "mujoco-mjx", "jaxlib", "numpy"


def hash_physics(model: mujoco.MjModel) -> str:
    return f"{hash_model(model)} {hash_code()}"


def hash_model(model: mujoco.MjModel) -> str:
    """Covers every field of the compiled model, and its options."""
    compiled = np.empty(mujoco.mj_sizeModel(model), np.uint8)
    mujoco.mj_saveModel(model, None, compiled)
    return hashlib.sha256(compiled.tobytes()).hexdigest()


@functools.cache
def hash_code(package_directory: Path = _PACKAGE_DIRECTORY) -> str:
    """Covers the package's source files, and the versions of the libraries that they trace."""
    digest = hashlib.sha256(repr(list(map(importlib.metadata.version, _LIBRARIES))).encode())
    for path in sorted(package_directory.rglob("*.py")):
        if not path.relative_to(package_directory).as_posix().startswith(_EXCLUDED_SOURCES):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def get_version(library: str) -> str | None:
    """None for an optional library that is not installed."""
    return next((x.version for x in importlib.metadata.distributions(name=library)), None)


def describe_jax_options() -> str:
    """JAX's options, such as x64, with the values that they have in this thread."""
    options = sorted(jax.config.values.items())
    return repr([pair for pair in options if not pair[0].startswith(_EXCLUDED_OPTION_PREFIXES)])
