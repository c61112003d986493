"""Runs one episode of a run's policy, and renders it as a video."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxrl.envs import HostEnv, Spec, wrappers
from jaxrl.envs.callback_errors import unwrap_callback_errors
from jaxrl.envs.host import HostBatch
from jaxrl.envs.user_errors import wrap_user_errors
from jaxrl.networks import Policy, team
from jaxrl.networks.sides import CrossPlayPolicy, Sides
from jaxrl.runner.compilation import xla_cache
from jaxrl.runner.inference import evaluation, loading
from jaxrl.runner.inference.loading import EvalSetup
from jaxrl.runner.inference.opening import OpenedRun, open_run
from jaxrl.runner.reporting import console
from jaxrl.runner.storage import outputs
from jaxrl.settings.commands import PlayOptions
from jaxrl.settings.errors import UserError
from jaxrl.viz import clips, scenes, style
from jaxrl.viz.clips import Video
from jaxrl.viz.episode import Episode

if TYPE_CHECKING:
    from jaxrl.envs.spaces import Observation

Steps = Iterator[tuple[Episode, Any]]  # One step's snapshot, and the return accumulated before it.

_MAX_FRAMES_PER_SECOND = 35
_MAX_BYTES = 4e9


def play(run_dir: str | os.PathLike[str], **options: object) -> Video:
    """Renders one episode as a video, which a notebook displays inline.

    `options` are those of `python -m jaxrl.play`, such as `seed`, `checkpoint`, `seconds` and a
    `file` to save it in. `env` and `actor_torso` may be objects.
    """
    opened = open_run(run_dir, PlayOptions, options)
    path = opened.options.file and outputs.check(opened.options.file, clips.SUFFIXES)
    clips.check_encoder(Path(path or "").suffix)
    clip = render_episode(opened)
    if path:
        outputs.write(path, clip.encode(path.suffix))
    return clip


def render_episode(opened: OpenedRun[PlayOptions], suffix: str = "") -> Video:
    """With the `suffix` of a file of stills, the video has only the frames that it shows."""
    options = opened.options
    with console.log_to_stderr(), xla_cache.use_disk_cache(), contextlib.ExitStack() as stack:
        stack.enter_context(unwrap_callback_errors())
        setup = loading.load_eval_setup(opened)
        if isinstance(setup.env, HostEnv):
            with wrap_user_errors(f"env={opened.config.env.name}"):
                envs = stack.enter_context(contextlib.closing(setup.env.open(1, render=True)))
            task, steps = envs.simulators, _iterate_host_steps(setup, envs, options.seed)
        else:
            task, steps = wrappers.unwrap_env(setup.env), _iterate_device_steps(setup, options.seed)
        scene = scenes.select_scene(opened.config.env.name, task, setup.env.spec)
        stride = math.ceil(1 / (_MAX_FRAMES_PER_SECOND * scene.step_seconds))
        selected_steps = itertools.islice(
            steps, 0, math.ceil(options.seconds / scene.step_seconds), stride
        )
        snapshots, returns = zip(*selected_steps, strict=True)
    if 3 * len(snapshots) * options.width**2 > _MAX_BYTES:
        raise UserError(
            f"{len(snapshots):,} frames at width={options.width} need too much memory. "
            "Lower seconds or width."
        )
    episode = jax.tree.map(lambda *x: np.stack(x), *snapshots)
    indices, frames = clips.select_frames(len(snapshots), suffix), []
    with console.log_to_stderr(), style.apply_style():
        images = console.track(
            scene.render(episode, options.width, indices), len(indices), "Rendering"
        )
        for index, image in zip(indices, images, strict=True):
            caption = _format_caption(setup.env.spec, index * stride, returns[index])
            frames.append(clips.add_caption(image, caption, max(7, options.width // 32)))
    return Video(frames, 1 / (stride * scene.step_seconds))


def _iterate_device_steps(setup: EvalSetup, seed: int) -> Steps:
    """Yields the steps of the first episode that `jaxrl.evaluate` runs with `seed`."""
    env, policy, greedy = setup
    has_channel = _get_communication_mask(policy, env.spec)

    @jax.jit
    def step(
        policy: Policy, episode: evaluation.EpisodeState
    ) -> tuple[evaluation.EpisodeState, tuple[Episode, jax.Array, jax.Array]]:
        next_episode, action, records = evaluation.step_episode(env, greedy, policy, episode)
        adjacency = None
        if has_channel.any():
            adjacency = (
                team.build_adjacency(env.spec, episode.timestep.masks, env.spec.team_shape)
                & has_channel[:, None]
            )
        snapshot = Episode(
            wrappers.unwrap_state(episode.state), episode.timestep.obs, action, adjacency, records
        )
        return next_episode, (snapshot, episode.timestep.episode_return, next_episode.timestep.done)

    key = evaluation.get_final_episode_keys(seed, 1)[0]
    policy, done = jax.device_put(policy), False
    episode = jax.jit(functools.partial(evaluation.reset_episode, env))(policy, key)
    while not done:
        episode, outputs = step(policy, episode)
        snapshot, episode_return, done = jax.device_get(outputs)
        yield snapshot, episode_return


def _iterate_host_steps(setup: EvalSetup, envs: HostBatch, seed: int) -> Steps:
    generator = np.random.default_rng(seed)
    first = envs.reset(generator)  # Not deferred, since selecting the scene renders a frame.

    render_frame = getattr(envs.simulators, "render_frame", lambda: None)

    def iterate_steps(obs: "Observation", frame: np.ndarray | None, episode_return: float) -> Steps:
        for action, timestep in evaluation.iterate_host_steps(
            envs, setup.greedy, setup.policy, generator, first
        ):
            first_obs, first_action = jax.tree.map(lambda x: np.array(x[0]), (obs, action))
            if isinstance(first_action, dict | tuple):
                first_action = np.concatenate(jax.tree.leaves(first_action), axis=None)
            yield Episode(frame, first_obs, first_action), episode_return
            if timestep.done[0]:
                return
            obs, frame, episode_return = timestep.obs, render_frame(), timestep.episode_return[0]

    return iterate_steps(first.obs, render_frame(), 0.0)


def _get_communication_mask(policy: Policy | CrossPlayPolicy, spec: Spec) -> np.ndarray:
    """Returns [agents], which is true for the agents that have a channel."""
    if isinstance(policy, CrossPlayPolicy):
        is_first_side = np.array(spec.sides) == spec.sides[0]
        return np.where(
            is_first_side,
            _get_communication_mask(policy.policy, spec),
            _get_communication_mask(policy.opponent_policy, spec),
        )
    if isinstance(policy.actor, Sides):
        return np.array([bool(x.channel) for _, agents, x in policy.actor.actors for _ in agents])
    return np.full(spec.team_shape, bool(policy.actor.channel))


def _format_caption(spec: Spec, step: int, episode_return: Any) -> str:
    returns = spec.average_by_side(episode_return) or {"return": np.mean(episode_return)}
    return "    ".join(
        [f"step {step:,}", *(f"{name} {float(x):z,.1f}" for name, x in returns.items())]
    )
