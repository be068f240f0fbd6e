"""The one agent: Q-values to act on, and one gradient step from replay."""

import copy
import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dqn.config import DQNConfig
from dqn.fast.cuda_graphs import OnDevice, side_by_side
from dqn.networks.heads import Returns
from dqn.networks.q_network import QNetwork, Shortcuts
from dqn.optimizer import Optimizer, learning_rate
from dqn.replay.buffer import Batch, Replay
from dqn.support import SupportKeeper
from dqn.targets import bellman_target
from qcade_core.schedules import linear

AVERAGE_EVERY = 8  # updates; weights so close together are nearly the same


class Agent:
    def __init__(
        self,
        config: DQNConfig,
        network: QNetwork,
        replay: Replay,
        device: torch.device,
        shortcuts: Shortcuts,
        log: Callable[[str], None],
    ) -> None:
        self._config, self._replay, self._shortcuts = config, replay, shortcuts
        self.updates = 0
        # Evaluation mode except for the forward pass that is trained, so that nothing else moves a buffer.
        self.online = network.to(device).eval()
        self.target = self._follower() if config.has_target else self.online
        self.evaluated = self._follower() if config.average_steps else self.online
        self.optimizer = Optimizer(config, self.online, device)
        self.totals = torch.zeros(3, device=device)  # updates, loss and Q, summed since they were last read
        networks = [self.online, self.target, self.evaluated]
        self._support = SupportKeeper(config, networks, log) if config.returns == "c51" else None

        changing = [*self.tensors().values(), self.totals, *replay.sampler.tensors().values()]
        on_device = functools.partial(OnDevice, device=device, graph=config.cuda_graphs, state=changing)
        self.act: Callable[[], Tensor]  # the values to act on in the newest observations
        self.update: Callable[[], Tensor]  # sample, learn, reprioritize
        if replay.device == device:
            self.act = on_device(lambda: self.q_values(replay.newest_observations()))
            self.update = on_device(lambda: self._replay_once(self.learn))
        else:  # replay is on the host, and each batch is uploaded
            q_values, learn = on_device(self.q_values), on_device(lambda *parts: self.learn(Batch(*parts)))
            self.act = lambda: q_values(replay.newest_observations())
            self.update = lambda: self._replay_once(lambda batch: learn(*batch))

    def newest_q_values(self) -> np.ndarray:
        return self.act().cpu().numpy()

    @torch.no_grad()
    def q_values(self, observations: Tensor) -> Tensor:
        """To act on, with a row for each environment. The first is the most optimistic, and the last not at all."""
        returns = self.online(observations, True, self._shortcuts)
        if not self._config.optimism:
            return returns.q
        optimism = torch.linspace(self._config.optimism, 0, len(observations), device=observations.device)
        return returns.q + optimism[:, None] * returns.distribution().spread()

    def learn(self, batch: Batch) -> Tensor:
        """One gradient step. Returns each sample's error."""
        online = functools.partial(self.online, stochastic=True, shortcuts=self._shortcuts)

        def predict() -> Returns:
            self.online.torso.train()
            predicted = online(batch.observations)
            self.online.torso.eval()
            return predicted

        @torch.no_grad()
        def follow() -> Returns:
            return self.target(batch.next_observations, True, self._shortcuts)

        independent = batch.observations.is_cuda and self._config.has_target
        predicted, following = side_by_side(predict, follow) if independent else (predict(), follow())
        q = predicted.q.detach()
        losses, errors = predicted.loss(batch.actions, bellman_target(self._config, batch, q, following, online))
        loss = (losses * batch.weights).mean()
        self.optimizer.minimize(loss)
        with torch.no_grad():
            self.totals += torch.stack([torch.ones_like(loss), loss, q.gather(1, batch.actions[:, None]).mean()])
        return errors

    def catch_up(self, step: int) -> None:
        """Make the updates that are due by this step."""
        config = self._config
        due = int((step - config.warmup_steps) / config.update_every)
        if self._support and due > 0:
            self._support.check(self._replay, first=self.updates == 0)
        if due <= self.updates:
            return
        self.optimizer.lr.fill_(learning_rate(config, step))
        self._replay.n_step.fill_(round(linear(config.longest_window, config.n_step, config.early_n_steps, step)))
        final_beta = 1 if config.priority_beta_steps else config.priority_beta
        rising_for = max(0, step - config.priority_beta_from)
        self._replay.sampler.beta.fill_(
            linear(config.priority_beta, final_beta, config.priority_beta_steps, rising_for)
        )
        while self.updates < due:
            self.update()
            self.updates += 1
            self._move_followers()

    def tensors(self) -> dict[str, Tensor]:
        parts = {"online": self.online.state_dict(), "optimizer": self.optimizer.tensors()}
        if self.target is not self.online:
            parts["target"] = self.target.state_dict()
        return {f"{part}.{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def _replay_once(self, learn: Callable[[Batch], Tensor]) -> Tensor:
        slots, batch = self._replay.sample()
        errors = learn(batch)
        if self._config.prioritized:
            self._replay.sampler.reprioritize(slots, errors.to(slots.device))
        return errors

    def _follower(self) -> QNetwork:
        return copy.deepcopy(self.online).requires_grad_(False)

    def _move_followers(self) -> None:
        config = self._config
        if config.target_tau < 1:
            self._move(self.target, config.target_tau)
        elif config.target_every and self.updates % max(1, round(config.target_every / config.update_every)) == 0:
            self._move(self.target, 1)
        if config.average_steps and self.updates % AVERAGE_EVERY == 1:
            # Early on, the average spans the last tenth of training, so that it forgets the random start.
            span = min(config.average_steps / config.update_every, self.updates / 10)
            self._move(self.evaluated, min(1, AVERAGE_EVERY / span))

    @torch.no_grad()
    def _move(self, follower: QNetwork, share: float) -> None:
        own: list[Tensor] = list(follower.parameters())
        torch._foreach_lerp_(own, list(self.online.parameters()), share)
        torch._foreach_copy_(list(follower.buffers()), list(self.online.buffers()))
