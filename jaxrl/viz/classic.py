"""Scenes drawn from observations alone: classic control, grids, and traces for any other task."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Rectangle
from PIL import Image

from jaxrl.viz.episode import Episode, Frames, animate, make_axes, make_figure
from jaxrl.viz.style import COLOURS, INK, PALE

_MAX_TRACES = 8


def render_cartpole(episode: Episode, width: int) -> Frames:
    figure = make_figure(width, (4.8, 1.9))
    axes = make_axes(figure, (-2.8, 2.8), (-0.5, 1.5))
    axes.plot([-2.4, 2.4], [0, 0], "|-", color=INK, linewidth=1, markersize=10)

    def draw(frame: int) -> None:
        x, _, angle, _ = episode.obs[frame]
        axes.add_patch(Rectangle((x - 0.3, -0.15), 0.6, 0.3, color=COLOURS[0], zorder=2))
        _draw_links(axes, [x, x + np.sin(angle)], [0, np.cos(angle)])

    return animate(figure, episode.frame_indices, draw)


def render_pendulum(episode: Episode, width: int) -> Frames:
    figure = make_figure(width, (4.8, 3.6))
    axes, (cos, sin) = make_axes(figure, (-1.2, 1.2), (-1.2, 1.2)), episode.obs[:, :2].T
    axes.plot([0, 0], [0, 1.15], ":", color=COLOURS[-1])
    return animate(
        figure, episode.frame_indices, lambda n: _draw_links(axes, [0, -sin[n]], [0, cos[n]])
    )


def render_acrobot(episode: Episode, width: int) -> Frames:
    figure = make_figure(width, (4.8, 3.6))
    axes = make_axes(figure, (-2.2, 2.2), (-2.2, 2.2))
    axes.plot([-2.2, 2.2], [1, 1], ":", color=COLOURS[-1])
    angles = np.arctan2(episode.obs[:, [1, 3]], episode.obs[:, [0, 2]]).cumsum(1)
    x, y = (np.pad(x.cumsum(1), [(0, 0), (1, 0)]) for x in (np.sin(angles), -np.cos(angles)))
    return animate(figure, episode.frame_indices, lambda n: _draw_links(axes, x[n], y[n]))


def render_mountain_car(episode: Episode, width: int) -> Frames:
    def compute_height(x: np.ndarray | float) -> np.ndarray | float:
        return 0.4 * np.sin(3 * x)

    figure = make_figure(width, (4.8, 3))
    road, position = np.linspace(-1.25, 0.65, 200), episode.obs[:, 0]
    axes = make_axes(figure, road[[0, -1]], (-0.5, 0.65))
    axes.fill_between(road, -0.5, compute_height(road), facecolor=PALE, edgecolor="none")
    axes.plot(road, compute_height(road), color=INK, linewidth=1)
    axes.plot(
        [0.5, 0.5], compute_height(0.5) + np.array([0, 0.16]), ">-", color=COLOURS[2], markevery=[1]
    )
    slope = np.arctan(1.2 * np.cos(3 * position))
    x, y = position - 0.045 * np.sin(slope), compute_height(position) + 0.045 * np.cos(slope)
    marker_style: dict[str, Any] = {"color": COLOURS[1], "markersize": 16}
    return animate(
        figure, episode.frame_indices, lambda n: axes.plot(x[n], y[n], "o", **marker_style)
    )


def render_grid(episode: Episode, width: int) -> Frames:
    """Draws `obs` [frames, rows, columns, ...]. Each channel has a colour, over earlier ones."""
    cells = episode.obs.reshape(*episode.obs.shape[:3], -1).astype(float)
    opacity = np.abs(cells) / np.maximum(np.abs(cells).max((0, 1, 2)), 1e-9)
    pixels = np.full((*cells.shape[:3], 3), 0.95)
    for channel in range(cells.shape[-1]):
        colour = np.array(to_rgb(COLOURS[channel % len(COLOURS)]))
        pixels += opacity[..., channel, None] * (colour - pixels)
    cell_size = max(1, width // max(cells.shape[1:3]))
    grid_lines = [
        np.arange(cell_size * count) % cell_size < cell_size // 12 for count in cells.shape[1:3]
    ]
    for small in (255 * pixels).astype(np.uint8):
        large = small.repeat(cell_size, 0).repeat(cell_size, 1)
        large[grid_lines[0]] = large[:, grid_lines[1]] = 255
        yield large


def resize_frames(frames: Frames, width: int) -> Frames:
    """Scales the longer side to `width`. Small frames are upscaled without smoothing."""
    for frame in frames:
        image = Image.fromarray(frame).convert("RGB")
        scale = width / max(image.size)
        resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
        yield np.asarray(
            image.resize((round(scale * image.width), round(scale * image.height)), resampling)
        )


def render_traces(episode: Episode, width: int) -> Frames:
    """Plots the first few entries of the observation and the action against time."""
    figure = make_figure(width, (4.8, 3.6))
    rows = figure.subplots(
        2, sharex=True, gridspec_kw={"left": 0.16, "bottom": 0.14, "top": 0.96, "right": 0.96}
    )
    for axes, name, tree in zip(
        rows, ("Observation", "Action"), (episode.obs, episode.action), strict=True
    ):
        values = np.hstack([x.reshape(len(x), -1) for x in jax.tree.leaves(tree)])
        axes.set_prop_cycle(color=COLOURS)
        axes.plot(values[:, :_MAX_TRACES], linewidth=1, marker="." if len(values) < 30 else "")
        axes.set_ylabel(name)
    rows[1].set_xlabel("Step")
    rows[1].xaxis.get_major_locator().set_params(integer=True)
    figure.align_ylabels()
    return animate(figure, episode.frame_indices, lambda n: [x.axvline(n, color=INK) for x in rows])


def _draw_links(axes: Axes, x: Sequence[float], y: Sequence[float]) -> None:
    axes.plot(x, y, color=COLOURS[1], linewidth=7, solid_capstyle="round", zorder=3)
    axes.plot(x[:-1], y[:-1], "o", color=INK, markersize=4, zorder=4)
