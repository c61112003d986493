"""The recorded episode that a scene renders, and Matplotlib helpers for rendering frames."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    import jax

    from jaxrl.envs.spaces import Observation

Frames = Iterable[np.ndarray]  # Each [height, width, 3] bytes.


class Episode(NamedTuple):
    """The state, observation and action at each rendered step. Arrays are [frames, ...]."""

    state: Any  # Of the unwrapped environment. For a `HostEnv`, an image, a `qpos` or None.
    obs: "Observation"
    action: "np.ndarray | jax.Array"
    hears: Any = None  # [frames, listener, speaker], adjacency, or None without a channel
    records: Any = None  # The channel's diagnostics, such as attention weights, by name.

    @property
    def frame_indices(self) -> range:
        return range(len(self.action))


def make_figure(width: int, inches: tuple[float, float], scene_inches: float = 4.8) -> Figure:
    """A figure whose DPI makes `scene_inches` span `width` pixels, so that text scales too."""
    return Figure(inches, dpi=width / scene_inches, facecolor="white")


def make_axes(
    figure: Figure,
    x: ArrayLike,
    y: ArrayLike,
    rectangle: tuple[float, float, float, float] = (0, 0, 1, 1),
) -> Axes:
    """Axes without ticks or spines, with equal scales and the limits `x` and `y`."""
    axes = figure.add_axes(rectangle, xlim=x, ylim=y, aspect="equal", autoscale_on=False)
    axes.set_axis_off()
    return axes


def animate(figure: Figure, frames: range, draw: Callable[[int], object]) -> Iterator[np.ndarray]:
    """Renders by blitting. The figure's content is the background, and `draw(frame)` adds to it."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    static_artists = {artist for axes in figure.axes for artist in axes.get_children()}
    for frame in frames:
        canvas.restore_region(background)
        draw(frame)
        dynamic_artists = [
            x for axes in figure.axes for x in axes.get_children() if x not in static_artists
        ]
        for artist in sorted(dynamic_artists, key=lambda artist: artist.get_zorder()):
            figure.draw_artist(artist)
            artist.remove()
        yield np.array(canvas.buffer_rgba())[..., :3]
