"""The agent: its networks, the values that it acts on, and one gradient step."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from dqn.config import UpdateSettings
from dqn.losses import LossFunction
from dqn.metrics import MetricMeans
from dqn.networks.heads import Prediction
from dqn.networks.q_network import QNetwork
from dqn.optimizer import Optimizer
from dqn.replay.buffer import Batch, Replay
from dqn.tensors import tensors_of

AVERAGE_EVERY = 8  # updates; weights so close together are nearly the same

Forward = Callable[[QNetwork, Tensor], Prediction]
"""Stands for `network(observations, stochastic=True)`."""


class Agent:
    def __init__(
        self,
        settings: UpdateSettings,
        network: QNetwork,
        optimizer: Optimizer,
        loss_fn: LossFunction,
        forward: Forward,
        optimism: float,
    ) -> None:
        self._settings, self._loss_fn, self._forward = settings, loss_fn, forward
        self.optimism = torch.tensor(optimism, device=optimizer.lr.device) if optimism else None
        self.online_network, self.optimizer, self.updates = network.eval(), optimizer, 0
        self.target_network = _frozen_copy(network) if settings.has_target else network
        self.ema_network = _frozen_copy(network) if settings.average_steps else network  # is evaluated and saved
        self.metrics = MetricMeans(optimizer.lr.device)

    @torch.no_grad()
    def action_values(self, observations: Tensor) -> Tensor:
        """[environments, A], to act on: Q, plus a bonus for risk that falls from the first environment to the last."""
        prediction = self._forward(self.online_network, observations)
        if self.optimism is None:
            return prediction.q
        optimism = self.optimism * torch.linspace(1, 0, len(observations), device=observations.device)
        return prediction.q + optimism[:, None] * prediction.distribution().std()

    def learn(self, batch: Batch) -> Tensor:
        """One gradient step. Returns the samples' new priorities [B]."""
        result = self._loss_fn(batch, self._online, self._target)
        loss = (result.losses * batch.weights).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.metrics.add({"loss": loss} | result.metrics)
        return result.priorities.detach()

    def learn_from(self, replay: Replay) -> None:
        slots, batch = replay.sample()
        replay.update_priorities(slots, self.learn(batch))

    def finish_update(self) -> None:
        """Counts it, and moves the optimiser's bases, the target network and the moving average where they are due."""
        settings = self._settings
        self.updates += 1
        self.optimizer.finish_update(self.updates)
        if settings.target_tau < 1:
            soft_update(self.target_network, self.online_network, settings.target_tau)
        elif settings.target_every and self.updates % max(1, round(settings.target_every / settings.update_every)) == 0:
            soft_update(self.target_network, self.online_network, tau=1)
        if settings.average_steps and self.updates % AVERAGE_EVERY == 1:
            # Early on, the average spans the last tenth of training, so that it forgets the random start.
            span = min(settings.average_steps / settings.update_every, self.updates / 10)
            soft_update(self.ema_network, self.online_network, min(1, AVERAGE_EVERY / span))

    def tensors(self) -> dict[str, Tensor]:
        """All that training changes, but for the moving average and the metrics."""
        parts = {"online": tensors_of(self.online_network), "optimizer": self.optimizer.tensors()}
        if self.target_network is not self.online_network:
            parts["target"] = tensors_of(self.target_network)
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def _online(self, observations: Tensor) -> Prediction:
        """In training mode only while a gradient is taken, so that no other pass moves a norm's statistics."""
        self.online_network.torso.train(torch.is_grad_enabled())
        prediction = self._forward(self.online_network, observations)
        self.online_network.torso.eval()
        return prediction

    @torch.no_grad()
    def _target(self, observations: Tensor) -> Prediction:
        return self._forward(self.target_network, observations)


@torch.no_grad()
def soft_update(target: QNetwork, source: QNetwork, tau: float) -> None:
    """target ← (1 − τ) target + τ source. Buffers are copied."""
    weights: list[Tensor] = list(target.parameters())
    torch._foreach_lerp_(weights, list(source.parameters()), tau)
    torch._foreach_copy_(list(target.buffers()), list(source.buffers()))


def _frozen_copy(network: QNetwork) -> QNetwork:
    return copy.deepcopy(network).requires_grad_(False)
