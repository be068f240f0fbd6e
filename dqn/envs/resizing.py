"""Resizes colour frames by averaging over areas, which is quicker than having ALE make sizes such as 48×48."""

import functools

import numpy as np

from qcade_core.jit import jit


def resize(screens: np.ndarray, side: int) -> np.ndarray:
    """Resizes bytes [B, H, W, 3] to [B, side, side, 3]. Each new pixel is the mean of the area that it covers."""
    count, height, width, _ = screens.shape
    frames = np.empty((count, side, side, 3), np.uint8)
    rows = np.ascontiguousarray(screens).reshape(count, height, -1)
    _resize(rows, *_overlaps(height, side), *_overlaps(width, side), frames.reshape(count, side, -1))
    return frames


@functools.cache
def _overlaps(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first old pixel [new] that each new one covers, and the shares [new, K] of the K from there on."""
    edges = np.arange(new + 1) * old / new
    reach = int((np.ceil(edges[1:]) - np.floor(edges[:-1])).max())
    firsts = np.minimum(edges[:-1].astype(np.intp), old - reach)
    pixels = firsts[:, None] + np.arange(reach)
    covered = np.minimum(pixels + 1, edges[1:, None]) - np.maximum(pixels, edges[:-1, None])
    return firsts, (covered.clip(0) * new / old).astype(np.float32)


@jit(nogil=True)
def _resize(
    screens: np.ndarray,
    tops: np.ndarray,
    row_shares: np.ndarray,
    lefts: np.ndarray,
    column_shares: np.ndarray,
    frames: np.ndarray,
) -> None:
    line = np.empty(screens.shape[2], np.float32)
    for b in range(len(screens)):
        for y in range(len(tops)):
            line[:] = 0
            for k in range(row_shares.shape[1]):
                share, row = row_shares[y, k], screens[b, tops[y] + k]
                for i in range(len(line)):
                    line[i] += share * np.float32(row[i])
            frame_row = frames[b, y]
            for x in range(len(lefts)):
                red = green = blue = np.float32(0.5)  # so that truncating rounds
                for k in range(column_shares.shape[1]):
                    share, at = column_shares[x, k], np.uint32(3 * (lefts[x] + k))
                    red, green, blue = red + share * line[at], green + share * line[at + 1], blue + share * line[at + 2]
                at = np.uint32(3 * x)
                frame_row[at], frame_row[at + 1], frame_row[at + 2] = np.int32(red), np.int32(green), np.int32(blue)
