"""Training as pure functions: the initial state, and a chunk of rollouts and updates."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.algos import Learner, get_algorithm, rollout
from jaxrl.algos.algorithm import ReplayState
from jaxrl.algos.learner import Metrics
from jaxrl.envs import Env, HostEnv, Masks, at_progress
from jaxrl.envs.spaces import Observation
from jaxrl.networks import Carry, comm
from jaxrl.ops import collectives, trees
from jaxrl.runner.parallel.sharding import AXIS, UnbatchedArguments
from jaxrl.settings.errors import UserError
from jaxrl.settings.learner import LearnerConfig
from jaxrl.settings.run import RunConfig

MAX_CHUNK_UPDATES = 256
UNBATCHED_INIT_ARGUMENTS = UnbatchedArguments(in_workers=("0", "1", "2"))


class Job(NamedTuple):
    """The settings, environment and custom components of one run."""

    config: RunConfig
    env: Env | HostEnv
    components: Mapping[str, Any]  # Keyword arguments of the algorithm's `init`.


class TrainState(NamedTuple):
    """One worker's shard of a member. Only `rollout` and `replay` differ between workers."""

    learner: Learner
    rollout: rollout.State | None  # None if the environments are on the host.
    key: jax.Array  # Constant key data. Update n uses `fold_in(key, n)`.
    replay: ReplayState = None

    def get_update_key(self) -> jax.Array:
        return jax.random.fold_in(jax.random.wrap_key_data(self.key), self.learner.updates)


def init_train_state(
    job: Job,
    num_envs: int,
    seed: jax.Array,
    total_updates: jax.Array,
    algo_config: LearnerConfig,
) -> TrainState:
    """The arguments after `num_envs` are traced, so that changing them compiles nothing."""
    config, env, components = job
    algorithm = get_algorithm(config.algo)
    learner_key, env_key, run_key = jax.random.split(jax.random.key(seed), 3)
    learner = algorithm.init(
        learner_key, env.spec, algo_config, total_updates, comm.make(config.comm), **components
    )
    if not isinstance(learner, Learner):
        raise UserError(f"{algorithm.name}'s init must return a jaxrl.algos.Learner.")
    carry, on_host = algorithm.initial_carry(learner, num_envs), isinstance(env, HostEnv)
    env_key = collectives.fold_in_axis_index(env_key, AXIS)
    if isinstance(env, HostEnv):
        envs = rollout.State(None, env.spec.make_zero_obs(num_envs), Masks(), carry)
    else:
        envs = rollout.init(at_progress(env, learner.progress), env_key, num_envs, carry)
    if config.algo.stagger_episodes:
        envs = rollout.stagger_episodes(
            envs, jax.random.fold_in(env_key, 2**31), env.spec.max_steps
        )
    replay = algorithm.init_replay(learner, envs, AXIS)
    return TrainState(learner, None if on_host else envs, jax.random.key_data(run_key), replay)


def learn(state: TrainState, batch: rollout.Batch, key: jax.Array) -> tuple[TrainState, Metrics]:
    algorithm = get_algorithm(state.learner.config)
    learner, replay, metrics = algorithm.learn(state.learner, state.replay, batch, key, AXIS)
    # Keys derive from this count, so it advances even if the algorithm does not increment it.
    learner = learner.replace(updates=state.learner.updates + 1)
    if batch.reward_terms:
        means = {f"reward/{name}": term.mean() for name, term in batch.reward_terms.items()}
        metrics = {**metrics, **collectives.pmean(means, AXIS)}
    return state._replace(learner=learner, replay=replay), metrics


def get_unbatched_arguments(job: Job) -> UnbatchedArguments:
    """Paths into the arguments of `run_chunk` after `job`: the state and the update count."""
    counters = "learner.updates", "learner.total_updates", *get_algorithm(job.config.algo).counters
    return UnbatchedArguments(("1", *(f"0.{path}" for path in counters)), ("0.learner",))


def run_chunk(
    job: Job, state: TrainState, update_count: jax.Array
) -> tuple[TrainState, dict[str, jax.Array], jax.Array]:
    """Runs `update_count` iterations of rollout and update. The count is traced.

    Returns the new state, each metric as [MAX_CHUNK_UPDATES] with `update_count` entries filled,
    and whether the algorithm's state is still finite.
    """
    config, env, _ = job
    assert not isinstance(env, HostEnv)
    algorithm = get_algorithm(config.algo)

    @jax.jit  # `eval_shape` and the loop below then share one trace.
    def collect_and_learn(state: TrainState) -> tuple[TrainState, dict[str, jax.Array]]:
        rollout_key, update_key = jax.random.split(
            collectives.fold_in_axis_index(state.get_update_key(), AXIS)
        )

        def act(
            carry: Carry, obs: Observation, masks: Masks, key: jax.Array
        ) -> tuple[Carry, rollout.Choice]:
            return algorithm.act(state.learner, carry, obs, masks, key, AXIS)

        assert state.rollout is not None
        curriculum_env = at_progress(env, state.learner.progress)
        steps, elapsed_steps = config.algo.rollout_steps, None
        if config.algo.stagger_episodes:  # The limit keeps the product within int32.
            elapsed_steps = (
                jnp.minimum(state.learner.updates, env.spec.max_steps // steps + 1) * steps
            )
        envs, batch, episodes = rollout.collect(
            curriculum_env, act, state.rollout, rollout_key, steps, elapsed_steps
        )
        state, metrics = learn(state, batch, update_key)
        return state._replace(rollout=envs), metrics | get_episode_metrics(episodes)

    def run_iteration(
        index: jax.Array, carry: tuple[TrainState, Metrics]
    ) -> tuple[TrainState, Metrics]:
        state, metrics = collect_and_learn(carry[0])
        metrics = trees.narrow_floats(metrics)
        return state, jax.tree.map(lambda column, x: column.at[index].set(x), carry[1], metrics)

    _, metric_shapes = collect_and_learn.eval_shape(state)
    history = {name: jnp.zeros(MAX_CHUNK_UPDATES, jnp.float32) for name in metric_shapes}
    state, history = jax.lax.fori_loop(0, update_count, run_iteration, (state, history))
    return state, history, is_finite(state.learner)


def is_finite(learner: Learner) -> jax.Array:
    """One reduction over all floats, since XLA would compile three functions for each leaf."""
    floats = [x.ravel() for x in jax.tree.leaves(learner) if jnp.issubdtype(x.dtype, jnp.floating)]
    return trees.is_bounded(jnp.concatenate(floats), jnp.inf)


def get_episode_metrics(episodes: rollout.Episodes) -> dict[str, jax.Array]:
    totals = episodes._asdict()
    totals |= {f"side/{side}": total for side, total in totals.pop("side_returns").items()}
    return {f"episodes/{name}": total for name, total in totals.items()}
