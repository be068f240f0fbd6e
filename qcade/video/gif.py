"""Writes a GIF frame by frame.

Pillow's `save_all` holds every frame: on 2,000 frames of MsPacman it took 500 MB and 30 s, against 6 MB and 6 s here.
ffmpeg is an extra, and every run logs GIF clips.
"""

from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from PIL import GifImagePlugin, Image

UNCHANGED = 255  # the transparent colour, through which the previous frame shows
KEEP_PREVIOUS = 1
SHORTEST_DELAY = 2  # in hundredths of a second; browsers stretch a shorter one to ten


def write_gif(file: BinaryIO, frames: Iterable[np.ndarray], fps: float) -> None:
    """Writes the frames as a looping GIF. Its delays are whole hundredths of a second, varied to average `fps`."""
    shown: np.ndarray | None = None
    clock = 0
    for count, frame in enumerate(frames, 1):
        delay = round(100 * count / fps) - clock
        if shown is None:
            canvas = Image.new("P", (frame.shape[1], frame.shape[0]))
            file.writelines(GifImagePlugin.getheader(canvas, info={"loop": 0})[0])
            changed, delay = np.ones(frame.shape[:2], bool), max(delay, SHORTEST_DELAY)
        elif delay < SHORTEST_DELAY:
            continue
        else:
            differs = frame != shown
            changed = differs[..., 0] | differs[..., 1] | differs[..., 2]
        file.writelines(_patch(frame, changed, delay))
        shown, clock = frame, clock + delay
    file.write(b";")


def _patch(frame: np.ndarray, changed: np.ndarray, delay: int) -> list[bytes]:
    """Encodes one GIF frame that holds only the changed pixels, with a palette of its own."""
    if not changed.any():
        changed[0, 0] = True
    pixels = Image.fromarray(frame[changed][None])
    few_colours = pixels.getcolors(UNCHANGED) is not None  # which the slower method keeps exactly
    colours = pixels.quantize(UNCHANGED, Image.Quantize.MEDIANCUT if few_colours else Image.Quantize.FASTOCTREE)
    indices = np.full(changed.shape, UNCHANGED, np.uint8)
    indices[changed] = np.asarray(colours)[0]
    box = Image.fromarray(changed).getbbox()
    assert box is not None
    patch = Image.fromarray(indices).crop(box)
    patch.putpalette(bytes(colours.getpalette() or []).ljust(3 * 256, b"\0"))
    return GifImagePlugin.getdata(
        patch,
        box[:2],
        duration=10 * delay,
        transparency=UNCHANGED,
        disposal=KEEP_PREVIOUS,
        include_color_table=True,
    )
