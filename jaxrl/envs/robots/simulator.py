"""Runs an engine on the `Physics` that a task's functions read."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxrl.envs.robots.engines.interface import HISTORY_STATE, Engine, Fields
from jaxrl.envs.robots.physics import Physics
from jaxrl.envs.robots.start_state import APPLIED_FIELDS


@dataclass(frozen=True)
class Simulator:
    """Keeps the state and the engine's derived fields up to date. Other fields pass through."""

    engine: Engine

    def forward(self, physics: Physics, is_needed: jax.Array | bool = True) -> Physics:
        """Completes an episode's first state, as `mj_forward` does. `cfrc_ext` is zero."""
        physics = physics.replace(**self.engine.get_extra_state())
        if not self.engine.derived:
            return physics
        fields = self.engine.forward(get_inputs(self.engine, physics), jnp.asarray(is_needed))
        return physics.replace(**fields | self.engine.get_defaults(fields.keys() & {"cfrc_ext"}))

    def advance(self, physics: Physics, control: jax.Array) -> Physics:
        """Holds `control` for the engine's `frame_count` steps of the model."""
        inputs = get_inputs(self.engine, physics) | {"ctrl": jnp.asarray(control, jnp.float32)}
        return physics.replace(**self.engine.step(inputs))


def get_inputs(engine: Engine, physics: Physics) -> Fields:
    """The same names before a reset's forward pass as after it, so that one kernel serves both."""
    defaults = engine.get_defaults({"ctrl"} | {"time"} & set(engine.derived))
    names = *APPLIED_FIELDS, HISTORY_STATE
    return defaults | {name: x for name, x in vars(physics).items() if name in names}
