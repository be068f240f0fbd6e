"""Notes how an environment masks its actions, so that a trained policy knows when it must be given a mask."""

from typing import Any, Literal

import numpy as np

MaskUse = Literal["none", "by state", "varying"]
"""Says how masks were used: never, always the same way in each discrete state, or in some other way."""


class MaskHistory:
    """Tracks whether training has seen illegal actions, and whether each state always had the same mask.

    All training copies of an environment share one history. Its result is `use`, which checkpoints keep.
    """

    def __init__(self) -> None:
        self.use: MaskUse = "none"
        self._mask_by_state: dict[int, int] = {}  # hashes of both, to save memory

    def note(self, state: Any, mask: Any) -> None:
        """Records one step's mask, or None if all actions are legal. `state` is a discrete observation, or None."""
        if self.use == "varying" or (mask is None and self.use == "none"):
            return
        legal = b"" if mask is None else np.asarray(mask, bool).tobytes()
        if 0 not in legal:
            legal = b""
        elif self.use == "none":
            self.use = "varying" if state is None else "by state"
        if state is not None:
            first_seen = self._mask_by_state.setdefault(hash(np.asarray(state).tobytes()), hash(legal))
            if first_seen != hash(legal):
                self.use = "varying"
