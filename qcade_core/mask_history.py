"""Notes how an environment masks its actions, so that a trained policy knows when it must be given a mask."""

from typing import Any, Literal

import numpy as np

MaskUse = Literal["none", "by state", "varying"]
"""No action was ever illegal; each discrete state always had the same legal actions; or neither."""


class MaskHistory:
    """Shared by all training copies of one environment. Checkpoints keep `use`."""

    def __init__(self) -> None:
        self.use: MaskUse = "none"
        self._mask_by_state: dict[int, int] = {}  # hashes of both, to save memory

    def note(self, state: Any, mask: Any) -> None:
        """`state` is the observation if that is discrete, else None. `mask` is None where all actions are legal."""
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
