"""A Q-network as a policy: in float32, without noise."""

import dataclasses
import math

import numpy as np
import torch

from dqn.config import DQNConfig
from dqn.fast.devices import choose_device, tuned_torch
from dqn.fast.path import evaluate_network
from dqn.networks.q_network import QNetwork, blueprint
from dqn.tensors import load_into, require_fit, tensors_of, to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.machine import usable_cores
from qcade_core.policy import QPolicy
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.task import Task

LARGEST_MASK_TABLE = 10**8


class NetworkPolicy(QPolicy):
    def __init__(
        self,
        spaces: Spaces,
        network: QNetwork,
        action_masks: np.ndarray | None,
        reward_unit: float = 0,
        sparse: bool = False,
    ) -> None:
        """`action_masks` [states, actions] is what the masks of a discrete environment have shown. The row of a
        state that was never seen is all false.

        The network's values are in multiples of `reward_unit`; 0: in the environment's own unit.
        `sparse` allows the kernels of --sparse-pixels.
        """
        super().__init__(spaces)
        self.network, self.action_masks, self.reward_unit = network, action_masks, reward_unit
        self._sparse = sparse
        # The environments need cores too, and a small network gains nothing from more.
        large = spaces.kind == "image" and network.head.hidden.weight.numel() > 10**6
        self._threads = max(1, min(torch.get_num_threads(), usable_cores() // 2)) if large else 1

    @torch.no_grad()
    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        raw = torch.from_numpy(np.array(observations, self.spaces.dtype))
        with tuned_torch(self._threads, fixed_shapes=False):
            q = (
                evaluate_network(self.network, raw.to(self.network.head.hidden.weight.device), self._sparse)
                .q.cpu()
                .numpy()
            )
        q = q * (self.reward_unit or 1)
        if self.action_masks is None or self.mask_use == "varying":
            return q
        legal = self.action_masks[self.spaces.state_index(observations)]
        return np.where(legal | ~legal.any(1, keepdims=True), q, -np.inf)

    def knows_masks(self, observations: np.ndarray) -> bool:
        table = self.action_masks
        return table is not None and bool(table[self.spaces.state_index(observations)].any(1).all())

    def arrays(self) -> dict[str, np.ndarray]:
        masks = {} if self.action_masks is None else {"offered": self.action_masks}
        unit = {"reward_unit": np.array(self.reward_unit)} if self.reward_unit else {}
        return to_arrays(tensors_of(self.network)) | masks | unit


def mask_table(task: Task) -> np.ndarray | None:
    """A `NetworkPolicy`'s `action_masks` before anything is seen, where the task has masks and few enough states."""
    shape = (task.spaces.states, task.spaces.actions)
    fits = task.spaces.kind == "discrete" and math.prod(shape) <= LARGEST_MASK_TABLE
    return np.zeros(shape, bool) if task.has_action_masks and fits and task.frame_stack == 1 else None


def logged_masks(task: Task) -> np.ndarray | None:
    """A `NetworkPolicy`'s `action_masks`, as the task's log shows them."""
    data = task.dataset
    table = mask_table(dataclasses.replace(task, has_action_masks=data.action_masks is not None))
    if table is not None:
        rows = np.flatnonzero(data.has_action)
        table[task.spaces.state_index(data.observations(rows))] = data.legal_actions(rows)
    return table


def load_policy(config: DQNConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> NetworkPolicy:
    if config.torso != CUSTOM:
        require_fit(tensors_of(blueprint(config, spaces)), arrays)  # before anything of the stated size is allocated
    action_masks = arrays.get("offered")
    if action_masks is not None and action_masks.shape != (spaces.states, spaces.actions):
        raise UserError("The checkpoint's action masks do not fit its spaces. Restore it from a copy.")
    with torch.random.fork_rng([]):
        network = QNetwork(config, spaces, code.get("torso"))
    load_into(tensors_of(network), arrays)
    network.to(choose_device(config.device)).eval().requires_grad_(False)
    return NetworkPolicy(spaces, network, action_masks, float(arrays.get("reward_unit", 0)), config.sparse_pixels)
