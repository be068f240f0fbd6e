"""One network that descends one loss, on the fast path: what cloning and the policy gradient train."""

import contextlib
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dqn.config import DQNConfig
from dqn.fast import devices
from dqn.fast.cuda_graphs import OnDevice
from dqn.fast.path import FastPath
from dqn.metrics import MetricMeans
from dqn.networks.q_network import QNetwork, describe_network
from dqn.optimizer import Optimizer, learning_rate
from dqn.soap import in_current_blocks
from dqn.tensors import load_into, tensors_of, to_arrays
from qcade_core.learner import State, UserCode
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

FIRST_LOGITS = 0.01  # of their usual size, so that every action starts about equally likely

Objective = Callable[..., dict[str, Tensor]]
"""(outputs [B, A], observations, *rest of a batch) → the "loss" to minimise, and other scalars to log."""


class GradientDescent:
    def __init__(self, config: DQNConfig, task: Task, code: UserCode, objective: Objective) -> None:
        """Call `close` to give torch's global state back."""
        self._config, self._objective, self.updates = config, objective, 0
        self.device = device = devices.choose_device(config.device)
        self.fast = FastPath.choose(config, task, device)
        with contextlib.ExitStack() as opened:
            opened.enter_context(devices.seeded(derive_seed(config.seed, "torch"), device))
            self.network = network = QNetwork(config, task.spaces, code.get("torso")).eval()
            for weight in network.head.actions.parameters():
                weight.detach().mul_(FIRST_LOGITS)
            self._optimizer, self._means = Optimizer(config, network.to(device), device), MetricMeans(device)
            changing = [*self._tensors().values(), self._means.sums]
            self._learn = OnDevice(self._gradient_step, device, self.fast.graphs, changing)
            opened.enter_context(devices.tuned_torch(self.fast.torch_threads))
            self._opened = opened.pop_all()

    def centre_on(self, observations: np.ndarray, share: float = 1) -> None:
        """Moves the inputs' centring so far toward that of these observations, if the settings ask for it."""
        inputs, raw = self.network.inputs, torch.from_numpy(observations).to(self.device)
        if self._config.centre_inputs and share == 1:
            inputs.calibrate(raw)
        elif self._config.centre_inputs and self._config.track_inputs:
            inputs.track(raw, share)

    @torch.no_grad()
    def outputs(self, observations: Tensor) -> Tensor:
        """[B, A], on the CPU."""
        return self.fast.forward(self.network, observations.to(self.device)).q.cpu()

    def learn(self, step: int, *batch: Tensor) -> None:
        """One update, at the learning rate of `step`. Every batch has the same shapes, and observations first."""
        self._optimizer.set_step(step)
        self._learn(*batch)
        self.updates += 1
        self._optimizer.finish_update(self.updates)

    def require_finite(self, step: int) -> None:
        self._means.require_finite(step)

    def metrics(self, step: int) -> dict[str, float]:
        means = self._means.pop()
        if means:
            means |= {"n_updates": self.updates, "learning_rate": learning_rate(self._config, step)}
        return {f"train/{name}": value for name, value in means.items()}

    def describe(self) -> dict[str, str]:
        return {"Network": describe_network(self._config, self.network), "Device": self.fast.description}

    def state(self) -> State:
        return {
            "updates": self.updates,
            "tensors": to_arrays(self._tensors() | {"totals": self._means.sums}),
            "metric_names": self._means.names,
            "random": devices.random_state(self.device),
        }

    def restore(self, state: State) -> None:
        self.updates = state["updates"]
        load_into(self._tensors(), in_current_blocks(state["tensors"]))
        self._means.restore(state["tensors"]["totals"], state["metric_names"])
        seed = derive_seed(self._config.seed, "torch", self.updates)
        devices.restore_random_state(state["random"], self.device, seed)

    def close(self) -> None:
        self._opened.close()

    def _gradient_step(self, observations: Tensor, *rest: Tensor) -> None:
        self.network.torso.train()
        scalars = self._objective(self.fast.forward(self.network, observations).q, observations, *rest)
        self.network.torso.eval()
        self._optimizer.zero_grad()
        scalars["loss"].backward()
        self._optimizer.step()
        self._means.add(scalars)

    def _tensors(self) -> dict[str, Tensor]:
        return tensors_of(self.network) | {f"optimizer.{name}": t for name, t in self._optimizer.tensors().items()}
