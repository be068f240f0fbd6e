"""Conservative Q-learning (Kumar et al. 2020): the DQN's agent, with the log as its replay and one more term.

For each value of --cql-alpha, one network learns from the whole log, and one from all but each fold. Those that left
a fold out are judged on it. That chooses the value, and estimates the score of the network that saw everything.
"""

import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from dqn import policy as dqn_policy
from dqn.agent import Agent
from dqn.config import DQNConfig
from dqn.custom import choose_loss
from dqn.envs.frame_stack import FrameStack
from dqn.fast import devices
from dqn.fast.path import FastPath
from dqn.learner import SECONDS_AT_A_TIME
from dqn.losses import Loss, LossFunction, MunchausenSchedule, Network, legal
from dqn.networks.heads import Head
from dqn.networks.q_network import QNetwork, describe_network
from dqn.offline.committee import NO_FOLD, Member, committee_of, copy_member
from dqn.offline.config import OfflineQConfig
from dqn.offline.exact_targets import even_shares, solve_log
from dqn.offline.replay import CommitteeReplay
from dqn.optimizer import Optimizer, learning_rate
from dqn.policy import NetworkPolicy, logged_masks
from dqn.replay.buffer import Batch
from dqn.soap import in_current_blocks
from dqn.support import SupportFitter
from dqn.tensors import load_into, tensors_of, to_arrays
from qcade_core.data.dataset import Dataset
from qcade_core.data.outcomes import with_outcomes
from qcade_core.errors import UserError
from qcade_core.estimation.evaluator import Chooser, Evaluator, Judged, observations_repeat
from qcade_core.estimation.folds import FEWEST_TO_HOLD_OUT, NOTHING_HELD_OUT, cross_fitted, split_into_folds
from qcade_core.learner import Episodes, Findings, Log, State, UserCode
from qcade_core.reward_scale import unit_of, without_outliers
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces
from qcade_core.task import Task

SMALL_WEIGHTS = 40  # a sum of squares; below it the prior pulls no harder, lest a weak signal be lost
FOLDS_OF_A_LONE_NETWORK = 10  # it is the policy, so it can spare only one small fold


def conservative_loss(batch: Batch, online: Network, target: Network, td_loss: LossFunction, alpha: Tensor) -> Loss:
    """L = α (log Σ_a exp Q(s, a) − Q(s, a_log)) + the TD loss (equation 4), over the legal actions.

    It lowers the values of the actions that the log rarely took, so that their errors cannot pass for gains.
    `alpha` is one number, or one for each sample.
    """
    result = td_loss(batch, online, target)
    q = (result.prediction or online(batch.observations)).q
    gaps = legal(q, batch.action_masks).logsumexp(1) - q.gather(1, batch.actions[:, None])[:, 0]
    return result._replace(losses=result.losses + alpha * gaps, metrics=result.metrics | {"cql_gap": gaps.mean()})


def with_weight_prior(
    batch: Batch, online: Network, target: Network, loss_fn: LossFunction, weights: Sequence[Tensor], strength: Tensor
) -> Loss:
    """Adds `strength` × the noise's variance × ½ log Σ w²: a Gaussian prior on the weights, of a scale that is fitted.

    A small or noisy log then gets a smooth Q, and one with a strong signal is fitted closely. `strength` is [members].
    """
    result = loss_fn(batch, online, target)
    noise = (result.priorities.square() * batch.weights).view(len(strength), -1).mean(1)
    squares = torch.cat([weight.reshape(len(strength), -1) for weight in weights], 1).square().sum(1)
    penalties = strength * noise * (SMALL_WEIGHTS + squares).log() / 2
    return result._replace(losses=(result.losses.view(len(strength), -1) + penalties[:, None]).flatten())


def plan_members(settings: OfflineQConfig, task: Task, code: UserCode) -> tuple[list[Member], int]:
    """The networks to train, and the number of folds. Only plain dense networks can train side by side."""
    candidates = [(alpha, settings.n_step) for alpha in sorted(set(settings.cql_alpha))]
    if len(candidates) > 1:
        candidates[-1] = candidates[-1][0], max(settings.n_step, settings.cautious_n_step)
    holds_out = settings.folds and task.dataset.steps >= FEWEST_TO_HOLD_OUT
    if holds_out and not (task.spaces.images or code or settings.noisy or settings.optimizer == "soap"):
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
        self._config = config = dataclasses.replace(settings, n_step=self._members[0].n_step).as_dqn()
        self._folds = split_into_folds(self._data, fold_count, config.seed)
        self._chosen: tuple[int, float, Judged] | None = None  # after so many updates: α, and how it fared
        rewards = np.sign(data.rewards) if task.family == "atari" and config.clip_rewards else data.rewards
        if settings.limit_outliers:
            rewards = _limited(rewards, log)
        self._unit = unit_of(rewards) if config.scale_rewards else 0
        rewards = rewards / (self._unit or 1)
        folds, targets = self._folds[data.origins], None
        if settings.exact_targets and _has_plain_target(config, code) and observations_repeat(data):
            one_step = [member for member in self._members if member.n_step == 1]
            targets = np.stack([solve_log(data, rewards, config.gamma, folds != each.held_out) for each in one_step])
        self._masks = logged_masks(task)
        self._device = device = devices.choose_device(config.device)
        self._munchausen = MunchausenSchedule(config, device)
        td_loss = choose_loss(config, code, self._munchausen)
        alphas = torch.tensor([member.alpha for member in self._members], device=device)
        loss_fn = functools.partial(
            conservative_loss, td_loss=td_loss, alpha=alphas.repeat_interleave(config.batch_size)
        )
        self._fast = fast = FastPath.choose(config, dataclasses.replace(task, releases_gil=False), device)
        with contextlib.ExitStack() as opened:
            opened.enter_context(devices.seeded(derive_seed(config.seed, "torch"), device))
            network = QNetwork(config, task.spaces, code.get("torso"))
            if config.centre_inputs:
                network.inputs.calibrate(torch.from_numpy(data.typical_observations()))
            if targets is None:
                _start_at(network.head, _average_value(data, rewards, config.gamma))
            else:
                _start_at(network.head, float(np.average(targets[0], weights=even_shares(data))))
            self._plain = copy.deepcopy(network.to(device)).eval().requires_grad_(False)
            committee = committee_of(network, len(self._members))
            optimizer = Optimizer(config, committee, device)
            if settings.weight_prior:
                weights = [w for name, w in committee.named_parameters() if network.get_parameter(name).ndim > 1]
                strength = torch.full((len(self._members),), settings.weight_prior / data.steps, device=device)
                loss_fn = functools.partial(with_weight_prior, loss_fn=loss_fn, weights=weights, strength=strength)
            self.agent = Agent(config, committee, optimizer, fast.wrap_loss(loss_fn), fast.forward, optimism=0)
            self.replay = CommitteeReplay(config, task, data, rewards, self._members, folds, targets)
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
        """The least conservative α, unless held-out episodes cannot judge it, or a larger one does clearly better."""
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
        network = self.agent.ema_network
        if len(self._members) > 1:
            network = copy.deepcopy(self._plain)
            copy_member(self.agent.ema_network, member, network)
        return NetworkPolicy(self._data.spaces, network, self._masks, self._unit, self._config.sparse_pixels)

    def metrics(self) -> dict[str, float]:
        train = self.agent.metrics.pop()
        if train:
            train |= {"n_updates": self.updates, "learning_rate": learning_rate(self._config, self.steps)}
        if "mean_q" in train:
            train["mean_q"] *= self._unit or 1
        return {f"train/{name}": value for name, value in train.items()}

    def policy(self) -> NetworkPolicy:
        alpha = self._choose()[0] if len(self._alphas) > 1 and self.updates else self._alphas[0]
        return self._policy_of([member.alpha for member in self._members].index(alpha))

    def describe(self) -> dict[str, str]:
        copies = f"; {len(self._members)} copies train side by side" if len(self._members) > 1 else ""
        return {"Network": describe_network(self._config, self._plain) + copies, "Device": self._fast.description}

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
        if len(self._members) == 1:
            load_into(tensors_of(self.agent.ema_network), policy)
        load_into(self._tensors(), in_current_blocks(state["tensors"]))
        self.agent.metrics.restore(state["tensors"]["totals"], state["metric_names"])
        devices.restore_random_state(state["random"], self._device, derive_seed(self._config.seed, "torch", self.steps))
        return True

    def close(self) -> None:
        self._opened.close()

    def _tensors(self) -> dict[str, torch.Tensor]:
        tensors = self.agent.tensors() | (self.replay.priorities.tensors() if self._config.prioritized else {})
        if len(self._members) > 1:  # the saved policy is then only one of the averaged networks
            tensors |= {f"average.{name}": tensor for name, tensor in tensors_of(self.agent.ema_network).items()}
        return tensors


def _has_plain_target(config: DQNConfig, code: UserCode) -> bool:
    """Whether it is r + γ max Q, which value iteration solves, and priorities leave the sampling free."""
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
    """What the log's mean reward adds up to, at the log's rate of endings."""
    steps = data.is_transition
    stopping = 1 - gamma * (1 - data.terminated[steps].mean())
    return float(rewards[steps].mean() / stopping) if stopping else 0.0


@torch.no_grad()
def _start_at(head: Head, value: float) -> None:
    """From 0, the hidden layers would spend themselves on a constant many times the differences between actions."""
    (head.value or head.actions).bias.add_(value)  # C51's logits are indifferent to it


def load_policy(config: OfflineQConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> NetworkPolicy:
    return dqn_policy.load_policy(config.as_dqn(), spaces, arrays, code)
