"""Conservative Q-learning (Kumar et al. 2020): the DQN's agent, with the log as its replay and one more term."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable

import numpy as np
import torch

from dqn import policy as dqn_policy
from dqn.agent import Agent
from dqn.custom import choose_loss
from dqn.envs.frame_stack import FrameStack
from dqn.fast import devices
from dqn.fast.path import FastPath
from dqn.learner import SECONDS_AT_A_TIME
from dqn.losses import Loss, LossFunction, MunchausenSchedule, Network, legal
from dqn.networks.heads import Head
from dqn.networks.q_network import QNetwork, describe_network
from dqn.offline.config import OfflineQConfig
from dqn.offline.replay import LoggedReplay
from dqn.offline.value_estimate import estimate_value
from dqn.optimizer import Optimizer, learning_rate
from dqn.policy import NetworkPolicy, logged_masks
from dqn.replay.buffer import Batch
from dqn.soap import in_current_blocks
from dqn.support import SupportFitter
from dqn.tensors import load_into, tensors_of, to_arrays
from qcade_core.data.dataset import Dataset
from qcade_core.errors import UserError
from qcade_core.learner import Episodes, Findings, Log, State, UserCode
from qcade_core.reward_scale import unit_of
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces
from qcade_core.task import Task


def conservative_loss(batch: Batch, online: Network, target: Network, td_loss: LossFunction, alpha: float) -> Loss:
    """L = α (log Σ_a exp Q(s, a) − Q(s, a_log)) + the TD loss (equation 4), over the legal actions.

    It lowers the values of the actions that the log rarely took, so that their errors cannot pass for gains.
    """
    result = td_loss(batch, online, target)
    q = (result.prediction or online(batch.observations)).q
    gaps = legal(q, batch.action_masks).logsumexp(1) - q.gather(1, batch.actions[:, None])[:, 0]
    return result._replace(losses=result.losses + alpha * gaps, metrics=result.metrics | {"cql_gap": gaps.mean()})


class OfflineQLearner:
    warmup_steps, is_finished = 0, False

    def __init__(self, settings: OfflineQConfig, task: Task, code: UserCode, log: Log) -> None:
        self._config, self._data = config, data = settings.as_dqn(), task.dataset
        if not data.is_transition.any():
            raise UserError("No step of this log shows what followed it. Log whole episodes, or the next states.")
        rewards = np.sign(data.rewards) if task.family == "atari" and config.clip_rewards else data.rewards
        self._unit = unit_of(rewards) if config.scale_rewards else 0
        rewards = rewards / (self._unit or 1)
        self._masks = logged_masks(task)
        self._device = device = devices.choose_device(config.device)
        self._munchausen = MunchausenSchedule(config, device)
        td_loss = choose_loss(config, code, self._munchausen)
        loss_fn = functools.partial(conservative_loss, td_loss=td_loss, alpha=settings.cql_alpha)
        self._fast = fast = FastPath.choose(config, dataclasses.replace(task, releases_gil=False), device)
        with contextlib.ExitStack() as opened:
            opened.enter_context(devices.seeded(derive_seed(config.seed, "torch"), device))
            network = QNetwork(config, task.spaces, code.get("torso"))
            if config.centre_inputs:
                network.inputs.calibrate(torch.from_numpy(data.typical_observations()))
            _start_at(network.head, _average_value(data, rewards, config.gamma))
            optimizer = Optimizer(config, network.to(device), device)
            self.agent = Agent(config, network, optimizer, fast.wrap_loss(loss_fn), fast.forward, optimism=0)
            self.replay = LoggedReplay(config, task, rewards)
            fast.capture(self.agent, self.replay, FrameStack(task, 1, device))
            if config.returns == "c51":
                SupportFitter(config, self.agent, self.replay, log).check()
            opened.enter_context(devices.tuned_torch(fast.torch_threads))
            self._opened = opened.pop_all()

    @property
    def updates(self) -> int:
        return self.agent.updates

    @property
    def steps(self) -> int:
        return self.updates * self._config.batch_size

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        while True:
            self.agent.optimizer.set_step(self.steps)
            self.replay.set_schedules(self.steps)
            self._munchausen.set_step(self.steps)
            self.agent.learn_from(self.replay)
            self.agent.finish_update()
            if self.steps >= until or time.monotonic() > deadline:
                self.agent.metrics.require_finite(self.steps)
                return Episodes.none()

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        config, seed = self._config, derive_seed(self._config.seed, "estimate")
        return estimate_value(self.policy(), self._data, config.gamma, config.max_episode_steps, seed, check_interrupts)

    def metrics(self) -> dict[str, float]:
        train = self.agent.metrics.pop()
        if train:
            train |= {"n_updates": self.updates, "learning_rate": learning_rate(self._config, self.steps)}
        if "mean_q" in train:
            train["mean_q"] *= self._unit or 1
        return {f"train/{name}": value for name, value in train.items()}

    def policy(self) -> NetworkPolicy:
        return NetworkPolicy(
            self._data.spaces, self.agent.ema_network, self._masks, self._unit, self._config.sparse_pixels
        )

    def describe(self) -> dict[str, str]:
        return {"Network": describe_network(self._config, self.agent.online_network), "Device": self._fast.description}

    def state(self) -> State:
        """The log is read again from its file."""
        return {
            "updates": self.updates,
            "tensors": to_arrays(self._tensors() | {"totals": self.agent.metrics.sums}),
            "metric_names": self.agent.metrics.names,
            "random": devices.random_state(self._device),
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        self.agent.updates = state["updates"]
        load_into(tensors_of(self.agent.ema_network), policy)
        load_into(self._tensors(), in_current_blocks(state["tensors"]))
        self.agent.metrics.restore(state["tensors"]["totals"], state["metric_names"])
        devices.restore_random_state(state["random"], self._device, derive_seed(self._config.seed, "torch", self.steps))
        return True

    def close(self) -> None:
        self._opened.close()

    def _tensors(self) -> dict[str, torch.Tensor]:
        return self.agent.tensors() | (self.replay.priorities.tensors() if self._config.prioritized else {})


def _average_value(data: Dataset, rewards: np.ndarray, gamma: float) -> float:
    """What the log's mean reward adds up to, at the log's rate of endings."""
    steps = data.is_transition
    stopping = 1 - gamma * (1 - data.terminated[steps].mean())
    return float(rewards[steps].mean() / stopping) if stopping else 0.0


def _start_at(head: Head, value: float) -> None:
    """From 0, the hidden layers would spend themselves on a constant many times the differences between actions."""
    (head.value or head.actions).bias.detach().add_(value)  # C51's logits are indifferent to it


def load_policy(config: OfflineQConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> NetworkPolicy:
    return dqn_policy.load_policy(config.as_dqn(), spaces, arrays, code)
