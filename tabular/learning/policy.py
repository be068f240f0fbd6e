"""Defines the policy that acts greedily on a table of Q-values."""

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.policy import QPolicy
from qcade_core.spaces import Spaces


class TablePolicy(QPolicy):
    """Looks up Q-values in `table` [states, actions], which holds −inf for an action known to be illegal."""

    def __init__(self, spaces: Spaces, arrays: dict[str, np.ndarray]) -> None:
        super().__init__(spaces)
        table, shape = arrays.get("q"), (spaces.observation.states, spaces.action.count)
        if spaces.observation.kind != "discrete" or table is None or table.shape != shape or table.dtype.kind != "f":
            raise UserError(
                f"The checkpoint holds no table of {shape[0]:,} states by {shape[1]:,} actions, as its "
                "environment needs. Restore it from a copy of the run."
            )
        self.table, self._arrays = table, arrays
        # [states]: in an environment with action masks, the states whose mask training never saw
        self.mask_unknown = arrays.get("mask_unknown", np.zeros(len(table), bool))
        if "mask_unknown" in arrays:
            self.mask_use = "by state"

    def knows_masks(self, observations: np.ndarray) -> bool:
        return not self.mask_unknown[self.spaces.observation.state_index(observations)].any()

    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        try:
            return self.table[self.spaces.observation.state_index(observations)]
        except (ValueError, TypeError):
            ranges = zip(self.spaces.observation.starts, self.spaces.observation.sizes, strict=True)
            known = ", ".join(f"{start} to {start + size - 1}" for start, size in ranges)
            raise UserError(
                f"This table takes observations of whole numbers ({known}), not {observations.squeeze()}."
            ) from None

    def arrays(self) -> dict[str, np.ndarray]:
        return self._arrays


def load_policy(config: RunConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> TablePolicy:
    return TablePolicy(spaces, arrays)
