"""A sequence of value pictures as a GIF."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from qcade_core.storage.outputs import output_path, replacing
from tabular.display import plots
from tabular.display.values import Values

FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 800, 3_000


class Animation:
    """Plays as the last line of a notebook's cell. `gif` is the file's bytes."""

    def __init__(self, frames: Sequence[Values], show: str | None) -> None:
        """All frames share one colour scale."""
        limits, images = plots.common_limits(frames), []
        panels = plots.choose_panels(frames[0], show)
        for values in frames:
            figure = plots.plot(values, panels[0] if "q" in panels else show, limits=limits)  # triangles are slow
            figure.savefig(pixels := io.BytesIO(), format="raw", dpi=figure.dpi)
            size = figure.canvas.get_width_height()
            image = Image.fromarray(np.frombuffer(pixels.getvalue(), np.uint8).reshape(size[1], size[0], 4))
            images.append(image.convert("RGB").quantize())
        delays = [FRAME_MILLISECONDS] * (len(images) - 1) + [LAST_FRAME_MILLISECONDS]
        images[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=images[1:], duration=delays, loop=0)
        self.gif, self.frames = file.getvalue(), len(frames)

    def save(self, file: str | Path) -> None:
        with replacing(output_path(file, ".gif")) as partial:
            partial.write_bytes(self.gif)

    def __repr__(self) -> str:
        return f"<animation of {self.frames} frames: save(file) writes a GIF>"

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.gif).decode()}"
        return f'<img alt="Values, iteration by iteration" src="{source}">'
