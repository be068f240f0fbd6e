"""The unit in which a network sees rewards, so that the environment's own unit makes no difference."""

import dataclasses
import math

import numpy as np

SLACK = 1.7  # the unit stays until it is wrong by this factor, so that it changes only a few times in a run
OUTLIERS = 5


@dataclasses.dataclass
class RewardScale:
    """The unit is about the root mean square of the rewards so far. Zeros don't count: a rare prize is worth 1."""

    unit: float = 0.0  # until a reward is seen
    count: int = 0
    mean_square: float = 0.0  # in units

    def update(self, rewards: np.ndarray) -> float:
        """Takes raw rewards. Returns the factor by which values in the old unit become values in the new one."""
        paid = rewards[rewards != 0]
        if not len(paid):
            return 1.0
        self.unit = self.unit or float(abs(paid).max())
        self.count += len(paid)
        self.mean_square += float((np.square(paid / self.unit) - self.mean_square).sum()) / self.count
        size = math.sqrt(self.mean_square)
        if 1 / SLACK < size < SLACK:
            return 1.0
        self.unit, self.mean_square = self.unit * size, 1.0
        return 1 / size

    @property
    def divisor(self) -> float:
        return self.unit or 1.0


def unit_of(rewards: np.ndarray) -> float:
    """The unit for rewards that are all known at once."""
    scale = RewardScale()
    scale.update(rewards)
    return scale.unit * math.sqrt(scale.mean_square)


def without_outliers(rewards: np.ndarray) -> np.ndarray:
    """Limits the few rewards that outweigh all the rest, as in Catoni's and Huber's robust means.

    The limit is the size at which `OUTLIERS` rewards would hold as much of the sum of squares as all do. So a prize
    or a penalty that the log shows that often stays whole, however large it is.
    """
    squares = np.sort(np.square(rewards[rewards != 0]))[::-1]
    for limited in range(OUTLIERS) if len(squares) > 10 * OUTLIERS else ():
        limit = squares[limited:].sum() / (OUTLIERS - limited)
        if squares[limited] <= limit:
            return rewards.clip(-math.sqrt(limit), math.sqrt(limit))
    return rewards
