"""MJX's JAX implementation, under plain `jax.vmap` or as one lanes kernel."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco

from jaxrl import lanes
from jaxrl.envs.precision import full_precision
from jaxrl.envs.robots import cache_key
from jaxrl.envs.robots.engines.interface import RK4_STAGE_COUNT, STATE_FIELDS, Engine, Fields


class VmapEngine(Engine):
    """Its loops over frames and stages have fixed lengths, as reverse-mode gradients require."""

    name = "vmap"

    def advance(self, inputs: Fields, frame_count: int, is_needed: jax.Array) -> Fields:
        return self._run(inputs, self._count_frames(frame_count, is_needed), RK4_STAGE_COUNT)

    def forward(self, inputs: Fields, is_needed: jax.Array) -> Fields:
        # The first stage of a step is the forward pass.
        outputs = self._run(inputs, self._count_frames(1, is_needed), 1)
        outputs |= self.get_defaults(["time"]) | inputs
        return {name: outputs[name] for name in self.derived}

    def _count_frames(self, frame_count: int, is_needed: jax.Array) -> int | jax.Array:
        return frame_count

    def _run(self, inputs: Fields, frame_count: Any, stage_count: Any) -> Fields:
        from jaxrl.envs.robots import mjx_patches

        def step_frame(_: jax.Array, fields: Fields) -> Fields:
            state = {name: fields[name] for name in STATE_FIELDS if name in fields}
            stepped = mjx_patches.step(model, data.replace(**state), stage_count)
            return mjx_patches.get_fields(stepped, fields)

        defaults = self.get_defaults(self.get_output_names(inputs))
        with full_precision():
            model, data = mjx_patches.put_model_and_data(self.model, inputs)
            initial = {name: inputs.get(name, x) for name, x in defaults.items()}
            return jax.lax.fori_loop(0, frame_count, step_frame, initial)


class LanesEngine(VmapEngine):
    """The lengths of those loops are arguments, so that one kernel serves steps and resets."""

    name = "lanes"

    def __init__(self, model: mujoco.MjModel, frame_count: int, derived: Iterable[str]) -> None:
        super().__init__(model, frame_count, derived)
        self._get_kernel = functools.cache(self._make_kernel)

    def _count_frames(self, frame_count: int, is_needed: jax.Array) -> jax.Array:
        return jnp.where(is_needed, frame_count, 0)

    def _run(self, inputs: Fields, frame_count: Any, stage_count: Any) -> Fields:
        # Read at each call, since a context manager such as `jax.enable_x64` changes them.
        kernel = self._get_kernel(cache_key.describe_jax_options())
        return kernel(inputs, jnp.int32(frame_count), jnp.int32(stage_count))

    def _make_kernel(self, jax_options: str) -> Callable[..., Fields]:
        def physics(inputs: Fields, frame_count: jax.Array, stage_count: jax.Array) -> Fields:
            return VmapEngine._run(self, inputs, frame_count, stage_count)

        # With a key, a warm start need not import MJX.
        return lanes.vectorize(
            physics,
            key=f"{self.derived} {cache_key.hash_physics(self.model)} {jax_options}",
            results_like=lambda inputs, *_: self.get_defaults(self.get_output_names(inputs)),
        )
