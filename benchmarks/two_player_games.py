"""Exact and searching opponents for PettingZoo's tic-tac-toe and Connect Four."""

import functools
import random

import numpy as np

LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
ROWS, COLUMNS = 6, 7


def lost_lines(policy):
    """Counts the ways to beat a tic-tac-toe policy in either seat, by trying every move against it."""

    def has_won(cells):
        return any(cells.issuperset(line) for line in LINES)

    @functools.cache
    def search(own, others, is_policys_turn):
        free = [cell for cell in range(9) if cell not in own | others]
        if has_won(own) or has_won(others) or not free:
            return int(has_won(others))
        if not is_policys_turn:
            return sum(search(own, others | {cell}, True) for cell in free)
        planes = np.int8([[cell in own, cell in others] for cell in range(9)]).reshape(3, 3, 2)
        move = policy.act({"observation": planes, "action_mask": np.isin(range(9), free).astype(np.int8)})
        return search(own | {move}, others, False)

    return search(frozenset(), frozenset(), True) + search(frozenset(), frozenset(), False)


def minimax(observation, info, depth=4):
    """Connect Four: looks `depth` moves ahead for wins and losses, and picks at random among the best moves."""
    own, others = (_bits(observation["observation"][..., plane]) for plane in (0, 1))
    values = {column: _value(own, others, cell, depth) for column, cell in _free_cells(own | others)}
    return random.choice([column for column, value in values.items() if value == max(values.values())])


def _bits(plane):
    """Seven bits for each column, from the bottom up. The seventh stays empty, so that no line wraps round."""
    return sum(1 << int(7 * column + ROWS - 1 - row) for row, column in np.argwhere(plane))


def _free_cells(filled):
    cells = ((column, (filled + (1 << 7 * column)) & ~filled & (63 << 7 * column)) for column in range(COLUMNS))
    return [(column, cell) for column, cell in cells if cell]


def _value(own, others, cell, depth):
    own |= cell
    pairs = ((own & own >> step, step) for step in (1, 6, 7, 8))
    if any(pair & pair >> 2 * step for pair, step in pairs):
        return depth  # so that it wins soonest, and loses latest
    replies = _free_cells(own | others) if depth > 1 else []
    return -max((_value(others, own, reply, depth - 1) for _, reply in replies), default=0)
