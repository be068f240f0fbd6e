"""Pictures of a model being played, for videos."""

import math

import numpy as np

from tabular.models.finite_mdp import FiniteMDP

SIDE, CAPTION = 288, 32
PAPER, CELL, CURRENT, INK = (255, 255, 255), (226, 232, 240), (250, 190, 60), (20, 30, 45)
NARROWEST_LABELLED_CELL = 36


def draw_frame(mdp: FiniteMDP, state: int, last_move: tuple[int, float] | None) -> np.ndarray:
    """The states as cells, with the current one lit, over a line that tells the last action and reward."""
    from PIL import Image, ImageDraw, ImageFont

    square = math.ceil(math.sqrt(mdp.n_states))
    cells = mdp.grid.cells() if mdp.grid else np.column_stack(np.divmod(np.arange(mdp.n_states), square))
    cell = SIDE / (cells.max() + 1)
    image = Image.new("RGB", (SIDE, SIDE + CAPTION), PAPER)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    labelled = cell >= NARROWEST_LABELLED_CELL
    if not labelled:
        draw.rectangle((0, 0, SIDE, SIDE), CELL)
    for shown in range(mdp.n_states) if labelled else [state]:
        top, left = cell * cells[shown]
        side = max(cell - 2, 3)
        draw.rectangle((left, top, left + side, top + side), CURRENT if shown == state else CELL)
        if labelled:
            name = _one_line(mdp.states[shown], int(cell // 8))
            draw.text((left + cell / 2, top + cell / 2), name, INK, font, anchor="mm")
    caption = _one_line(mdp.states[state], 14)
    if last_move:
        caption = f"{_one_line(mdp.actions[last_move[0]], 12)} > {caption}, reward {last_move[1]:g}"
    draw.text((SIDE / 2, SIDE + CAPTION / 2), caption, INK, font, anchor="mm")
    return np.array(image)


def _one_line(name: str, width: int) -> str:
    return " ".join(name.split())[:width]
