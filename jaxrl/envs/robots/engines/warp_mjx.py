"""MuJoCo Warp through MJX: on an NVIDIA GPU, or slowly on Warp's CPU device."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import warp
from mujoco import mjx

from jaxrl.envs import callback_errors, imports
from jaxrl.envs.robots import mjx_patches
from jaxrl.envs.robots.engines import warp_buffers, warp_patches  # noqa: F401
from jaxrl.envs.robots.engines.interface import RK4_STAGE_COUNT, Engine, Fields, disable_sleep
from jaxrl.settings.errors import RunError
from jaxrl.settings.paths import get_cache_directory


class WarpEngine(Engine):
    """Each call starts from new `mjx.Data`, so that its results depend only on its inputs."""

    name = "warp"

    def __init__(self, model: mujoco.MjModel, frame_count: int, derived: Iterable[str]) -> None:
        super().__init__(disable_sleep(model), frame_count, derived)
        if model.nhistory or model.nplugin:
            raise NotImplementedError("delays and plugins have state that is not in the inputs")
        self.buffer_sizes = warp_buffers.get_buffer_sizes(self.model)
        with jax.core.eval_context(), imports.suppress_output():
            options = {"impl": "warp", "device": _initialize_warp()}
            nominal = mjx.put_model(self.model, **options).tree_replace({
                "opt._impl.warn_overflow": 0,
                "opt._impl.run_rne_postconstraint": "cfrc_ext" in self.derived,
            })  # fmt: skip
            row_count = self.buffer_sizes.row_count
            blank = mjx.make_data(self.model, naconmax=1, njmax=row_count, **options)
            # As NumPy arrays, they are constants that are committed to no device.
            self._nominal, self._blank = jax.device_get((nominal, blank))
        self._get_step = functools.cache(
            lambda count: _merge_batch_axes(functools.partial(self._step_worlds, count))
        )
        self._forward = _merge_batch_axes(self._forward_worlds)

    def advance(self, inputs: Fields, frame_count: int, is_needed: jax.Array) -> Fields:
        return self._get_step(frame_count)(inputs, is_needed)

    def forward(self, inputs: Fields, is_needed: jax.Array) -> Fields:
        return self._forward(inputs, is_needed)

    def _step_worlds(self, frame_count: int, inputs: Fields, is_needed: jax.Array) -> Fields:
        def step_world(fields: Fields) -> tuple[Fields, jax.Array]:
            def step_frame(_: jax.Array, carry: tuple[Any, jax.Array]) -> tuple[Any, jax.Array]:
                data, flags = carry
                stepped = _step_frame(model, data)
                # A world that has diverged may overflow, but its episode ends anyway.
                return stepped, flags | _is_stable(data) * stepped._impl.overflow

            model, data = self._put_world(fields, len(inputs["ctrl"]))
            data, flags = jax.lax.fori_loop(0, frame_count, step_frame, (data, jnp.int32(0)))
            return self._get_fields(data, self.get_output_names(fields)), flags

        return jax.lax.cond(
            is_needed.any(),
            lambda: self._check_overflow(*jax.vmap(step_world)(inputs)),
            lambda: jax.vmap(lambda x: self.get_defaults(self.get_output_names(x)))(inputs),
        )

    def _forward_worlds(self, inputs: Fields, is_needed: jax.Array) -> Fields:
        def forward_world(fields: Fields, is_world_needed: jax.Array) -> tuple[Fields, jax.Array]:
            model, data = self._put_world(fields, len(is_needed))
            data = _run_stage(mjx.forward, model, data)
            return self._get_fields(data, self.derived), is_world_needed * data._impl.overflow

        return jax.lax.cond(
            is_needed.any(),
            lambda: self._check_overflow(*jax.vmap(forward_world)(inputs, is_needed)),
            lambda: jax.vmap(lambda _: self.get_defaults(self.derived))(is_needed),
        )

    def _put_world(self, fields: Fields, world_count: int) -> tuple[Any, Any]:
        """MJX's model and data for one of `world_count` worlds."""
        blank = warp_buffers.resize_buffers(self._blank, self.buffer_sizes, world_count)
        return mjx_patches.set_fields(self.model, self._nominal, blank, fields)

    def _get_fields(self, data: Any, names: Iterable[str]) -> Fields:
        return mjx_patches.get_fields(data, self.get_defaults(names))

    def _check_overflow(self, outputs: Fields, flags: jax.Array) -> Fields:
        """Returns `outputs`. The host is called only if one of `flags` [world] is set."""
        report_error = callback_errors.get_error_reporter()

        def report_overflow(flags: np.ndarray) -> np.bool:
            combined = int(np.bitwise_or.reduce(np.asarray(flags)))
            report_error(RunError(warp_buffers.describe_overflow(combined, self.buffer_sizes)))
            return np.False_

        true = jnp.array(True)
        is_valid = jax.lax.cond(
            flags.any(), lambda: jax.pure_callback(report_overflow, true, flags), lambda: true
        )
        # The outputs depend on the callback, so that it is not eliminated as dead code.
        return {name: jnp.where(is_valid, x, jnp.nan) for name, x in outputs.items()}


def _initialize_warp() -> jax.Device:
    """Returns the device to simulate on. Warp reads its settings whenever it loads a kernel."""
    if warp.config.log_level == warp.LOG_INFO:
        warp.config.log_level = warp.LOG_ERROR
    if not (warp.config.kernel_cache_dir or os.environ.get("WARP_CACHE_PATH")):
        warp.config.kernel_cache_dir = str(get_cache_directory() / "warp")
    device = jax.local_devices()[0]
    # Its native library warns that there is no CUDA driver, which only matters on a GPU.
    with _discard_stderr() if device.platform == "cpu" else contextlib.nullcontext():
        warp.init()
    if device.platform != "cpu" and not warp.is_cuda_available():
        raise NotImplementedError(f"Warp {warp.__version__} cannot use the {device.device_kind}")
    return device


@contextlib.contextmanager
def _discard_stderr() -> Iterator[None]:
    original = os.dup(2)
    try:
        with open(os.devnull, "wb") as null:
            os.dup2(null.fileno(), 2)
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)


def _step_frame(model: Any, data: Any) -> Any:
    if model.opt.integrator != mjx.IntegratorType.RK4:
        return _run_stage(mjx.step, model, data)

    # Warp's own RK4 reports the overflow and the sensors of its last stage only.
    def forward(previous: Any, **state: jax.Array) -> Any:
        return _run_stage(mjx.forward, model, previous.replace(**state))

    return mjx_patches.step_rk4(model, data, RK4_STAGE_COUNT, forward)


def _run_stage(stage: Callable[[Any, Any], Any], model: Any, data: Any) -> Any:
    data = stage(model, data)
    return data.tree_replace({"_impl.overflow": warp_buffers.get_overflow_flags(data)})


def _is_stable(data: Any) -> jax.Array:
    return (jnp.abs(jnp.concatenate([data.qpos, data.qvel])) < mujoco.mjMAXVAL).all()


def _merge_batch_axes(run_worlds: Callable[..., Fields]) -> Callable[..., Fields]:
    """Makes a function of one world from one of arrays [world, ...].

    The axes of all enclosing `vmap`s become that one axis, whose size the contact buffer follows.
    """
    run_batch = jax.custom_batching.custom_vmap(run_worlds)

    @run_batch.def_vmap
    def run_merged(size: int, is_batched: Any, *arguments: Any) -> tuple[Fields, Any]:
        def merge(x: jax.Array, has_axis: bool) -> jax.Array:
            return jax.lax.collapse(x if has_axis else jax.lax.broadcast(x, (size,)), 0, 2)

        outputs = run_batch(*jax.tree.map(merge, list(arguments), list(is_batched)))
        split = {k: x.reshape(size, len(x) // size, *x.shape[1:]) for k, x in outputs.items()}
        return split, dict.fromkeys(split, True)

    def run_world(*arguments: Any) -> Fields:
        outputs = run_batch(*jax.tree.map(lambda x: jnp.asarray(x)[None], arguments))
        return {name: x[0] for name, x in outputs.items()}

    # XLA crashes on an empty constant that `pmap` captures. Under `jit`, MJX's stay in the callee.
    return jax.jit(run_world)
