"""Describes a discrete action space with plain values, and numbers its actions from 0."""

import dataclasses
from typing import Any

import numpy as np

from qcade_core.errors import SpaceError, brief
from qcade_core.observation_space import ranges

MOST_ACTIONS = 2**15  # of a network, and of a MultiDiscrete or MultiBinary space, whose combinations each count


@dataclasses.dataclass(frozen=True)
class ActionSpace:
    """Converts between the actions that an environment takes and the indices, from 0, that a learner uses."""

    count: int
    first: int = 0  # the lowest action of a Discrete space

    # Of a MultiDiscrete or MultiBinary action, whose combinations are numbered row-major
    shape: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    starts: tuple[int, ...] = ()
    dtype: str = "int64"

    # Of a log
    names: tuple[Any, ...] = ()  # in order, where its actions are not numbered consecutively
    labels: tuple[Any, ...] = ()  # what it calls the actions, where its environment numbers them

    @property
    def outline(self) -> str:
        """The number of actions in words, such as "3 × 2" or "4 from 1"."""
        return " × ".join(map(str, self.sizes or [self.count])) + (f" from {self.first}" if self.first else "")

    def decode(self, index: int) -> Any:
        """Returns what `env.step` takes for the action with this index."""
        if self.names:
            return self.names[index]
        if not self.sizes:
            return index + self.first
        choices = np.add(np.unravel_index(index, self.sizes), self.starts)
        return choices.astype(self.dtype).reshape(self.shape)

    def encode(self, action: Any, batch: tuple[int, ...] = ()) -> Any:
        """Returns the index of one action, or of each in a batch. Raises SpaceError for one outside the space."""
        sizes, starts = self.sizes or (self.count,), self.starts or (self.first,)
        try:
            choices = np.reshape(action, (*batch, len(sizes))) - starts
            if (choices % 1 == 0).all():
                return np.ravel_multi_index(tuple(np.moveaxis(choices.astype(int), -1, 0)), sizes)
        except (ValueError, TypeError):
            pass
        raise SpaceError(f"The action {brief(action)} is outside the action_space, which has {ranges(starts, sizes)}.")
