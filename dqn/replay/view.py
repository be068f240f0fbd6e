"""Shows a user's `sample_fn` the transitions in replay."""

import torch
from torch import Tensor

from dqn.replay.buffer import Replay


class ReplayView:
    """Lists the N transitions that can be sampled, oldest first. Each property is a tensor [N] on the run's device."""

    def __init__(self, replay: Replay, device: torch.device) -> None:
        self._replay, self._device = replay, device
        self.slots = replay.slots_oldest_first()

    def __len__(self) -> int:
        return len(self.slots)

    @property
    def ages(self) -> Tensor:
        """How many transitions were stored after each one: N − 1 for the oldest, and 0 for the newest."""
        return torch.arange(len(self) - 1, -1, -1, device=self._device)

    @property
    def actions(self) -> Tensor:
        return self._replay.actions_at(self.slots).to(self._device)

    @property
    def rewards(self) -> Tensor:
        """Each transition's one-step reward, in the unit that the network learns in."""
        return self._replay.rewards_at(self.slots).to(self._device)

    @property
    def priorities(self) -> Tensor:
        """Each transition's last error to the power α with `prioritized=True`, and otherwise 1."""
        return self._replay.priorities.at(self.slots).to(self._device)
