"""Learns from a log by conservative Q-learning (Kumar et al. 2020), with the DQN's update and the log as replay.

For each value of --cql-alpha, one network learns from the whole log, and one more network for each fold learns from
the other folds. Judging those on their held-out folds chooses the value, and estimates the final policy's score.
"""

import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from dqn.config import QConfig
from dqn.envs.atari import training_rewards
from dqn.losses import LossFunction
from dqn.networks.network import Network, describe_network, q_network
from dqn.offline.committee import NO_FOLD, Member, committee_of, copy_member
from dqn.offline.config import OfflineQConfig
from dqn.offline.exact_targets import exact_targets
from dqn.offline.losses import conservative_loss, with_weight_prior
from dqn.offline.replay import CommitteeReplay
from dqn.policy import NetworkPolicy, logged_masks
from dqn.q_update import QUpdate
from dqn.support import SupportFitter
from dqn.trainer import Trainer
from qcade_core.data.dataset import Dataset
from qcade_core.data.outcomes import with_outcomes
from qcade_core.errors import UserError
from qcade_core.estimation.evaluator import Chooser, Evaluator, Judged, observations_repeat
from qcade_core.estimation.folds import FEWEST_TO_HOLD_OUT, NOTHING_HELD_OUT, cross_fitted, split_into_folds
from qcade_core.learner import SECONDS_AT_A_TIME, Episodes, Findings, Log, State, UserCode
from qcade_core.reward_scale import unit_of, without_outliers
from qcade_core.task import Task

FOLDS_OF_A_LONE_NETWORK = 10  # it is the policy, so it can spare only one small fold


def plan_members(settings: OfflineQConfig, task: Task, code: UserCode) -> tuple[list[Member], int]:
    """Returns the networks to train and the number of folds. Only plain dense networks can form a committee."""
    candidates = [(alpha, settings.n_step) for alpha in sorted(set(settings.cql_alpha))]
    if len(candidates) > 1:
        candidates[-1] = candidates[-1][0], max(settings.n_step, settings.cautious_n_step)
    holds_out = settings.folds and task.dataset.steps >= FEWEST_TO_HOLD_OUT
    if holds_out and not (task.spaces.observation.images or code or settings.noisy or settings.optimizer == "soap"):
        return [Member(*each, fold) for each in candidates for fold in range(NO_FOLD, settings.folds)], settings.folds
    lone = candidates[0 if observations_repeat(task.dataset) else -1]  # bold only where that is safe unjudged
    return ([Member(*lone, 0)], FOLDS_OF_A_LONE_NETWORK) if holds_out else ([Member(*lone, NO_FOLD)], 1)


class OfflineQLearner:
    warmup_steps, is_finished = 0, False

    def __init__(self, settings: OfflineQConfig, task: Task, code: UserCode, log: Log) -> None:
        self._data, data = task.dataset, with_outcomes(task.dataset)
        if not data.is_transition.any():
            raise UserError("No step of this log shows what followed it. Log whole episodes, or the next states.")
        self._members, fold_count = plan_members(settings, task, code)
        self._config = config = dataclasses.replace(settings, n_step=self._members[0].n_step)
        self._folds = split_into_folds(self._data, fold_count, config.seed)
        self._chosen: tuple[int, float, Judged] | None = None  # after so many updates: α, and how it fared
        rewards = training_rewards(data.rewards, config) if task.atari else data.rewards
        if settings.limit_outliers:
            rewards = _limited(rewards, log)
        self._unit = unit_of(rewards) if config.scale_rewards else 0
        rewards = rewards / (self._unit or 1)
        folds, exact = self._folds[data.origins], None
        if settings.exact_targets and _has_plain_target(config, code) and observations_repeat(data):
            learned_rows = [folds != member.held_out for member in self._members if member.n_step == 1]
            exact = exact_targets(data, rewards, config.gamma, learned_rows)
            first_value = float(np.average(exact.values[0], weights=exact.shares))
        else:
            first_value = _average_value(data, rewards, config.gamma)
        self._masks = logged_masks(task)
        build = functools.partial(self._build_committee, data, task, code, first_value)
        with contextlib.ExitStack() as opened:
            self.trainer = Trainer(config, task, code, build, copies=config.weight_copies)
            opened.callback(self.trainer.close)
            self.replay = CommitteeReplay(config, task, data, rewards, self._members, folds, exact)
            add_terms = functools.partial(self._add_offline_terms, logged_steps=data.steps)
            self._update = QUpdate(config, self.trainer, self.replay, code, add_terms)
            if config.returns == "c51":
                SupportFitter(config, self.trainer, self.replay, log).check()
            opened.pop_all()

    def _build_committee(self, data: Dataset, task: Task, code: UserCode, first_value: float) -> Network:
        self._single = network = q_network(self._config, task.spaces, code.get("torso"))
        if self._config.centre_inputs:
            network.inputs.calibrate(torch.from_numpy(data.typical_observations()))
        # From 0, the hidden layers would be spent on a constant many times the differences between actions.
        (network.head.value or network.head.actions).bias.detach().add_(first_value)
        return committee_of(network, len(self._members))

    def _add_offline_terms(self, td_loss: LossFunction, logged_steps: int) -> LossFunction:
        config, device = self._config, self.trainer.device
        alphas = torch.tensor([member.alpha for member in self._members], device=device)
        loss_fn = functools.partial(
            conservative_loss, td_loss=td_loss, alpha=alphas.repeat_interleave(config.batch_size)
        )
        if not config.weight_prior:
            return loss_fn
        committee = self.trainer.online_network
        weights = [w for name, w in committee.named_parameters() if self._single.get_parameter(name).ndim > 1]
        strength = torch.full((len(self._members),), config.weight_prior / logged_steps, device=device)
        return functools.partial(with_weight_prior, loss_fn=loss_fn, weights=weights, strength=strength)

    @property
    def updates(self) -> int:
        return self.trainer.updates

    @property
    def steps(self) -> int:
        return self.updates * self._config.batch_size

    def advance(self, until: int) -> Episodes:
        deadline = time.monotonic() + SECONDS_AT_A_TIME
        while True:
            self._update.set_step(self.steps)
            self._update()
            if self.steps >= until or time.monotonic() > deadline:
                self.trainer.require_finite(self.steps)
                return Episodes.none()

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        alpha, judged = self._choose(check_interrupts)
        is_honest = self._members[-1].held_out != NO_FOLD
        estimate = self._evaluator.estimate(judged, () if is_honest else (NOTHING_HELD_OUT,))
        chosen = [f"Held-out episodes chose --cql-alpha {alpha:g}."] if len(self._alphas) > 1 else []
        text = "\n".join([*chosen, str(estimate), *self._evaluator.advice])
        return Findings(estimate.to_summary() | {"cql_alpha": alpha}, text)

    @property
    def _alphas(self) -> list[float]:
        return sorted({member.alpha for member in self._members})

    @functools.cached_property
    def _evaluator(self) -> Evaluator:
        only_fold = self._members[0].held_out
        rows = None if only_fold == NO_FOLD else self._folds == only_fold
        return Evaluator(self._data, self._config.gamma, self._config.max_episode_steps, rows)

    def _choose(self, check_interrupts: Callable[[], None] = lambda: None) -> tuple[float, Judged]:
        """Chooses the weight α of the conservative term, by each candidate's estimated score on held-out episodes.

        It prefers the smallest α, and takes a larger one if that estimate cannot be trusted or is clearly lower.
        """
        if self._chosen is None or self._chosen[0] != self.updates:
            best, evaluator = None, self._evaluator
            for alpha in self._alphas:
                check_interrupts()
                judged = evaluator.judge(self._held_out_choices(alpha))
                if best is None or not evaluator.can_judge(best[1]) or evaluator.is_clearly_better(judged, best[1]):
                    best = alpha, judged
            assert best is not None
            self._chosen = self.updates, *best
        return self._chosen[1:]

    def _held_out_choices(self, alpha: float) -> Chooser:
        if len(self._members) == 1:
            return cross_fitted([self._policy_of(0)])
        places = [place for place, member in enumerate(self._members) if member.alpha == alpha]
        return cross_fitted([self._policy_of(place) for place in places[1:]], self._folds)  # the first saw every fold

    def _policy_of(self, member: int) -> NetworkPolicy:
        if len(self._members) == 1:
            network = self.trainer.policy_network()
        else:
            network = copy.deepcopy(self._single).to(self.trainer.device).eval().requires_grad_(False)
            copy_member(self.trainer.averaged_network, member, network)
        return NetworkPolicy(self._data.spaces, network, self._masks, self._unit)

    def metrics(self) -> dict[str, float]:
        return self.trainer.metrics(self.steps, self._unit or 1)

    def policy(self) -> NetworkPolicy:
        alpha = self._choose()[0] if len(self._alphas) > 1 and self.updates else self._alphas[0]
        return self._policy_of([member.alpha for member in self._members].index(alpha))

    def describe(self) -> dict[str, str]:
        copies = f"; {len(self._members)} copies train side by side" if len(self._members) > 1 else ""
        return self.trainer.describe() | {"Network": describe_network(self._config, self._single) + copies}

    def state(self) -> State:
        """Returns the trainer's state and the priorities. The log is not stored: a resume reads its file again."""
        return self.trainer.state(self._priorities())

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        self.trainer.restore(state, policy, self._priorities())
        return True

    def close(self) -> None:
        self.trainer.close()

    def _priorities(self) -> dict[str, Tensor]:
        return self.replay.priorities.tensors() if self._config.prioritized else {}


def _has_plain_target(config: QConfig, code: UserCode) -> bool:
    """Returns whether the target is plain r + γ max Q with uniform sampling, so that value iteration can solve it."""
    has_variant = config.munchausen or config.prioritized or bool(code)
    return config.returns == "scalar" and config.longest_window == 1 and not has_variant


def _limited(rewards: np.ndarray, log: Log) -> np.ndarray:
    limited = without_outliers(rewards)
    if count := np.count_nonzero(limited != rewards):
        log(
            f"Rewards up to {abs(rewards).max():,.6g} in size are too rare to learn from (there are {count}), so "
            f"learning takes them as {abs(limited).max():,.6g}. The estimate counts them in full."
        )
    return limited


def _average_value(data: Dataset, rewards: np.ndarray, gamma: float) -> float:
    """Estimates a typical Q-value: the log's mean reward, summed with discounting until an episode is likely to end."""
    steps = data.is_transition
    stopping = 1 - gamma * (1 - data.terminated[steps].mean())
    return float(rewards[steps].mean() / stopping) if stopping else 0.0
