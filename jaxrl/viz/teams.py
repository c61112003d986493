"""Renders multi-agent episodes, with attention as arrows from the speaker and as a matrix."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, FancyArrowPatch, Rectangle

from jaxrl.envs import Spec
from jaxrl.viz.episode import Episode, Frames, animate, make_axes, make_figure
from jaxrl.viz.style import COLOURS, PALE

if TYPE_CHECKING:
    from jaxrl.envs.traffic_junction import Cars, TrafficJunction

_MIN_ARROW_WEIGHT = 0.1  # Smaller weights get no arrow.
_COLORMAP = "Purples"


class AgentLayout(NamedTuple):
    """The positions and appearance of the agents, and the scene's background."""

    positions: np.ndarray  # [frames, agents, 2]. NaN for an agent that is not alive.
    radii: np.ndarray  # [agents]
    sides: tuple[str, ...]  # Of each agent, or empty. Scripted opponents come after the team.
    bounds: tuple[float, float]  # Of both axes.
    draw_background: Callable[[Axes], None] = lambda axes: None
    has_collided: np.ndarray | None = None  # [frames, agents]


def make_discs_layout(
    positions: np.ndarray,
    radii: np.ndarray,
    sides: tuple[str, ...],
    landmarks: np.ndarray,
    landmark_radii: np.ndarray | float,
    goal: np.ndarray | None = None,
) -> AgentLayout:
    def draw_background(axes: Axes) -> None:
        for position, radius in zip(
            landmarks, np.broadcast_to(landmark_radii, len(landmarks)), strict=True
        ):
            axes.add_patch(Circle(position, radius, color=COLOURS[-1], linewidth=0))
        if goal is not None:
            axes.add_patch(
                Circle(tuple(goal), 1.6 * np.max(radii), fill=False, color=COLOURS[2], lw=2)
            )

    # Untrained agents fly far away, and following them would leave nothing to see.
    extent = float(np.clip(np.abs(positions).max(), 1, 2.5) + np.max(radii) + 0.05)
    return AgentLayout(positions, np.asarray(radii), sides, (-extent, extent), draw_background)


def make_junction_layout(task: "TrafficJunction", cars: "Cars") -> AgentLayout:
    routes, side = task.roads.routes, task.roads.grid_size
    cells = np.full((*cars.alive.shape, 2), np.nan)
    for index in zip(*np.nonzero(cars.alive), strict=True):
        row, column = routes[cars.route[index]][cars.route_index[index]]
        cells[index] = column, side - 1 - row
    crashed = (cells[:, :, None] == cells[:, None]).all(-1).sum(-1) > 1

    def draw_background(axes: Axes) -> None:
        for row, column in {cell for route in routes for cell in route}:
            corner = column - 0.5, side - 1.5 - row
            axes.add_patch(Rectangle(corner, 1, 1, facecolor=PALE, edgecolor="white"))

    return AgentLayout(
        cells, np.full(task.slots, 0.4), (), (-0.5, side - 0.5), draw_background, crashed
    )


def make_ring_layout(episode: Episode, spec: Spec) -> AgentLayout:
    """Places the agents on a circle, for an environment without a dedicated scene."""
    (agents,) = spec.team_shape
    angles = 2 * np.pi * np.arange(agents) / agents
    positions = np.tile(
        np.stack([np.sin(angles), np.cos(angles)], -1), (len(episode.frame_indices), 1, 1)
    )
    return AgentLayout(positions, np.full(agents, min(0.15, 2 / agents)), spec.sides, (-1.3, 1.3))


def compute_attention(episode: Episode, spec: Spec) -> np.ndarray | None:
    """[frames, listener, speaker]: each speaker's weight in a listener's input.

    It is the channel's `attention` record, averaged over rounds. Without that record, the weights
    are uniform over the other agents, and zero for a speaker whose gate is closed.
    """
    if episode.hears is None:
        return None
    attention_weights = episode.hears & ~np.eye(episode.hears.shape[-1], dtype=bool)
    attention_weights = attention_weights / np.maximum(attention_weights.sum(-1, keepdims=True), 1)
    for side, agents in spec.groups.items():
        ego = slice(agents.start, agents.stop)
        for prefix in ("", f"{side}/", f"opponents/{side}/"):
            weights, gates = (episode.records.get(prefix + name) for name in ("attention", "gate"))
            if weights is not None and weights[:, ego].any():
                weights = weights[:, ego].mean(2)
                attention_weights[:, ego, ego] = (
                    weights if weights.shape[-1] == len(agents) else weights[..., ego]
                )
            elif gates is not None and gates[:, ego].any():
                attention_weights[:, ego, ego] *= gates[:, None, ego]
    return attention_weights


def render_frames(layout: AgentLayout, episode: Episode, spec: Spec, width: int) -> Frames:
    attention_weights, sides = compute_attention(episode, spec), list(dict.fromkeys(layout.sides))
    figure = make_figure(width, (4.8 if attention_weights is None else 8.6, 4.8))
    scene = make_axes(
        figure, layout.bounds, layout.bounds, (0.01, 0.01, 4.7 / figure.get_figwidth(), 0.98)
    )
    scene.add_patch(
        Rectangle((0, 0), 1, 1, fill=False, color=PALE, transform=scene.transAxes, clip_on=False)
    )
    layout.draw_background(scene)
    if sides:
        colours = [COLOURS[sides.index(x) % len(COLOURS)] for x in layout.sides]
    else:
        colours = [COLOURS[0]] * len(layout.radii)
    if sides:
        legend_handles = [
            Line2D([], [], marker="o", linestyle="", color=x) for x in COLOURS[: len(sides)]
        ]
        scene.legend(legend_handles, sides, loc="upper left", ncols=len(sides), handletextpad=0)
    matrix = (
        None
        if attention_weights is None
        else _make_attention_axes(figure, attention_weights.shape[-1])
    )
    radii_in_points = 4.7 * 72 * layout.radii / np.ptp(layout.bounds)

    def draw(frame: int) -> None:
        positions = layout.positions[frame]
        alive = np.isfinite(positions).all(-1)
        for n in np.flatnonzero(alive):
            colour = (
                COLOURS[1]
                if layout.has_collided is not None and layout.has_collided[frame, n]
                else colours[n]
            )
            scene.add_patch(
                Circle(
                    positions[n], layout.radii[n], fc=colour, linewidth=0.5, ec="white", zorder=2
                )
            )
            size = min(11, 1.3 * radii_in_points[n])
            scene.text(
                positions[n, 0],
                positions[n, 1],
                str(n),
                color="white",
                size=size,
                ha="center",
                va="center_baseline",
                clip_on=True,
                zorder=2,
            )
        if matrix is None or attention_weights is None:
            return
        team = alive[: attention_weights.shape[-1]]
        weights = np.where(team[:, None] & team, attention_weights[frame], np.nan)
        matrix.imshow(weights, _COLORMAP, Normalize(0, 1), interpolation="nearest")
        for listener, speaker in zip(*np.nonzero(weights >= _MIN_ARROW_WEIGHT), strict=True):
            if listener != speaker:
                ends = [speaker, listener]
                scene.add_patch(
                    _make_arrow(positions[ends], radii_in_points[ends], weights[listener, speaker])
                )

    return animate(figure, episode.frame_indices, draw)


def _make_attention_axes(figure: Figure, agents: int) -> Axes:
    limits, ticks = (-0.5, agents - 0.5), range(0, agents, math.ceil(agents / 10))
    axes = figure.add_axes(
        (0.625, 0.24, 0.3, 0.54), xlim=limits, ylim=limits[::-1], xticks=ticks, yticks=ticks,
        title="Attention", xlabel="Speaker", ylabel="Listener", aspect="equal", autoscale_on=False,
    )  # fmt: skip
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    bar = figure.colorbar(
        ScalarMappable(Normalize(0, 1), _COLORMAP), figure.add_axes((0.935, 0.24, 0.012, 0.54))
    )
    bar.outline.set_visible(False)
    return axes


def _make_arrow(ends: np.ndarray, margins: np.ndarray, weight: float) -> FancyArrowPatch:
    return FancyArrowPatch(
        *ends, arrowstyle="-|>", connectionstyle="arc3,rad=0.12", shrinkA=margins[0],
        shrinkB=margins[1], mutation_scale=7 + 7 * weight, linewidth=0.4 + 2.2 * weight,
        color="#54278f", alpha=min(1, 0.2 + 0.8 * weight), zorder=1,
    )  # fmt: skip
