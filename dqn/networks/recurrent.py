"""The memory of a recurrent network: an LSTM between the torso and the head (R2D2; Kapturowski et al. 2019).

Shapes: T steps, B episodes, F features, and a state of S numbers, which are the LSTM's outputs and then its cells.
"""

import torch
from torch import Tensor, nn

NO_LAST_ACTION = -1  # at an episode's start
LONGEST_SPAN = 64  # steps that an untrained cell remembers for


class Memory(nn.Module):
    """Reads the torso's features with the last action and reward. The head gets all three, and its outputs.

    With `signs_only` it sees only each reward's sign, which is the same whether or not training clips rewards.
    """

    def __init__(self, features: int, actions: int, size: int, signs_only: bool) -> None:
        super().__init__()
        self.lstm = nn.LSTM(features + actions + 1, size)
        self.features, self.state_size = self.lstm.input_size + size, 2 * size
        self._actions, self._signs_only = actions, signs_only
        with torch.no_grad():  # cells begin with spans of many lengths, so that an old cue still has a gradient
            inputs, forgets = self.lstm.get_parameter("bias_ih_l0").view(4, size)[:2]  # (Tallec and Ollivier 2018)
            forgets.copy_(torch.linspace(1, LONGEST_SPAN, size).log())
            inputs.copy_(-forgets / 2)

    def forward(
        self, features: Tensor, last_actions: Tensor, last_rewards: Tensor, state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Takes one step from the state [B, S]. Returns the head's features [B, F], and the next state."""
        inputs = self._inputs(features, last_actions, last_rewards)
        outputs, cells = torch.lstm_cell(inputs, state.chunk(2, 1), *self.lstm.parameters())
        return torch.cat([inputs, outputs], 1), torch.cat([outputs, cells], 1)

    def unroll(self, features: Tensor, last_actions: Tensor, last_rewards: Tensor, state: Tensor) -> Tensor:
        """Returns the head's features [T, B, F] that T calls of `forward` would give, but sooner."""
        first = tuple(part[None].contiguous() for part in state.chunk(2, 1))
        inputs = self._inputs(features, last_actions, last_rewards)
        return torch.cat([inputs, self.lstm(inputs, first)[0]], 2)

    def _inputs(self, features: Tensor, last_actions: Tensor, last_rewards: Tensor) -> Tensor:
        taken = last_actions[..., None] == torch.arange(self._actions, device=features.device)
        rewards = last_rewards.sign() if self._signs_only else last_rewards / (1 + last_rewards.abs() / 4)
        return torch.cat([features, taken.float(), rewards[..., None]], -1)
