"""The interface between an algorithm and the runner: a record of pure functions."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any

import jax

from jaxrl.algos import learner, rollout
from jaxrl.algos.learner import Learner, Metrics
from jaxrl.envs import Masks
from jaxrl.envs.spaces import Observation
from jaxrl.networks import Carry
from jaxrl.ops.collectives import AxisName
from jaxrl.settings import custom_algorithms
from jaxrl.settings.errors import UserError
from jaxrl.settings.learner import LearnerConfig

type ReplayState = Any  # A pytree, or None.
type Update[State] = Callable[[State, rollout.Batch, jax.Array, AxisName], tuple[State, Metrics]]
type Learn[State] = Callable[
    [State, ReplayState, rollout.Batch, jax.Array, AxisName], tuple[State, ReplayState, Metrics]
]


def _init_no_replay(state: Learner, envs: rollout.State, axis_name: AxisName) -> None:
    return None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Algorithm[State: Learner]:
    """The runner alternates `rollout.collect`, which calls `act` at each step, with `learn`.

    Attributes:
        name: The label of its runs in directory names and plots.
        config_type: Its settings under `algo.`: a built-in algorithm's `Config`, or a subclass.
        init: `(key, spec, config, total_updates, channel, **components) -> state`. The state is a
            `Learner`, replicated on all devices. Its `policy` is evaluated and exported.
        act: `(state, carry, obs, masks, key, axis_name) -> (carry, rollout.Choice)`, on arrays
            [envs, *team, ...].
        learn: `(state, replay, batch, key, axis_name) -> (state, replay, metrics)`, from one batch
            [time, envs, *team, ...]. It averages its gradients over `axis_name`. Metrics are
            scalars.
        initial_carry: `(state, num_envs) -> carry`, the recurrent state at an episode's start.
        init_replay: `(state, rollout_state, axis_name) -> replay`, this device's shard. Each array
            has a leading axis along which shards concatenate. The default returns None.
        counters: Paths such as "learner.critic_steps" or "replay.cursor" of arrays that are equal
            in all seeds of a run. A `lax.cond` on these stays a branch under `vmap`.
    """

    name: str
    config_type: type[LearnerConfig]
    init: Callable[..., State]
    act: Callable[
        [State, Carry, Observation, Masks, jax.Array, AxisName], tuple[Carry, rollout.Choice]
    ]
    learn: Learn[State]
    initial_carry: Callable[[State, int], Carry] = learner.initial_carry
    init_replay: Callable[[State, rollout.State, AxisName], ReplayState] = _init_no_replay
    counters: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"\w[\w.+-]*", self.name)):
            raise UserError(f"Algorithm requires a name of one word; got {self.name!r}.")
        learner.register_config(self.run_config_type)
        learner.register_config(self.config_type)

    @functools.cached_property
    def run_config_type(self) -> Any:
        """A subclass of `config_type` with this algorithm's name, which `get_algorithm`
        resolves."""
        config_type: Any = custom_algorithms.derive_config_type(self.config_type, self.name)
        config_type.custom_algorithm = self
        return config_type


def without_replay[State](update: Update[State]) -> Learn[State]:
    """Adapts an on-policy `update(state, batch, key, axis_name)` to `Algorithm.learn`."""

    def learn(
        state: State, replay: None, batch: rollout.Batch, key: jax.Array, axis_name: AxisName
    ) -> tuple[State, None, Metrics]:
        state, metrics = update(state, batch, key, axis_name)
        return state, replay, metrics

    return learn
