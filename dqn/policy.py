"""A network as a `Policy`: in float32, without noise."""

from typing import Self

import numpy as np
import torch

from dqn.config import DQNConfig
from dqn.fast.devices import choose_device, tuned_torch
from dqn.networks.q_network import QNetwork, blueprint
from dqn.networks.torsos import TorsoFactory
from dqn.tensors import load_into, require_fit, to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.machine import usable_cores
from qcade_core.policy import QPolicy
from qcade_core.task import Spaces


class NetworkPolicy(QPolicy):
    def __init__(self, spaces: Spaces, network: QNetwork, offered: np.ndarray | None) -> None:
        """`offered` [states, actions] is what the masks of a discrete environment have shown."""
        super().__init__(spaces)
        self.network, self.offered = network, offered
        # The environments need cores too, and a small network gains nothing from more.
        large = spaces.kind == "image" and network.hidden.weight.numel() > 10**6
        self._threads = max(1, min(torch.get_num_threads(), usable_cores() // 2)) if large else 1

    @classmethod
    def from_arrays(
        cls,
        config: DQNConfig,
        spaces: Spaces,
        arrays: dict[str, np.ndarray],
        torso: TorsoFactory | None,
        device: str,
    ) -> Self:
        if config.torso != "custom":
            require_fit(blueprint(config, spaces), arrays)  # before anything of the stated size is allocated
        offered = arrays.get("offered")
        if offered is not None and offered.shape != (spaces.states, spaces.actions):
            raise UserError("The checkpoint's action masks do not fit its spaces. Restore it from a copy.")
        with torch.random.fork_rng([]):
            network = QNetwork(config, spaces, torso)
        load_into(network.state_dict(), arrays)
        return cls(spaces, network.to(choose_device(device, spaces)).eval().requires_grad_(False), offered)

    @torch.no_grad()
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        raw = torch.from_numpy(np.array(observations, self.spaces.dtype))
        with tuned_torch(self._threads, fixed_shapes=False):
            q = self.network(raw.to(self.network.hidden.weight.device)).q.cpu().numpy()
        return q if self.offered is None else np.where(self.offered[self.spaces.state_index(observations)], q, -np.inf)

    def arrays(self) -> dict[str, np.ndarray]:
        return to_arrays(self.network.state_dict()) | ({} if self.offered is None else {"offered": self.offered})


def load_policy(config: DQNConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> NetworkPolicy:
    return NetworkPolicy.from_arrays(config, spaces, arrays, code.get("torso"), config.device)
