"""Wraps a trained network as a policy, and loads one from a checkpoint."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn.config import NetworkRunConfig, QConfig
from dqn.fast.devices import choose_device, tuned_torch
from dqn.fast.path import has_sparse_torso, use_sparse_torso
from dqn.networks.network import Network, q_network
from dqn.networks.recurrent import NO_LAST_ACTION
from dqn.tensors import load_into, require_fit, tensors_of, to_arrays
from qcade_core.errors import UserError
from qcade_core.learner import UserCode
from qcade_core.machine import usable_cores
from qcade_core.policy import QPolicy, Recall
from qcade_core.settings import CUSTOM
from qcade_core.spaces import Spaces
from qcade_core.task import Task

LARGEST_MASK_TABLE = 10**8


class NetworkPolicy(QPolicy):
    """Takes the action for which a network in evaluation mode gives the highest Q-value or logit."""

    def __init__(
        self, spaces: Spaces, network: Network, action_masks: np.ndarray | None, reward_unit: float = 0
    ) -> None:
        """Wraps a network.

        Args:
            spaces: The observations and actions.
            network: A network in evaluation mode.
            action_masks: The legal actions [states, actions] seen in training, for discrete observations. The row of
                a state that was never seen is all false.
            reward_unit: Multiplies the network's outputs, to give them in the environment's unit. 0 stands for 1.
        """
        super().__init__(spaces)
        self.network, self.action_masks, self.reward_unit = network, action_masks, reward_unit
        self.has_memory = network.memory is not None
        # The environments need cores too, and a small network gains nothing from more.
        large = spaces.observation.kind == "image" and network.head.hidden.weight.numel() > 10**6
        self._threads = max(1, min(torch.get_num_threads(), usable_cores() // 2)) if large else 1

    def q_batch(self, observations: np.ndarray) -> np.ndarray:
        scores, *_ = self._run(self.network, observations)  # Q-values, or logits
        return self._as_q_values(scores, observations)

    def q_step(self, observations: np.ndarray, recalls: list[Recall | None]) -> tuple[np.ndarray, np.ndarray | None]:
        if not self.network.memory:
            return super().q_step(observations, recalls)
        first = Recall(np.zeros(self.network.memory.state_size, np.float32), NO_LAST_ACTION)
        memories, actions, rewards = map(np.array, zip(*(recall or first for recall in recalls), strict=True))
        rewards = (rewards / (self.reward_unit or 1)).astype(np.float32)
        prediction, states = self._run(self.network.step, observations, actions, rewards, memories)
        return self._as_q_values(prediction.q, observations), states.cpu().numpy()

    @torch.no_grad()
    def _run(self, function: Callable[..., Any], observations: np.ndarray, *more: np.ndarray) -> Any:
        arrays = np.array(observations, self.spaces.observation.dtype), *more
        device = self.network.head.hidden.weight.device
        with tuned_torch(self._threads, fixed_shapes=False):
            return function(*(torch.from_numpy(array).to(device) for array in arrays))

    def _as_q_values(self, scores: torch.Tensor, observations: np.ndarray) -> np.ndarray:
        q = scores.cpu().numpy() * (self.reward_unit or 1)
        if self.action_masks is None or self.mask_use == "varying":
            return q
        legal = self.action_masks[self.spaces.observation.state_index(observations)]
        return np.where(legal | ~legal.any(1, keepdims=True), q, -np.inf)

    def knows_masks(self, observations: np.ndarray) -> bool:
        table = self.action_masks
        return table is not None and bool(table[self.spaces.observation.state_index(observations)].any(1).all())

    def arrays(self) -> dict[str, np.ndarray]:
        masks = {} if self.action_masks is None else {"offered": self.action_masks}
        unit = {"reward_unit": np.array(self.reward_unit)} if self.reward_unit else {}
        return to_arrays(tensors_of(self.network)) | masks | unit


def mask_table(task: Task) -> np.ndarray | None:
    """Returns an empty table [states, actions] of legal actions, or None without masks or with too many states."""
    shape = (task.spaces.observation.states, task.spaces.action.count)
    fits = task.spaces.observation.kind == "discrete" and math.prod(shape) <= LARGEST_MASK_TABLE
    return np.zeros(shape, bool) if task.has_action_masks and fits and task.frame_stack == 1 else None


def logged_masks(task: Task) -> np.ndarray | None:
    """Returns the table [states, actions] of the legal actions that the task's log shows, or None."""
    data = task.dataset
    table = mask_table(dataclasses.replace(task, has_action_masks=data.action_masks is not None))
    if table is not None:
        rows = np.flatnonzero(data.has_action)
        table[task.spaces.observation.state_index(data.observations(rows))] = data.legal_actions(rows)
    return table


def load_policy(config: QConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> NetworkPolicy:
    return stored_policy(config, spaces, arrays, functools.partial(q_network, config, spaces, code.get("torso")))


def stored_policy(
    config: NetworkRunConfig, spaces: Spaces, arrays: dict[str, np.ndarray], build_network: Callable[[], Network]
) -> NetworkPolicy:
    """Builds a network, loads a checkpoint's arrays into it, and returns it as a policy."""
    if config.torso != CUSTOM:
        with torch.device("meta"):  # so that shapes are checked before anything of the stated size is allocated
            require_fit(tensors_of(build_network()), arrays)
    action_masks = arrays.get("offered")
    if action_masks is not None and action_masks.shape != (spaces.observation.states, spaces.action.count):
        raise UserError("The checkpoint's action masks do not fit its spaces. Restore it from a copy.")
    with torch.random.fork_rng([]):
        network = build_network()
    load_into(tensors_of(network), arrays)
    device = choose_device(config.device)
    if has_sparse_torso(config, spaces.observation, device):
        use_sparse_torso(network, spaces.observation)
    network.to(device).eval().requires_grad_(False)
    return NetworkPolicy(spaces, network, action_masks, float(arrays.get("reward_unit", 0)))
