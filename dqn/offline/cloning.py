"""Learns to predict the log's actions (behaviour cloning; Pomerleau 1989), and keeps the best network seen."""

import copy
import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dqn.losses import legal
from dqn.networks.network import Network
from dqn.networks.policy_heads import actor_network
from dqn.offline.config import CloningConfig
from dqn.policy import NetworkPolicy, logged_masks
from dqn.softmax import SoftmaxPolicy
from dqn.tensors import load_into, tensors_of
from dqn.trainer import BatchLoss, Trainer
from qcade_core.estimation.evaluator import Evaluator
from qcade_core.estimation.folds import FEWEST_TO_HOLD_OUT, cross_fitted
from qcade_core.learner import SECONDS_AT_A_TIME, Episodes, Findings, Log, State, UserCode
from qcade_core.seeds import derive_seed
from qcade_core.task import Task

MOST_CHECKED = 4_096  # held-out steps
UPDATES_BETWEEN_CHECKS = (50, 500)  # one pass over the log, within these
SMALLEST_GAIN = 1e-3  # in the held-out loss


class Demonstrations(NamedTuple):
    """A batch of B logged steps."""

    observations: Tensor
    action_masks: Tensor  # [B, A]
    actions: Tensor  # [B]


def cloning_loss(batch: Demonstrations, logits: Tensor) -> BatchLoss:
    """Returns the mean of −log π(a | s), with the share of logged actions that π ranks first as the accuracy."""
    logits = legal(logits, batch.action_masks)
    accuracy = (logits.argmax(1) == batch.actions).float().mean()
    return BatchLoss(F.cross_entropy(logits, batch.actions), {"accuracy": accuracy})


def _objective(batch: Demonstrations, online: Network, target: Network) -> BatchLoss:
    return cloning_loss(batch, online(batch.observations).logits)


class CloningLearner:
    warmup_steps = 0

    def __init__(self, config: CloningConfig, task: Task, code: UserCode, log: Log) -> None:
        self._config, self._data, self._masks = config, task.dataset, logged_masks(task)
        self._random = np.random.default_rng(derive_seed(config.seed, "samples"))
        steps = np.flatnonzero(self._data.has_action)
        share = config.held_out if len(steps) >= FEWEST_TO_HOLD_OUT else 0
        is_held_out = self._data.shuffled_positions(self._random)[steps] < share
        self._holds_out, self._training = bool(is_held_out.any()), steps[~is_held_out]
        self._checked = self._random.permutation(steps[is_held_out] if self._holds_out else steps)[:MOST_CHECKED]
        self._check_every = int(np.clip(len(self._training) // config.batch_size, *UPDATES_BETWEEN_CHECKS))
        self.trainer = Trainer(
            config, task, code, functools.partial(actor_network, config, task.spaces, code.get("torso"))
        )
        self._update = self.trainer.updater(_objective)
        if config.centre_inputs:
            typical = torch.from_numpy(self._data.typical_observations())
            self.trainer.online_network.inputs.calibrate(typical.to(self.trainer.device))
        self._kept = copy.deepcopy(self.trainer.policy_network())
        self._latest: dict[str, float] = {}
        self._best: dict[str, float] = {}  # the kept network's accuracy and loss, its step, and the lowest loss yet
        self._checks_without_gain = 0

    @property
    def updates(self) -> int:
        return self.trainer.updates

    @property
    def steps(self) -> int:
        return self.updates * self._config.batch_size

    @property
    def is_finished(self) -> bool:
        return 0 < self._config.patience <= self._checks_without_gain

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        while True:
            rows = self._random.choice(self._training, self._config.batch_size)
            self.trainer.set_step(self.steps)
            self._update(self._batch(rows))
            if self.updates % self._check_every == 0:
                self._check()
            if self.steps >= until or self.is_finished or time.monotonic() > deadline:
                self.trainer.require_finite(self.steps)
                return Episodes.none()

    def _check(self) -> None:
        self._latest = latest = self._measure()
        best = self._best or {"accuracy": -1, "loss": math.inf, "lowest_loss": math.inf}
        gained = latest["accuracy"] > best["accuracy"] or latest["loss"] < best["lowest_loss"] - SMALLEST_GAIN
        self._checks_without_gain = 0 if gained else self._checks_without_gain + 1
        if (latest["accuracy"], -latest["loss"]) > (best["accuracy"], -best["loss"]):
            self._kept.load_state_dict(self.trainer.online_network.state_dict())
            best = best | latest | {"step": self.steps}
        self._best = best | {"lowest_loss": min(best["lowest_loss"], latest["loss"])}

    @torch.no_grad()
    def _measure(self) -> dict[str, float]:
        batch, network, device = self._batch(self._checked), self.trainer.online_network, self.trainer.device
        logits = torch.cat([network(part.to(device)).logits.cpu() for part in batch.observations.split(256)])
        result = cloning_loss(batch, logits)
        return {"loss": float(result.loss), "accuracy": float(result.metrics["accuracy"])}

    def _batch(self, rows: np.ndarray) -> Demonstrations:
        arrays = self._data.observations(rows), self._data.legal_actions(rows), self._data.actions[rows]
        return Demonstrations(*map(torch.from_numpy, arrays))

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        best = self._best or self._measure() | {"step": self.steps}
        commonest = np.bincount(self._data.actions[self._training]).argmax()
        baseline = float(np.mean(self._data.actions[self._checked] == commonest))
        steps = "held-out steps" if self._holds_out else "steps that it learned from, as none were held out"
        text = (
            f"The network from step {best['step']:,} picks the log's action in {best['accuracy']:.1%} of "
            f"{len(self._checked):,} {steps}. Always taking the commonest action gets {baseline:.1%}."
        )
        figures = {"accuracy": best["accuracy"], "commonest_action_accuracy": baseline, "held_out": self._holds_out}
        figures["kept_step"] = best["step"]
        if self._data.has_rewards and self._data.is_transition.any() and not self._data.spaces.observation.images:
            evaluator = Evaluator(self._data, self._config.gamma, self._config.max_episode_steps)
            estimate = evaluator.estimate(evaluator.judge(cross_fitted([self.policy().logits])))
            figures, text = figures | estimate.to_summary(), f"{text}\n{estimate}"
        return Findings(figures, text)

    def metrics(self) -> dict[str, float]:
        held_out = {f"held_out/{name}": value for name, value in self._latest.items() if self._holds_out}
        return self.trainer.metrics(self.steps) | held_out

    def policy(self) -> SoftmaxPolicy:
        network = copy.deepcopy(self._kept) if self._best else self.trainer.policy_network()
        return SoftmaxPolicy(NetworkPolicy(self._data.spaces, network, self._masks))

    def describe(self) -> dict[str, str]:
        return self.trainer.describe()

    def state(self) -> State:
        return {
            "descent": self.trainer.state(),
            "random": self._random.bit_generator.state,
            "latest": self._latest,
            "best": self._best,
            "checks_without_gain": self._checks_without_gain,
        }

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        load_into(tensors_of(self._kept), policy)
        self.trainer.restore(state["descent"], policy)
        self._random.bit_generator.state = state["random"]
        self._latest, self._best = state.get("latest", {}), state.get("best", {})
        self._checks_without_gain = state["checks_without_gain"]
        return True

    def close(self) -> None:
        self.trainer.close()
