"""Turns the settings that change during a run into `Schedule`s, and keeps tensors up to date with them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dqn.config import DQNConfig, ExplorationSettings, OptimizerSettings, ReplaySettings, TargetSettings
from dqn.replay.buffer import Sampling
from qcade_core.schedules import Schedule


def learning_rate(settings: OptimizerSettings) -> Schedule:
    if settings.lr_schedule == "constant":
        return Schedule.constant(settings.lr)
    return Schedule(
        settings.lr,
        settings.lr * settings.lr_final_share,
        settings.lr_steps,
        cosine=settings.lr_schedule == "cosine",
        decay_from=max(settings.lr_tail_from, settings.lr_steps) if settings.lr_tail_from else math.inf,
    )


def updates_due(config: DQNConfig, steps: int) -> int:
    """Returns how many updates belong to this many steps of learning. The early extra ones thin out smoothly."""
    steps, half = max(steps, 0), config.early_update_steps
    extra = (config.early_updates - 1) * half * steps / (half + steps)
    return int((steps + extra) / config.update_every)


def n_step(settings: ReplaySettings) -> Schedule:
    return Schedule(settings.longest_window, settings.n_step, settings.early_n_steps)


def discount(settings: ReplaySettings, gamma: float) -> Schedule:
    return Schedule(settings.early_gamma or gamma, gamma, settings.early_gamma_steps)


def priority_beta(settings: ReplaySettings) -> Schedule:
    final = 1 if settings.priority_beta_steps else settings.priority_beta
    return Schedule(settings.priority_beta, final, settings.priority_beta_steps, settings.priority_beta_from)


def munchausen_alpha(settings: TargetSettings) -> Schedule:
    first = 0 if settings.munchausen_steps else settings.munchausen_alpha
    return Schedule(first, settings.munchausen_alpha, settings.munchausen_steps)


def optimism(settings: ExplorationSettings) -> Schedule:
    return Schedule(settings.optimism, 0 if settings.optimism_steps else settings.optimism, settings.optimism_steps)


def exploration_run(settings: ExplorationSettings) -> Schedule:
    final = 1 if settings.exploration_run_steps else settings.exploration_run
    return Schedule(settings.exploration_run, final, begin=settings.exploration_run_steps)


class ScheduledTensors:
    """Makes tensors that follow schedules. They are changed in place, so that a CUDA graph sees each new value."""

    def __init__(self) -> None:
        self._followers: list[tuple[Tensor, Schedule, Callable[[float], Any]]] = []

    def follow(self, schedule: Schedule, tensor: Tensor, convert: Callable[[float], Any] = float) -> Tensor:
        """Returns `tensor`, which `set_step` will fill with `convert(schedule(step))` unless that is constant."""
        if schedule.start != schedule.end:
            self._followers.append((tensor, schedule, convert))
        return tensor

    def set_step(self, step: int) -> None:
        for tensor, schedule, convert in self._followers:
            tensor.copy_(torch.as_tensor(convert(schedule(step))), non_blocking=True)

    def sampling(self, settings: ReplaySettings, gamma: float, device: torch.device) -> Sampling:
        """Returns the n, γ and β that replay samples with."""
        final, exponents = Sampling.final(settings, gamma, device), np.arange(settings.longest_window + 1)
        return Sampling(
            self.follow(n_step(settings), final.n_step, round),
            self.follow(discount(settings, gamma), final.gamma_powers, lambda gamma: gamma**exponents),
            self.follow(priority_beta(settings), final.beta),
        )

    def munchausen(self, settings: TargetSettings, device: torch.device) -> tuple[Tensor, Tensor]:
        """Returns Munchausen's α and τ. τ rises with α, so that the entropy's weight, (1 − α) τ, stays the same."""
        alpha = munchausen_alpha(settings)

        def tau_at(value: float) -> float:
            return settings.munchausen_tau * (max(1 - alpha.end, 1e-3) / max(1 - value, 1e-3))  # α may be 1

        return (
            self.follow(alpha, torch.tensor(alpha.end, device=device)),
            self.follow(alpha, torch.tensor(settings.munchausen_tau, device=device), tau_at),
        )
