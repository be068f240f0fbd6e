"""Draws the video frames of a model that is being played."""

import math

import numpy as np

from tabular.display.grid import MARK_COLOURS, WALL, WALL_COLOUR, Grid
from tabular.models.finite_mdp import FiniteMDP

SIDE, CAPTION = 288, 32
PAPER, CELL, CURRENT, INK = (255, 255, 255), (226, 232, 240), (250, 190, 60), (20, 30, 45)
NARROWEST_LABELLED_CELL = 36


def draw_frame(mdp: FiniteMDP, state: int, last_move: tuple[int, float] | None) -> np.ndarray:
    """Returns an RGB picture with a cell for each state, in which the current state is highlighted.

    A caption shows `last_move`, which is the last action and its reward.
    """
    from PIL import Image, ImageColor, ImageDraw, ImageFont

    grid = mdp.grid or _square(mdp.n_states)
    fills = np.full((mdp.n_states + 1, 3), CELL, np.uint8)
    fills[WALL] = ImageColor.getrgb(WALL_COLOUR) if mdp.grid else PAPER
    marked = {at: mark for at, mark in grid.marks.items() if mark.kind in MARK_COLOURS}
    for at, mark in marked.items():
        fills[at] = ImageColor.getrgb(MARK_COLOURS[mark.kind])
    cell, cells = SIDE / max(grid.states.shape), grid.cells()
    height, width = (max(round(cell * count), 1) for count in grid.states.shape)
    image = Image.new("RGB", (SIDE, SIDE + CAPTION), PAPER)
    image.paste(Image.fromarray(fills[grid.states]).resize((width, height), Image.Resampling.NEAREST))
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    labelled = cell >= NARROWEST_LABELLED_CELL
    for shown in range(mdp.n_states) if labelled else [state]:
        top, left = cell * cells[shown]
        side = max(cell, 4)
        draw.rectangle((left, top, left + side, top + side), CURRENT if shown == state else None, PAPER)
        if labelled:
            name = _one_line(mdp.states[shown], int(cell // 8))
            ink = PAPER if shown in marked and shown != state else INK
            draw.text((left + cell / 2, top + cell / 2), name, ink, font, anchor="mm")
    caption = _one_line(mdp.states[state], 14)
    if last_move:
        caption = f"{_one_line(mdp.actions[last_move[0]], 12)} > {caption}, reward {last_move[1]:g}"
    draw.text((SIDE / 2, SIDE + CAPTION / 2), caption, INK, font, anchor="mm")
    return np.array(image)


def _square(states: int) -> Grid:
    columns = math.ceil(math.sqrt(states))
    cells = np.arange(math.ceil(states / columns) * columns).reshape(-1, columns)
    return Grid(np.where(cells < states, cells, WALL))


def _one_line(name: str, width: int) -> str:
    return " ".join(name.split())[:width]
