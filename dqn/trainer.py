"""Trains one network on one loss. Every learner with a network is a source of data and a loss around this class."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dqn import schedules, seeding
from dqn.agent import Agent, checking_changes
from dqn.config import NetworkRunConfig, WeightCopies
from dqn.fast import devices
from dqn.fast.graphs import OnDevice
from dqn.fast.path import FastPath, Workload, use_sparse_torso
from dqn.metrics import MetricMeans
from dqn.networks.network import Network, describe_network
from dqn.optimizer import Optimizer
from dqn.stored_state import current_tensors
from dqn.tensors import load_into, tensors_of, to_arrays
from dqn.user_modules import UntrainedCheck, UserModules
from qcade_core.errors import UserError
from qcade_core.learner import State, UserCode
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

AVERAGE_EVERY = 8  # updates; weights so close together are nearly the same


class BatchLoss(NamedTuple):
    """What an objective returns for one batch."""

    loss: Tensor  # the scalar to minimise
    metrics: dict[str, Tensor]  # scalars, logged as train/NAME
    priorities: Tensor | None = None  # [B], for prioritised replay


Objective = Callable[[Any, Network, Network], BatchLoss]
"""Computes the loss from a batch, the online network and the target network. A batch is a named tuple of tensors."""


class Trainer:
    """Owns the online network, its target and averaged copies, the optimiser, and the metrics of the updates.

    It seeds torch and sets its threads until `close` is called.
    """

    def __init__(
        self,
        config: NetworkRunConfig,
        task: Task,
        code: UserCode,
        build_network: Callable[[], Network],
        workload: Workload = Workload(),  # noqa: B008
        copies: WeightCopies = WeightCopies(),  # noqa: B008
    ) -> None:
        self._config, self._copies, self.updates = config, copies, 0
        self.device = device = devices.choose_device(config.device)
        self.fast = FastPath.choose(config, task, device, workload, has_user_code=bool(code))
        self._learning_rate = schedules.learning_rate(config)
        self._captured: list[OnDevice] = []
        self.has_lent_agent = False  # to a callback, which a resumed run therefore needs too
        with contextlib.ExitStack() as opened:
            opened.enter_context(seeding.seeded(derive_seed(config.seed, "torch"), device))
            self.online_network = network = build_network().to(device)
            self._policy_network = _frozen_copy(network).eval()
            if self.fast.sparse_threads:
                use_sparse_torso(self._policy_network, task.spaces.observation)
            self.averaged_network = _frozen_copy(network) if copies.average_updates else network
            self.fast.speed_up(network.train(), task.spaces.observation)
            self.target_network = _frozen_copy(network, share_tensors=not copies.has_target)
            network.learns = True
            self.optimizer = Optimizer(config, network, device)
            self._user_modules = UserModules(code, self.optimizer, device)
            self._check_loss = self.untrained_check("loss_fn") if "loss_fn" in code else None
            self._means = MetricMeans(device)
            opened.enter_context(devices.tuned_torch(self.fast.torch_threads))
            self._opened = opened.pop_all()

    @property
    def networks(self) -> list[Network]:
        """The online network, and each copy of it that has weights of its own."""
        target = [self.target_network] if self._copies.has_target else []
        return list(dict.fromkeys([self.online_network, *target, self.averaged_network]))

    def policy_network(self) -> Network:
        """Returns the network to evaluate and save: the newest averaged weights, in float32 and without noise."""
        self._policy_network.load_state_dict(self.averaged_network.state_dict())
        return self._policy_network

    def set_step(self, step: int) -> None:
        """Sets the learning rate to its value at this step."""
        self.optimizer.set_scheduled_lr(self._learning_rate(step))

    def gradient_step(self, objective: Objective, batch: Any) -> Tensor | None:
        """Takes one step of the optimiser on a batch that is on the device, and returns the new priorities."""
        call_loss = functools.partial(objective, batch, self.online_network, self.target_network)
        self._user_modules.finish_restoring(call_loss, self.changing_tensors)
        result = call_loss()
        if self._check_loss:
            self._check_loss(result.loss)
        if not result.loss.requires_grad:
            raise UserError("The loss depends on no trainable weight. Unfreeze a layer, and do not detach the loss.")
        self.optimizer.zero_grad()
        result.loss.backward()
        self.optimizer.step()
        self._means.add({"loss": result.loss} | result.metrics)
        return result.priorities

    def finish_update(self) -> None:
        """Counts an update, and moves the target network and the average where they are due. No graph captures it."""
        copies = self._copies
        self.updates += 1
        self.optimizer.finish_update(self.updates)
        if copies.has_target and self.updates % copies.target_updates == 0:
            soft_update(self.target_network, self.online_network, copies.target_tau)
        if copies.average_updates and self.updates % AVERAGE_EVERY == 1:
            # Early on, the average spans the last tenth of training, so that it forgets the random start.
            span = min(copies.average_updates, self.updates / 10)
            soft_update(self.averaged_network, self.online_network, min(1, AVERAGE_EVERY / span))

    def updater(self, objective: Objective) -> Callable[[Any], Tensor | None]:
        """Returns a function that makes one whole update from a batch on any device, and gives the new priorities."""

        def step(batch_type: type, *tensors: Tensor | None) -> Tensor | None:
            return self.gradient_step(objective, batch_type(*tensors))

        captured = self.capture(step, self.changing_tensors())

        def update(batch: Any) -> Tensor | None:
            priorities = captured(type(batch), *batch)
            self.finish_update()
            return priorities

        return update

    def capture(self, function: Callable[..., Any], changes: Iterable[Tensor] = ()) -> OnDevice:
        """Wraps `function` to run on the device, as a graph if this run uses them. List all that it `changes`."""
        self._captured.append(OnDevice(function, self.device, self.fast.graphs, changes))
        return self._captured[-1]

    def changing_tensors(self) -> list[Tensor]:
        """Returns the tensors that `gradient_step` changes."""
        return [*self.tensors().values(), self._means.sums]

    def untrained_check(self, name: str) -> UntrainedCheck:
        """Returns a function to call on each result of the user's function `name`, to find untrained weights."""
        return UntrainedCheck(name, self._user_modules, self.optimizer)

    def agent(self) -> Agent:
        """Returns what a callback may change. From now on no graph is used, since one would skip hooks."""
        self.has_lent_agent = True
        for function in self._captured:
            function.graph = None
        target = self.target_network if self._copies.has_target else self.online_network
        return Agent(self.online_network, target, self.optimizer, self.updates)

    @contextlib.contextmanager
    def calling_back(self) -> Iterator[None]:
        """Surrounds a call of the user's callback, and raises UserError after a change that could not take effect."""
        with checking_changes(self.online_network), checking_changes(self.target_network):
            yield
        self.optimizer.add_network(self.online_network)  # the callback may have unfrozen some parameters

    def require_finite(self, step: int) -> None:
        self._means.require_finite(step)

    def metrics(self, step: int, reward_unit: float = 1) -> dict[str, float]:
        """Returns the mean of each metric over the updates since the last call, by TensorBoard tag."""
        means = self._means.pop()
        if means:
            rate = self.optimizer.chosen_lr
            means |= {"n_updates": self.updates, "learning_rate": self._learning_rate(step) if rate is None else rate}
        if "mean_q" in means:
            means["mean_q"] *= reward_unit
        return {f"train/{name}": value for name, value in means.items()}

    def describe(self) -> dict[str, str]:
        return {"Network": describe_network(self._config, self.online_network), "Device": self.fast.description}

    def tensors(self) -> dict[str, Tensor]:
        """Returns the tensors of the networks and the optimiser, by their names in a checkpoint."""
        parts = {"online": tensors_of(self.online_network), "optimizer": self.optimizer.tensors(self.online_network)}
        if self._copies.has_target:
            parts["target"] = tensors_of(self.target_network)
        if self._copies.average_updates:
            parts["average"] = tensors_of(self.averaged_network)
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def state(self, more_tensors: dict[str, Tensor] | None = None) -> State:
        """Returns what `restore` needs. A learner may add tensors of its own."""
        return {
            "updates": self.updates,
            "tensors": to_arrays(self.tensors() | {"totals": self._means.sums} | (more_tensors or {})),
            "metric_names": self._means.names,
            "random": seeding.random_state(self.device),
            "chosen_lr": self.optimizer.chosen_lr,
            "has_lent_agent": self.has_lent_agent,
            "user_modules": self._user_modules.state(),
        }

    def restore(
        self, state: State, policy: dict[str, np.ndarray], more_tensors: dict[str, Tensor] | None = None
    ) -> None:
        arrays = current_tensors(state, policy)
        self.updates, self.optimizer.chosen_lr = state["updates"], state.get("chosen_lr")
        self.has_lent_agent = state.get("has_lent_agent", False)
        self._user_modules.restore(state.get("user_modules", {}))
        load_into(self.tensors() | (more_tensors or {}), arrays)
        self._means.restore(arrays["totals"], state.get("metric_names"))
        seed = derive_seed(self._config.seed, "torch", self.updates)
        seeding.restore_random_state(state["random"], self.device, seed)

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        """Loads another run's weights into the online network and its copies."""
        for network in self.networks:
            load_into(tensors_of(network), policy)

    def close(self) -> None:
        self._opened.close()


@torch.no_grad()
def soft_update(target: Network, source: Network, tau: float) -> None:
    """Moves the target's weights toward the source's: target ← (1 − τ) target + τ source. Buffers are copied."""
    weights: list[Tensor] = list(target.parameters())
    torch._foreach_lerp_(weights, list(source.parameters()), tau)
    torch._foreach_copy_(list(target.buffers()), list(source.buffers()))


def _frozen_copy(network: Network, share_tensors: bool = False) -> Network:
    """Returns a copy that takes no gradient. With `share_tensors`, it always has the original's current values."""
    frozen = copy.deepcopy(network).requires_grad_(False)
    if share_tensors:
        copied, original = (itertools.chain(each.parameters(), each.buffers()) for each in (frozen, network))
        for tensor, source in zip(copied, original, strict=True):
            tensor.data = source.data
    return frozen
