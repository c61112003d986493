"""Gymnasium's unmodified MuJoCo environments, as the reference for scores and single steps."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.envs import Physics, Robot
from jaxrl.envs.robots import gymnasium_v5, models
from jaxrl.envs.robots.task import RobotTask

Actor = Callable[[np.ndarray], np.ndarray]


class Transitions(NamedTuple):
    """Steps that Gymnasium took."""

    physics: Physics
    action: np.ndarray
    outcome: np.ndarray  # Observation, reward and termination, concatenated.


def make_gymnasium_env(task: str) -> gymnasium.Env:
    words = task.replace("halfcheetah", "half_cheetah").split("_")
    with models.suppress_warnings():
        return gymnasium.make(f"{''.join(map(str.capitalize, words))}-v5")


def make_jaxrl_task(task: str, engine: str = "auto") -> RobotTask:
    return RobotTask(getattr(gymnasium_v5, task), engine, is_built_in=True)


def declare_robot(path: Path) -> Robot:
    """Any model as a task at 50 Hz, which observes its whole state and is rewarded for height."""
    model = models.load_model(path)
    return Robot(
        model,
        observe=lambda x: jnp.concatenate([x.qpos, x.qvel, x.sensordata]),
        reward=lambda before, action, after: after.subtree_com[0, 2],
        frames=max(1, round(0.02 / model.opt.timestep)),
    )


def find_dm_control_model(name: str) -> Path:
    """Only the package's files are read, so it need not be importable."""
    return Path(importlib.util.find_spec("dm_control").origin).parent / "suite" / f"{name}.xml"


def evaluate_in_gymnasium(task: str, policy: Actor, episodes: int, seed: int = 0) -> list[float]:
    env = gymnasium.wrappers.RecordEpisodeStatistics(make_gymnasium_env(task))
    for episode in range(episodes):
        obs, info = env.reset(seed=seed + episode)
        while "episode" not in info:
            obs, *_, info = env.step(np.asarray(policy(obs)))
    return list(env.return_queue)


def collect_transitions(task: str, steps: int, actor: Actor | None = None) -> Transitions:
    """Collects `steps` shuffled transitions of `actor`, or of a random policy."""
    env, rows = make_gymnasium_env(task), []
    fields = vars(jax.eval_shape(make_jaxrl_task(task, "mujoco").reset, jax.random.key(0))[0])
    obs, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        before = Physics(**{name: np.float32(getattr(env.unwrapped.data, name)) for name in fields})
        action = np.float32(actor(obs) if actor else env.action_space.sample())
        obs, reward, terminated, truncated, _ = env.step(action)
        rows.append(Transitions(before, action, np.r_[obs, reward, terminated]))
        if terminated or truncated:
            obs, _ = env.reset()
    # Shuffled, so that neighbouring lanes are no more alike than they are in training.
    order = np.random.default_rng(0).permutation(steps)
    return jax.tree.map(lambda *x: np.stack(x)[order], *rows)


def compute_step_errors(task: str, transitions: Transitions, engine: str = "auto") -> np.ndarray:
    step = jax.jit(jax.vmap(make_jaxrl_task(task, engine).step, (None, 0, 0)))
    _, actual = step(jax.random.key(0), transitions.physics, transitions.action)
    return _compute_max_errors(
        np.column_stack([actual.obs, actual.reward, actual.terminated]), transitions.outcome
    )


def compute_errors_from_c(task: RobotTask, actor: Actor, steps: int) -> np.ndarray:
    """[steps]: the one-step error from C MuJoCo, along a rollout of `actor` in C MuJoCo."""
    model, rows = models.load_model(task.robot.model), []
    data, reset = mujoco.MjData(model), jax.jit(task.reset)

    def get_physics() -> Physics:
        return Physics(**{name: np.float32(getattr(data, name)) for name in vars(start)})

    for step in range(steps):
        if step % task.spec.max_steps == 0 or task.robot.terminated(get_physics()):
            start = reset(jax.random.key(step))[0]
            mujoco.mj_resetData(model, data)
            data.qpos, data.qvel = start.qpos, start.qvel
            mujoco.mj_forward(model, data)
        before = get_physics()
        data.ctrl = action = np.float32(actor(task.robot.observe(before)))
        mujoco.mj_step(model, data, task.robot.frames)
        mujoco.mj_rnePostConstraint(model, data)
        rows.append((before, action, get_physics()))
    before, actions, expected = jax.tree.map(lambda *x: np.stack(x), *rows)
    actual, _ = jax.jit(jax.vmap(task.step, (None, 0, 0)))(jax.random.key(0), before, actions)
    names = sorted(set(vars(actual)) - {"qacc_warmstart"})  # Only the solver's warm start.
    return _compute_max_errors(
        *(np.hstack([getattr(x, n).reshape(steps, -1) for n in names]) for x in (actual, expected))
    )


def _compute_max_errors(actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Each row's largest error, in units of max(1, the entry's standard deviation)."""
    return (np.abs(actual - expected) / np.maximum(1, expected.std(0))).max(1)
