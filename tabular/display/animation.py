"""Makes a GIF from a sequence of plots of values."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from qcade_core.storage.outputs import output_path, replacing
from tabular.display import plots
from tabular.display.values import Values

FRAME_MILLISECONDS, LAST_FRAME_MILLISECONDS = 800, 3_000


class Animation:
    """Holds an animated GIF, whose bytes are in `gif`. It plays in a notebook as the last line of a cell."""

    def __init__(self, frames: Sequence[Values], show: str | None) -> None:
        """Draws one picture for each entry of `frames`, all on the same colour scale."""
        limits, images = plots.common_limits(frames), []
        panels = plots.choose_panels(frames[0], show)
        for values in frames:
            figure = plots.plot(values, panels[0] if "q" in panels else show, limits=limits)  # triangles are slow
            pixels = io.BytesIO()
            figure.savefig(pixels, format="png")
            images.append(Image.open(pixels).convert("RGB").quantize())
        delays = [FRAME_MILLISECONDS] * (len(images) - 1) + [LAST_FRAME_MILLISECONDS]
        file = io.BytesIO()
        images[0].save(file, "GIF", save_all=True, append_images=images[1:], duration=delays, loop=0)
        self.gif, self.frames = file.getvalue(), len(frames)

    def save(self, file: str | Path) -> None:
        with replacing(output_path(file, ".gif")) as partial:
            partial.write_bytes(self.gif)

    def __repr__(self) -> str:
        return f"<animation of {self.frames} frames: save(file) writes a GIF>"

    def _repr_html_(self) -> str:
        source = f"data:image/gif;base64,{base64.b64encode(self.gif).decode()}"
        return f'<img alt="Values, iteration by iteration" src="{source}">'
