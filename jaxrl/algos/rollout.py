"""Collects experience from a batch of environments. Every algorithm shares it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.envs import Discrete, Env, HostEnv, Masks, Spec, TimeStep
from jaxrl.envs.spaces import Observation
from jaxrl.envs.wrappers import EpisodeState
from jaxrl.networks import Carry
from jaxrl.networks.comm.chance import Draws
from jaxrl.ops import trees
from jaxrl.settings.errors import UserError

__all__ = ["Batch", "Choice", "Episodes", "State", "collect", "init", "stagger_episodes"]


class Choice(NamedTuple):
    """The sampled actions of one step."""

    action: jax.Array  # As sampled: neither scaled nor clipped.
    log_prob: Any = None  # Of the action and the channel's decisions together, if on-policy.
    draws: Draws | None = None  # The channel's gates and dropout masks.
    value: jax.Array | None = None  # Of the observation, if acting computes it anyway.


Act = Callable[[Carry, Observation, Masks, jax.Array], tuple[Carry, Choice]]  # The last is a key.


class State(NamedTuple):
    """The state of the environments and of the recurrent networks. Leaves are [envs, ...]."""

    env: Any  # For a host environment, the open `HostBatch`.
    obs: Observation
    masks: Masks
    carry: Carry


class Batch(NamedTuple):
    """Consecutive steps. Arrays are [time, envs, *team, ...], and observations are raw."""

    obs: Observation
    action: jax.Array
    log_prob: Any
    reward: jax.Array
    terminated: jax.Array  # The episode ended, or the agent lost a life.
    truncated: jax.Array
    final_obs: Observation  # The next observation, before any reset.
    valid: jax.Array  # False for a dead agent, a diverged step and a replaced action.
    masks: Masks = Masks()
    final_masks: Masks = Masks()
    departed: jax.Array | None = None  # The agent's life ended, whether or not the episode did.
    draws: Draws | None = None
    carry: Carry = ((), ())  # [envs, *team, ...], before the first step.
    diverged: jax.Array | None = None  # The agent's action led to a divergence; `reward` is 0.
    reward_terms: dict[str, jax.Array] | None = None  # The task's, for logging.
    # For an n-step transition, the steps from `obs` to `final_obs`, over which `reward` is the
    # discounted sum. None is 1.
    step_count: jax.Array | None = None
    value: jax.Array | None = None  # As in `Choice`.

    @property
    def trainable(self) -> jax.Array:
        """The steps that losses include. Those that diverged have a pessimistic target."""
        return self.valid if self.diverged is None else self.valid | self.diverged

    @property
    def done(self) -> jax.Array:
        return self.terminated | self.truncated

    def check(self, spec: Spec) -> None:
        """Raises a `ValueError` that names the first array whose shape does not fit the task."""
        steps, team = self.reward.shape, spec.team_shape
        if len(steps) < 2 or steps[2:] != team:
            axes = ", ".join(["time", "envs", *map(str, team)])
            raise ValueError(f"batch.reward must be [{axes}], but has the shape {steps}.")
        space = spec.action_space
        is_weights = isinstance(space, Discrete) and np.issubdtype(self.action.dtype, np.floating)
        flags = "terminated", "truncated", "valid", "departed", "diverged"
        expected: dict[str, Any] = {
            **dict.fromkeys((*flags, "log_prob", "step_count", "value"), steps),
            **dict.fromkeys(("obs", "final_obs"), spec.map_obs(lambda x: (*steps, *x.shape))),
            "action": (*steps, space.size) if is_weights else (*steps, *space.sample_shape),
        }
        for name, shape in expected.items():
            actual = jax.tree.map(np.shape, getattr(self, name))
            if actual not in (None, shape):
                raise ValueError(
                    f"batch.{name} has the shape {actual}. Beside a reward of {steps}, "
                    f"it must be {shape}."
                )

    def map_envs(self, function: Callable[[Any, int], Any]) -> "Batch":
        """Applies `function(array, axis)` to each array's axis of environments."""
        without_carry = jax.tree.map(lambda x: function(x, 1), self._replace(carry=None))
        return without_carry._replace(carry=jax.tree.map(lambda x: function(x, 0), self.carry))

    def split(self, parts: int) -> "Batch":
        """Splits the environments into `parts` equal shards, along a new leading axis."""

        def split_axis(x: Any, axis: int) -> Any:
            shape = (*x.shape[:axis], parts, x.shape[axis] // parts, *x.shape[axis + 1 :])
            return x.reshape(shape).swapaxes(0, axis)

        return self.map_envs(split_axis)


class Episodes(NamedTuple):
    """Totals over the episodes that ended. Those that diverged are only counted."""

    ended: jax.Array
    total_return: jax.Array  # Per agent.
    total_length: jax.Array
    diverged: jax.Array
    side_returns: dict[str, jax.Array]  # Per agent, for each opposing side.


def init(env: Env | HostEnv, key: jax.Array, num_envs: int, carry: Carry) -> State:
    """Resets `num_envs` environments. `carry` is the algorithm's `initial_carry` for them."""
    if isinstance(env, HostEnv):
        env_state = env.open(num_envs)
        timestep = env_state.reset(_make_host_generator(key))
    else:
        env_state, timestep = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    return State(env_state, timestep.obs, timestep.masks, carry)


def stagger_episodes(state: State, key: jax.Array, max_steps: int) -> State:
    """Starts each first episode at a uniformly random step count, so that the environments of a
    task that rarely terminates do not all reach their time limit in the same rollout."""
    if not isinstance(state.env, EpisodeState):
        raise UserError("algo.stagger_episodes=true requires an environment on the device.")
    length = state.env.length  # It is negative after a reset that diverged.
    offsets = jax.random.randint(key, length.shape, 0, max_steps, length.dtype)
    return state._replace(env=state.env._replace(length=trees.select(length < 0, length, offsets)))


def collect(
    env: Env | HostEnv,
    act: Act,
    state: State,
    key: jax.Array,
    steps: int,
    elapsed_steps: jax.Array | None = None,
) -> tuple[State, Batch, Episodes]:
    """Runs `steps` steps in every environment. `env` must reset itself, as `make`'s do.

    With a host environment this is a Python loop: jit `act`, and not the whole.

    `elapsed_steps` is each environment's step count since `stagger_episodes`. The episodes that
    it shortened are then left out of the totals.
    """

    def step(state: State, keys: tuple[Any, Any]) -> tuple[State, Any]:
        action_key, env_keys = keys
        carry, choice = act(state.carry, state.obs, state.masks, action_key)
        scaled = env.spec.action_space.from_policy(choice.action)
        if isinstance(env, HostEnv):
            env_state, timestep = state.env, state.env.step(scaled)
        else:
            env_state, timestep = jax.vmap(env.step)(env_keys, state.env, scaled)
        terminated, truncated = get_agent_endings(timestep)
        valid, diverged = _classify_step(timestep, state.masks)
        if timestep.forced_action is not None:
            action = trees.select(timestep.is_forced, timestep.forced_action, choice.action)
            choice = choice._replace(action=action)
        transition = Batch(
            obs=state.obs,
            reward=timestep.reward
            if timestep.training_reward is None
            else timestep.training_reward,
            terminated=terminated,
            truncated=truncated,
            final_obs=timestep.final_obs,
            valid=valid,
            diverged=diverged,
            masks=state.masks,
            final_masks=timestep.final_masks,
            departed=_get_departed(timestep),
            reward_terms=timestep.reward_terms or None,
            **choice._asdict(),
        )
        carry = trees.zero_where(terminated | truncated, carry)
        state = State(env_state, timestep.obs, timestep.masks, carry)
        return state, (transition, timestep.replace(obs=None, final_obs=None))

    if isinstance(env, HostEnv):
        final, (batch, timesteps) = _scan_on_host(step, state, key, steps)
    else:
        keys = jax.random.split(key, (steps, 1 + len(jax.tree.leaves(state.obs)[0])))
        final, (batch, timesteps) = jax.lax.scan(step, state, (keys[:, 0], keys[:, 1:]))
    return (
        final,
        batch._replace(carry=state.carry),
        _sum_episodes(env.spec, timesteps, elapsed_steps),
    )


def get_agent_endings(timestep: TimeStep) -> tuple[jax.Array, jax.Array]:
    """`terminated` and `truncated` for each agent. Losing a life counts as termination."""
    terminated = trees.broadcast_mask(timestep.terminated, timestep.reward)
    if timestep.life_lost is not None:
        terminated = terminated | trees.broadcast_mask(timestep.life_lost, timestep.reward)
    return terminated, trees.broadcast_mask(timestep.truncated, timestep.reward)


def _classify_step(timestep: TimeStep, masks: Masks) -> tuple[jax.Array, jax.Array]:
    """`Batch.valid` and `Batch.diverged`. Both are false where the sampled action had no effect."""
    diverged = trees.broadcast_mask(timestep.diverged, timestep.reward)
    has_acted = (
        trees.get_array_namespace(diverged).ones_like(diverged)
        if masks.alive is None
        else masks.alive
    )
    for is_ignored in (timestep.reset_diverged, timestep.is_forced):
        if is_ignored is not None:
            has_acted = has_acted & ~trees.broadcast_mask(is_ignored, timestep.reward)
    return has_acted & ~diverged, has_acted & diverged


def _get_departed(timestep: TimeStep) -> jax.Array | None:
    alive, departed = timestep.final_masks.alive, timestep.departed
    if alive is None:
        return departed
    return ~alive if departed is None else departed | ~alive


def _make_host_generator(key: jax.Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def _scan_on_host(step: Any, state: State, key: jax.Array, steps: int) -> tuple[State, Any]:
    outputs = []
    # Keys as plain integers, since each operation on a JAX key costs as much as a simple step.
    for action_key in _make_host_generator(key).integers(2**32, size=(steps, 2), dtype=np.uint32):
        state, output = step(state, (action_key, None))
        outputs.append(output)
    return state, jax.tree.map(lambda *arrays: np.stack(arrays), *outputs)


def _sum_episodes(spec: Spec, timesteps: TimeStep, elapsed_steps: jax.Array | None) -> Episodes:
    ended = timesteps.done & ~timesteps.diverged
    if elapsed_steps is not None:
        ended &= timesteps.episode_length <= elapsed_steps + 1 + np.arange(len(ended))[:, None]
    per_agent = timesteps.episode_return.reshape(*ended.shape, -1).mean(-1)
    return Episodes(
        ended=ended.sum(dtype=np.float32),
        total_return=trees.zero_where(~ended, per_agent).sum(),
        total_length=trees.zero_where(~ended, timesteps.episode_length).sum(dtype=np.float32),
        diverged=timesteps.diverged.sum(dtype=np.float32),
        side_returns={
            side: trees.zero_where(~ended, returns).sum()
            for side, returns in spec.average_by_side(timesteps.episode_return).items()
        },
    )
