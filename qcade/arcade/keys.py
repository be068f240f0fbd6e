"""Maps keys to an environment's actions, going by the actions' names."""

import re
from collections.abc import Collection

import numpy as np

CONTROLS = {  # by key
    **{"up": "up", "down": "down", "left": "left", "right": "right", "space": "fire"},
    **{"w": "up", "s": "down", "a": "left", "d": "right"},
}
SYNONYMS = {"north": "up", "south": "down", "west": "left", "east": "right", "main": "up"}
IDLE_NAMES = ("noop", "none")
NUMBER_KEYS = "1234567890"
_WORD = re.compile("|".join({*CONTROLS.values(), *SYNONYMS}))


class Keymap:
    """Maps the arrows and space to actions named like "upleftfire", and number keys to the first ten actions."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._controls = [_controls_of(name) for name in names]
        self._used = frozenset().union(*self._controls)
        # Where doing nothing is an action, the game goes on by itself. Elsewhere it waits for a key.
        self.idle = next((action for action, name in enumerate(names) if name.lower() in IDLE_NAMES), None)

    def action(self, keys: Collection[str], action_mask: np.ndarray | None = None) -> int | None:
        """Returns the index of the legal action that uses most of these keys, or else the action that does nothing.

        Returns None if no action fits and the environment has no legal way to do nothing.
        """
        legal = [action for action in range(len(self._names)) if action_mask is None or action_mask[action]]
        if numbered := [action for action in legal if self._number_key(action) in keys]:
            return numbered[0]
        wanted = {CONTROLS[key] for key in keys if key in CONTROLS}
        if not self._used & {"up", "down"}:  # an upright paddle, as in Pong, rises on "right"
            wanted = {{"up": "right", "down": "left"}.get(control, control) for control in wanted}
        fitting = [action for action in legal if self._controls[action] and self._controls[action] <= wanted]
        idle = self.idle if self.idle in legal else None
        return max(fitting, key=lambda action: len(self._controls[action]), default=idle)

    def legend(self) -> list[tuple[str, str]]:
        """Returns pairs of a key and what it does, to show beside the game."""
        lines = []
        if self._used - {"fire"}:
            lines.append(("arrows or WASD", "move"))
        if "fire" in self._used:
            lines.append(("space", "fire"))
        for action, name in enumerate(self._names[: len(NUMBER_KEYS)]):
            if not self._controls[action] and action != self.idle:
                lines.append((self._number_key(action), name))
        return lines

    def _number_key(self, action: int) -> str:
        return NUMBER_KEYS[action : action + 1]


def _controls_of(name: str) -> frozenset[str]:
    """Returns the controls that make up an action's name, or none if it has other words, as "pick up" does."""
    name = name.lower().removesuffix(" engine")
    if _WORD.sub("", name).strip(" _-"):
        return frozenset()
    return frozenset(SYNONYMS.get(word, word) for word in _WORD.findall(name))
