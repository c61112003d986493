"""Adapts Brax's environments (Freeman et al. 2021, arXiv:2106.13281)."""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs import imports
from jaxrl.envs.batching import apply_engine
from jaxrl.envs.precision import full_precision
from jaxrl.envs.protocol import Env, TimeStep
from jaxrl.envs.robots import models
from jaxrl.envs.spaces import Box, Spec
from jaxrl.envs.wrappers import wrap
from jaxrl.settings.env import EnvConfig
from jaxrl.settings.errors import make_unknown_name_error

with imports.suppress_output(), imports.defer_warp():
    from brax import envs

# Brax checks at each reset that all geoms have one `solmix`, a field that MuJoCo 4 lacks.
mujoco.MjModel.geom_solmix = property(lambda model: np.ones(model.ngeom))

# Swimmer is left out: its fluid forces call a JAX function that no longer exists.
TASKS = (
    *("ant", "halfcheetah", "hopper", "humanoid", "humanoidstandup", "inverted_double_pendulum"),
    *("inverted_pendulum", "pusher", "reacher", "walker2d"),
)


class BraxEnv:
    """Omits Brax's wrappers, whose auto-reset would start every episode from the same state."""

    @full_precision()
    def __init__(self, name: str, backend: str) -> None:
        if name not in TASKS:
            raise make_unknown_name_error("Brax environment", name, TASKS)
        with imports.suppress_output(), models.suppress_warnings():
            self._env = envs.get_environment(name, backend=backend)
        _, first = jax.eval_shape(self.reset, jax.eval_shape(jax.random.key, 0))
        # Brax's tasks scale their actions themselves.
        self.spec = Spec(first.obs.shape, Box.unit(self._env.action_size), max_steps=1000)
        self.mj_model, self.step_seconds = self._env.sys.mj_model, float(self._env.dt)

    def reset(self, key: jax.Array) -> tuple[Any, TimeStep]:
        with full_precision(), imports.suppress_output():
            state = self._env.reset(key)
        return state.pipeline_state, TimeStep.first(state.obs)

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, TimeStep]:
        # These environments read only `pipeline_state`, so no other field is carried.
        zero = jnp.zeros((), jnp.float32)
        with full_precision(), imports.suppress_output():
            next_state = self._env.step(envs.State(state, None, zero, zero), action)
        reward = jnp.asarray(next_state.reward, jnp.float32)
        terminated = jnp.asarray(next_state.done, bool)
        return next_state.pipeline_state, TimeStep(next_state.obs, reward, terminated)

    def get_pose(self, state: Any) -> dict[str, Any]:
        return {"qpos": state.q}


def make_env(task: str, config: EnvConfig) -> Env:
    env = wrap(BraxEnv(task, config.backend or "positional"), config.max_steps)
    return apply_engine(env, config, prefers_kernel=True)
