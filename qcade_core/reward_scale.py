"""Rescales rewards to a size of about 1, so that a network learns the same whatever the environment's unit."""

import dataclasses
import math

import numpy as np

SLACK = 1.7  # the unit stays until it is wrong by this factor, so that it changes only a few times in a run
OUTLIERS = 5


@dataclasses.dataclass
class RewardScale:
    """Tracks the unit that rewards are divided by: about the root mean square of the nonzero rewards so far."""

    unit: float = 0.0  # until a reward is seen
    count: int = 0
    mean_square: float = 0.0  # in units

    def update(self, rewards: np.ndarray) -> float:
        """Adds raw rewards to the statistics. Returns the factor that converts values to the new unit, usually 1."""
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
    """Returns the root mean square of the nonzero rewards, for a log whose rewards are all known at once."""
    scale = RewardScale()
    scale.update(rewards)
    return scale.unit * math.sqrt(scale.mean_square)


def without_outliers(rewards: np.ndarray) -> np.ndarray:
    """Clips the few rewards that are so large that they outweigh all the rest, as a robust mean does.

    The limit is the size at which `OUTLIERS` rewards would hold as much of the sum of squares as all do. So a prize
    or a penalty that occurs that often in the log is not clipped, however large it is.
    """
    squares = np.sort(np.square(rewards[rewards != 0]))[::-1]
    for limited in range(OUTLIERS) if len(squares) > 10 * OUTLIERS else ():
        limit = squares[limited:].sum() / (OUTLIERS - limited)
        if squares[limited] <= limit:
            return rewards.clip(-math.sqrt(limit), math.sqrt(limit))
    return rewards
