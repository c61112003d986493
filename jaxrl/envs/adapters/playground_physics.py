"""Runs a Playground task on a physics engine, by replacing the MJX functions that it calls."""

import dataclasses
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
from mujoco import mjx
from mujoco_playground import MjxEnv, State
from mujoco_playground._src import mjx_env

from jaxrl.envs.adapters import liveness
from jaxrl.envs.robots import models, randomization
from jaxrl.envs.robots.engines.interface import CONSTANT_FIELDS, Engine, Fields
from jaxrl.envs.robots.physics import Physics
from jaxrl.settings.errors import UserError

# Maps `data` and a frame count, which is 0 for `mj_forward`, to the next `data`.
Simulate = Callable[[mjx.Data, int], mjx.Data]

_STATE_FIELDS = "qpos", "qvel", "qacc_warmstart", "act"
_patch_lock = threading.RLock()  # Programs are traced in several threads.


class Usage(NamedTuple):
    """What a task needs from an engine."""

    inputs: list[str]  # The fields of `mjx.Data` that can differ from their defaults.
    derived: list[str]  # Those that the engine must compute beside the state.
    frame_count: int  # Of one step.


class TaskRunner:
    """Calls a task's `reset` and `step` with other physics, and with a randomised model."""

    def __init__(self, env: MjxEnv) -> None:
        self.env = env
        with jax.core.eval_context():  # The caller may be tracing.
            self.blank_data = mjx.make_data(env.mj_model, impl="jax")

    def reset(self, simulate: Simulate, model_fields: Fields, key: jax.Array) -> State:
        with self._replace_physics(simulate, model_fields):
            # It keeps the key in its state, and a checkpoint holds only numbers.
            return self.env.reset(jax.random.key_data(key))

    def step(
        self, simulate: Simulate, model_fields: Fields, state: State, action: jax.Array
    ) -> State:
        with self._replace_physics(simulate, model_fields):
            return self.env.step(jax.tree.map(lambda x: x, state), action)  # It mutates its dicts.

    def find_usage(self, get_outputs: Callable[[State], Any]) -> Usage:
        """`get_outputs` returns the parts of a state that the caller reads."""
        inputs, frame_count = self._find_inputs()

        def run_task(carry: tuple[State, Fields], key: jax.Array, is_reset: jax.Array) -> Any:
            """Each derived field comes from `probes`, so the live ones are those that are read."""
            state, probes = carry

            def simulate(data: mjx.Data, _: int) -> mjx.Data:
                total = sum(getattr(data, name).sum() for name in inputs)
                return data.replace(**probes | {"qpos": data.qpos + total})

            action = jnp.zeros(self.env.action_size)
            states = self.reset(simulate, {}, key), self.step(simulate, {}, state, action)
            state = jax.tree.map(lambda x, y: jnp.where(is_reset, x, y), *states)
            return (state, probes), (get_outputs(state), state.data.qpos)

        key = jax.eval_shape(jax.random.key, 0)
        state = jax.eval_shape(lambda key: self.reset(skip_physics, {}, key), key)
        names = {field.name for field in dataclasses.fields(mjx.Data)}
        names -= {"_impl", *_STATE_FIELDS, *CONSTANT_FIELDS}
        carry = state, {name: getattr(state.data, name) for name in names}
        required = jax.tree.map(lambda _: False, carry)
        live_state, live_probes = liveness.find_live_leaves(
            run_task, required, carry, key, jax.ShapeDtypeStruct((), bool)
        )
        if any(jax.tree.leaves(live_state.data._impl)):
            raise UserError("This task reads MJX's private fields, which no engine provides.")
        read_names = [name for name, is_live in live_probes.items() if is_live]
        derived = models.add_clock_input(self.env.mj_model, read_names)
        return Usage(sorted({*inputs, *{"time"}.intersection(derived)}), derived, frame_count)

    def sample_inputs(self, usage: Usage, model_fields: Fields, key: jax.Array) -> Physics:
        """An engine's inputs at the start of an episode, before the task lets the robot settle."""
        data = self.reset(skip_physics, model_fields, key).data
        return Physics(**_read_fields(data, usage.inputs), **model_fields)

    def _find_inputs(self) -> tuple[list[str], int]:
        """The fields that the task ever sets, found by the identity of their arrays."""
        written, frame_counts = {"ctrl"}, []

        def record(data: mjx.Data, frame_count: int) -> mjx.Data:
            frame_counts.append(frame_count)
            defaults = vars(self.blank_data)
            written.update(x for x in CONSTANT_FIELDS if getattr(data, x) is not defaults[x])
            return data

        def run_task(key: jax.Array) -> None:
            state = self.reset(record, {}, key)
            state = self.step(record, {}, state, jnp.zeros(self.env.action_size))
            record(state.data, frame_counts[-1])

        jax.eval_shape(run_task, jax.eval_shape(jax.random.key, 0))
        names = [x for x in (*_STATE_FIELDS, *written) if getattr(self.blank_data, x).size]
        return names, frame_counts[-1]

    @contextmanager
    def _replace_physics(self, simulate: Simulate, model_fields: Fields) -> Iterator[None]:
        def step(_: mjx.Model, data: mjx.Data, action: jax.Array, n_substeps: int = 1) -> mjx.Data:
            return simulate(data.replace(ctrl=action), n_substeps)

        with (
            _patch_lock,
            mock.patch.object(self.env, "_mjx_model", self.env.mjx_model.replace(**model_fields)),
            mock.patch.object(mjx_env, "step", step),
            mock.patch.object(mjx, "forward", lambda _, data: simulate(data, 0)),
            mock.patch.object(mjx, "make_data", return_value=self.blank_data),
        ):
            yield


def skip_physics(data: mjx.Data, frame_count: int) -> mjx.Data:
    return data


def make_simulate(
    engine: Engine, usage: Usage, model_fields: Fields, is_needed: jax.Array | bool = True
) -> Simulate:
    def simulate(data: mjx.Data, frame_count: int) -> mjx.Data:
        inputs, mask = _read_fields(data, usage.inputs) | model_fields, jnp.asarray(is_needed)
        if frame_count:
            outputs = engine.advance(inputs, frame_count, mask)
        else:
            outputs = engine.forward(inputs, mask) if engine.derived else {}
        return data.replace(**{k: x.reshape(getattr(data, k).shape) for k, x in outputs.items()})

    return simulate


def sample_model_fields(randomize: Callable[..., Any], model: mjx.Model, key: jax.Array) -> Fields:
    """The fields that Playground's domain randomiser gives one environment."""
    batched, axes = randomize(model, jax.random.key_data(key)[None])
    names = [jax.tree_util.keystr(path, simple=True) for path, _ in jax.tree.leaves_with_path(axes)]
    if unsupported := sorted(set(names) - set(randomization.MODEL_FIELDS)):
        raise UserError(f"env.randomize=true would vary {unsupported[0]}, which no engine can.")
    return {name: getattr(batched, name)[0].astype(jnp.float32) for name in names}


def _read_fields(data: mjx.Data, names: list[str]) -> Fields:
    return {name: jnp.asarray(getattr(data, name), jnp.float32) for name in names}
