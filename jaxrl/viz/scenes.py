"""Selects the renderer for each environment."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrl.envs import Spec
from jaxrl.settings import suites
from jaxrl.viz import classic, teams
from jaxrl.viz.episode import Episode, Frames


class Scene(NamedTuple):
    step_seconds: float  # How long a step lasts in the video.
    draw: Callable[..., Frames]  # Takes an `Episode` and a width in pixels.
    takes_indices: bool = False  # Whether `draw` also takes the indices of the frames to render.

    def render(self, episode: Episode, width: int, indices: Sequence[int]) -> Frames:
        """The frames at `indices`, which increase."""
        if self.takes_indices:
            return self.draw(episode, width, indices)
        selected = set(indices)
        return (x for index, x in enumerate(self.draw(episode, width)) if index in selected)


_CLASSIC = {
    "CartPole": Scene(0.02, classic.render_cartpole),
    "Pendulum": Scene(0.05, classic.render_pendulum),
    "Acrobot": Scene(0.07, classic.render_acrobot),
    "MountainCar": Scene(0.02, classic.render_mountain_car),
    "MountainCarContinuous": Scene(0.02, classic.render_mountain_car),
}


def select_scene(name: str, task: Any, spec: Spec) -> Scene:
    """`task` is the unwrapped environment, or the simulators of a `HostEnv`."""
    suite, title = suites.locate_task(name)
    if suite in ("gymnax", "gym") and (scene := _CLASSIC.get(title.partition("-")[0])):
        return scene
    if getattr(task, "mj_model", None) is not None:
        return Scene(task.step_seconds, functools.partial(_render_robot, task), takes_indices=True)
    if hasattr(task, "render_frame") and task.render_frame() is not None:
        return Scene(
            task.step_seconds, lambda episode, width: classic.resize_frames(episode.state, width)
        )
    if hasattr(task, "render"):
        return Scene(getattr(task, "step_seconds", 0.05), functools.partial(_render_custom, task))
    if spec.team_shape:
        seconds = 0.25 if suite == "junction" else 0.1
        return Scene(
            seconds,
            lambda x, width: teams.render_frames(
                _make_layout(suite, task, spec, x), x, spec, width
            ),
        )
    if (
        isinstance(spec.obs_shape, tuple)
        and len(spec.obs_shape) > 1
        and min(spec.obs_shape[:2]) > 1
    ):
        return Scene(0.1, classic.render_grid)
    return Scene(0.05, classic.render_traces)


def _render_robot(
    task: Any, episode: Episode, width: int, indices: Sequence[int] | None = None
) -> Frames:
    from jaxrl.viz import robots  # Only here is MuJoCo needed.

    return robots.render_frames(task.mj_model, task.get_pose(episode.state), width, indices)


def _render_custom(task: Any, episode: Episode, width: int) -> Frames:
    states = (jax.tree.map(lambda x, n=n: x[n], episode.state) for n in episode.frame_indices)
    images = (np.asarray(task.render(state)) for state in states)
    as_bytes = (255 * x.clip(0, 1) if x.dtype.kind in "fb" else x for x in images)
    return classic.resize_frames((x.astype(np.uint8) for x in as_bytes), width)


def _make_layout(suite: str, task: Any, spec: Spec, episode: Episode) -> teams.AgentLayout:
    state, (agent_count,) = episode.state, spec.team_shape
    if suite == "junction":
        return teams.make_junction_layout(task, state.cars)
    if suite == "particles":
        world, bodies = state.world, task.rules.bodies
        goal = None if world.goal is None else world.goal[0]
        landmark_arguments = world.landmarks[0], bodies.obstacle_radius or 0.05, goal
        return teams.make_discs_layout(
            world.position, bodies.radius, task.rules.sides, *landmark_arguments
        )
    if suite == "mpe":
        positions, landmarks = np.split(state.p_pos, [agent_count], 1)
        radii, sizes = np.split(task.radii, [agent_count])
        goal = None if state.goal is None or state.goal.ndim > 1 else landmarks[0, state.goal[0]]
        return teams.make_discs_layout(positions, radii, spec.sides, landmarks[0], sizes, goal)
    return teams.make_ring_layout(episode, spec)
