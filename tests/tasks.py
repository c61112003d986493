"""Tiny tasks with known answers, and a loop that trains on them through the public functions."""

import functools
import inspect
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.algos import get_algorithm, rollout
from jaxrl.envs import Box, Discrete, Masks, Spec, TimeStep

CHOICE = Discrete(2)
TORQUE = Box((-1.0,), (1.0,))


def step_of(obs, reward, terminated, **fields):
    obs, reward = jnp.asarray(obs, jnp.float32), jnp.asarray(reward, jnp.float32)
    return TimeStep(obs, reward, jnp.asarray(terminated), **fields)


def sign_of(action):
    return 2.0 * action.astype(jnp.float32) - 1 if action.dtype == jnp.int32 else action[..., 0]


@dataclass(frozen=True)
class Corridor:
    """Observes the step number if `clock` is set, pays 1 a step, and ends after `length` steps."""

    length: int
    max_steps: int = 100
    clock: bool = True
    actions: Box | Discrete = CHOICE

    @property
    def spec(self):
        return Spec((1,), self.actions, self.max_steps)

    def reset(self, key):
        return jnp.zeros(()), TimeStep.first(jnp.zeros(1))

    def step(self, key, time, action):
        return time + 1, step_of([(time + 1) * float(self.clock)], 1, time + 1 >= self.length)


@dataclass(frozen=True)
class Cue:
    """Shows -1 or 1 at first, and after `delay` blank steps pays for an action of that sign."""

    delay: int = 0
    actions: Box | Discrete = CHOICE

    @property
    def spec(self):
        return Spec((1,), self.actions, 100)

    def reset(self, key):
        cue = jax.random.rademacher(key, (), jnp.float32)
        return (cue, jnp.zeros((), jnp.int32)), TimeStep.first(cue[None])

    def step(self, key, state, action):
        cue, time = state
        last = time == self.delay
        return (cue, time + 1), step_of([0], jnp.where(last, cue * sign_of(action), 0), last)


class Team:
    """Three agents, each paid for its own cue. The last dies after one step; choice 2 is barred."""

    spec = Spec((1,), Discrete(3), 100, team_shape=(3,))

    def _masks(self, time):
        return Masks(jnp.tile(jnp.arange(3) < 2, (3, 1)), jnp.array([True, True, time == 0]))

    def reset(self, key):
        cues, time = jax.random.rademacher(key, (3,), jnp.float32), jnp.zeros((), jnp.int32)
        measures = {"success_rate": jnp.zeros(())}
        return (cues, time), TimeStep.first(
            cues[:, None], (3,), measures=measures, masks=self._masks(time)
        )

    def step(self, key, state, action):
        cues, time = state
        reward = jnp.where(self._masks(time).alive, cues * sign_of(action), 0)
        measures = {"success_rate": (reward[0] > 0).astype(jnp.float32)}
        timestep = step_of(
            cues[:, None], reward, time == 2, measures=measures, masks=self._masks(time + 1)
        )
        return (cues, time + 1), timestep


@dataclass(frozen=True)
class Unstable:
    """Pays 1 a step. One step or reset in ten puts `poison` in the observation or the reward."""

    poison: float
    spec = Spec((1,), TORQUE, 20)

    def reset(self, key):
        state = jnp.where(jax.random.uniform(key, (2,)) < 0.05, self.poison, 1.0).astype(
            jnp.float32
        )
        return state, TimeStep.first(state[:1])

    def step(self, key, state, action):
        state = jnp.where(jax.random.uniform(key, (2,)) < 0.05, self.poison, state)
        return state, step_of(state[:1], state[1], False)


def compute_unstable_value(config):
    """The value of `Unstable`'s one finite observation. A diverged step earns 0 over the trace:

    V = (1 - p) (1 + γ V) + p V (1 - trace_length (1 - γ))

    `trace_length` is a mean over a rollout's steps, weighted by how much the targets include each.
    Poisoned resets, which this omits, lower the value by a few percent.
    """
    p, decay, steps = 1 - 0.95**2, config.gamma * config.gae_lambda, np.arange(config.rollout_steps)
    weights = np.cumsum((decay * (1 - p)) ** steps)
    trace_length = np.average(np.cumsum(decay**steps)[::-1], weights=weights)
    return (1 - p) / ((1 - config.gamma) * (1 - p + p * trace_length))


class Signpost:
    """One step, paid for the product of two signs: the lit half of an image, and a number."""

    spec = Spec({"camera/left": (2, 6, 6), "sign": (1,)}, CHOICE, 100, pixels=("camera/left",))

    def _show(self, signs):
        lit = (jnp.arange(6) < 3) == (signs[0] > 0)
        screen = jnp.broadcast_to(jnp.where(lit, 255, 0).astype(jnp.uint8), (2, 6, 6))
        return {"camera/left": screen, "sign": 3 + 2 * signs[1:]}

    def reset(self, key):
        signs = jax.random.rademacher(key, (2,), jnp.float32)
        return signs, TimeStep.first(self._show(signs))

    def step(self, key, signs, action):
        return signs, TimeStep(self._show(signs), signs.prod() * sign_of(action), jnp.array(True))


@dataclass(frozen=True)
class Secret:
    """One step. Agent 0 alone sees a sign, and agent 1 earns 1 for naming it and -1 for failing.

    Agent 0 earns `stake` times as much, so with a negative stake, speaking costs it reward.
    """

    stake: float = 1.0
    spec = Spec((2,), CHOICE, 100, team_shape=(2,))

    def reset(self, key):
        sign = jax.random.rademacher(key, (), jnp.float32)
        return sign, TimeStep.first(jnp.array([[1.0, sign], [-1.0, 0.0]]), (2,))

    def step(self, key, sign, action):
        guess = sign * sign_of(action[1])
        return sign, step_of(jnp.zeros((2, 2)), [self.stake * guess, guess], True)


def get_module(config):
    """The module with the `update` and `loss` of a built-in algorithm."""
    return inspect.getmodule(get_algorithm(config).init)


def collect(env, state, key, num_envs, steps):
    algorithm = get_algorithm(state.config)
    envs = rollout.init(env, key, num_envs, algorithm.initial_carry(state, num_envs))
    return rollout.collect(env, functools.partial(algorithm.act, state), envs, key, steps)


def train(env, config, updates, num_envs=32, seed=0, channel=None, **components):
    """The trained state, and each update's episode totals."""
    algorithm = get_algorithm(config)

    def iterate(carry, key):
        (state, envs, replay), (rollout_key, update_key) = carry, jax.random.split(key)
        act = functools.partial(algorithm.act, state)
        envs, batch, episodes = rollout.collect(env, act, envs, rollout_key, config.rollout_steps)
        state, replay, _ = algorithm.learn(state, replay, batch, update_key, None)
        return (state, envs, replay), episodes

    @jax.jit
    def run(keys):
        state = algorithm.init(keys[0], env.spec, config, updates, channel, **components)
        envs = rollout.init(env, keys[1], num_envs, algorithm.initial_carry(state, num_envs))
        replay = algorithm.init_replay(state, envs, None)
        (state, *_), episodes = jax.lax.scan(iterate, (state, envs, replay), keys[2:])
        return state, episodes

    return run(jax.random.split(jax.random.key(seed), updates + 2))


def values(state, obs):
    """The critic's values of first observations, in the task's units."""
    inputs = state.normalize_obs(jnp.array(obs, jnp.float32))
    carry = state.networks.initial_carry(inputs.shape[:-1])
    return state.return_statistics.denormalize(state.networks.apply(state.params, carry, inputs)[2])


def final_return(episodes):
    return float(episodes.total_return[-5:].sum() / episodes.ended[-5:].sum())
