"""Applies `env.engine`: one lanes kernel for an environment's whole step, or plain `jax.vmap`."""

from jaxrl.envs.host import HostEnv
from jaxrl.envs.protocol import Env
from jaxrl.envs.wrappers import Vectorized
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import UserError


def apply_engine(env: Env, config: EnvConfig, prefers_kernel: bool | None = None) -> Env:
    """Applies `config.engine` to `env`, which is already wrapped.

    `prefers_kernel` resolves `auto`. By default it is true for a single agent without a grid
    observation, since the kernel of a grid or of a large team takes too long to compile.
    """
    if prefers_kernel is None:
        has_grid = any(len(part.shape) >= 2 for part in env.spec.obs_fields)
        prefers_kernel = not (env.spec.team_shape or has_grid)
    is_automatic = config.engine == "auto"
    uses_kernel = config.engine == "lanes" or (is_automatic and prefers_kernel)
    return Vectorized(env, is_automatic) if uses_kernel else env


def apply_host_engine(env: HostEnv, config: EnvConfig) -> HostEnv:
    """Returns `env` unchanged: a host environment batches its own steps, so it has no engine."""
    if config.engine != "auto":
        raise UserError(
            f"env={config.name} runs on the host and requires env.engine=auto; "
            f"got env.engine={config.engine}."
        )
    return env
