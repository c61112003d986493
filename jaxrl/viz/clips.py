"""An in-memory video, and its encoders."""

import base64
import importlib.util
import io
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from jaxrl.settings.errors import make_missing_extra_error
from jaxrl.viz import style

SUFFIXES = ".gif", ".mp4", ".png", ".pdf"
_STILL_COUNT = 6


def check_encoder(suffix: str) -> None:
    """Raises `UserError` if writing a `suffix` file needs an extra that is not installed."""
    if suffix.lower() == ".mp4" and importlib.util.find_spec("imageio_ffmpeg") is None:
        raise make_missing_extra_error("video", "An .mp4 file")


def select_frames(frame_count: int, suffix: str) -> list[int]:
    """The indices of the frames that a `suffix` file shows."""
    if suffix.lower() in (".png", ".pdf") and frame_count > _STILL_COUNT:
        return _space_evenly(frame_count, _STILL_COUNT)
    return list(range(frame_count))


def _space_evenly(frame_count: int, count: int) -> list[int]:
    return np.linspace(0, frame_count - 1, count).round().astype(int).tolist()


@dataclass(frozen=True)
class Video:
    """A video. A notebook displays it as a GIF."""

    frames: list[np.ndarray] = field(repr=False)  # Each [height, width, 3] bytes.
    frames_per_second: float

    def encode(self, suffix: str) -> bytes:
        """The bytes of a .gif or .mp4, or of a .png or .pdf with evenly spaced stills."""
        file, suffix = io.BytesIO(), suffix.lower()
        if suffix == ".mp4":
            return self._encode_mp4()
        if suffix == ".gif":
            self._write_gif(file)
        else:
            # Pillow would store a PDF's image as a blurred JPEG, but not one with a palette.
            sheet = self._make_contact_sheet(_STILL_COUNT)
            sheet = sheet.quantize(dither=Image.Dither.NONE) if suffix == ".pdf" else sheet
            sheet.save(file, suffix.lstrip("."), dpi=(300, 300))
        return file.getvalue()

    def _repr_html_(self) -> str:
        return f'<img src="data:image/gif;base64,{base64.b64encode(self.encode(".gif")).decode()}">'

    def _make_contact_sheet(self, count: int) -> Image.Image:
        indices = _space_evenly(len(self.frames), count)
        stills = [
            np.pad(self.frames[n], [(4, 4), (4, 4), (0, 0)], constant_values=255) for n in indices
        ]
        rows = [np.hstack(stills[first : first + 3]) for first in range(0, count, 3)]
        return Image.fromarray(np.vstack(rows))

    def _write_gif(self, file: io.BytesIO) -> None:
        # One palette for all frames, so that static pixels are stored once and never flicker.
        palette = self._make_contact_sheet(_STILL_COUNT).quantize(254, Image.Quantize.MAXCOVERAGE)
        colours = palette.getpalette() or []
        # Pillow matches colours to the nearest 4, so only this entry keeps white pure.
        palette.putpalette([252] * 3 + colours)
        first, *rest = images = [
            Image.fromarray(x).quantize(palette=palette, dither=Image.Dither.NONE)
            for x in self.frames
        ]
        for image in images:
            image.putpalette([255] * 3 + colours)
        # A GIF counts in hundredths of a second, so round end times, to avoid drift.
        ends = np.round(np.arange(len(self.frames) + 1) * 100 / self.frames_per_second)
        durations = (10 * np.diff(ends)).astype(int).tolist()
        first.save(
            file,
            "gif",
            save_all=True,
            append_images=rest,
            duration=durations if rest else durations[0],
            loop=0,
        )

    def _encode_mp4(self) -> bytes:
        import imageio.v2 as imageio

        padding = [(0, side % 2) for side in self.frames[0].shape[:2]]  # H.264 needs even sides.
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "clip.mp4")
            with imageio.get_writer(
                path, fps=self.frames_per_second, macro_block_size=2, quality=7
            ) as writer:
                for frame in self.frames:
                    writer.append_data(np.pad(frame, [*padding, (0, 0)], "edge"))
            return path.read_bytes()


def add_caption(frame: np.ndarray, caption: str, size: int) -> np.ndarray:
    """Adds a line of text, `size` pixels high, below `frame` [height, width, 3]."""
    image = Image.fromarray(np.pad(frame, [(0, 2 * size), (0, 0), (0, 0)], constant_values=255))
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
    ImageDraw.Draw(image).text((size // 2, len(frame) + size), caption, style.INK, font, "lm")
    return np.asarray(image)
