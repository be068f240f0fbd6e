"""Writes a two-player game's position as text, with the agent's Q-value on each move."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MARKS, CELL_WIDTH = ".XO", 10
MOST_LISTED = 40


def board_of(observation: Any) -> np.ndarray | None:
    """Returns the cells [H, W] as 0, 1 or 2, if the observation is a board with one plane for each player's pieces."""
    planes = np.asarray(observation.get("observation") if isinstance(observation, Mapping) else observation)
    if planes.ndim != 3 or planes.shape[2] != 2 or not np.isin(planes, (0, 1)).all() or planes.all(2).any():
        return None
    return planes.astype(int) @ (1, 2)


def position_text(observation: Any, values: dict[int, float], cells: dict[int, tuple[int, int]]) -> str:
    """Writes the board or, without one, the observation. A move with an entry in `cells` is written in that cell."""
    labels = {move: f"{move}:{value:+z.2f}" for move, value in values.items()}
    board, lines = board_of(observation), []
    if board is None:
        parts = observation.items() if isinstance(observation, Mapping) else [("observation", observation)]
        lines += [f"{name}:\n{np.asarray(part)}" for name, part in parts if name != "action_mask"]
    else:
        texts = np.array(list(MARKS), object)[board]
        for move, cell in cells.items():
            texts[cell] = labels.pop(move)
        lines += ["".join(text.center(CELL_WIDTH) for text in row).rstrip() for row in texts]
    listed = sorted(sorted(labels, key=lambda move: -values[move])[:MOST_LISTED])
    if listed:
        more = f"  and {len(labels) - len(listed)} more" if len(labels) > len(listed) else ""
        lines.append("Moves:  " + "  ".join(labels[move] for move in listed) + more)
    return "\n".join(lines)
