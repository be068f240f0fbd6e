"""Fits and widens C51's support, so that it covers the returns seen in replay."""

import math

import numpy as np
import torch

from dqn.config import QConfig
from dqn.networks.heads import CategoricalHead
from dqn.replay.buffer import CONTINUED, NO_ACTION, Replay
from dqn.trainer import Trainer
from qcade_core.learner import Log

CHECK_EVERY_ROWS = 250
ROWS_READ = 1_000
MARGIN = 0.25  # of the range, since a better policy will earn more than any seen so far


def return_range(rewards: np.ndarray, step_types: np.ndarray, gamma: float) -> tuple[float, float]:
    """Returns the least and the greatest discounted return in these steps [time, env] of replay.

    Where an episode is cut off, by a time limit or at the newest row, an average return is assumed for its remainder.
    """
    acted, continued = step_types != NO_ACTION, step_types == CONTINUED
    if not acted.any():
        return 0.0, 0.0
    horizon = 1 / max(1 - gamma * continued[acted].mean(), 1 / acted.sum())
    future = rewards[acted].mean() * horizon
    returns = np.full((len(rewards) + 1, rewards.shape[1]), future)
    for time in reversed(range(len(rewards))):
        returns[time] = np.where(acted[time], rewards[time] + gamma * continued[time] * returns[time + 1], future)
    return float(returns.min()), float(returns.max())


class SupportFitter:
    def __init__(self, config: QConfig, trainer: Trainer, replay: Replay, log: Log) -> None:
        self._config, self._trainer, self._replay, self._log = config, trainer, replay, log
        self._heads: list[CategoricalHead] = [network.head for network in trainer.networks]
        self._warned = False

    def check(self) -> None:
        """Fits the support before the first update, and later widens it now and then."""
        config, replay, first = self._config, self._replay, self._trainer.updates == 0
        if not first and replay.rows_written % CHECK_EVERY_ROWS:
            return
        untrained = first and not config.init_from
        if first and config.init_from:
            self._obey_the_settings()
        rows = replay.rows_written if first else ROWS_READ
        rewards, step_types = replay.recent_steps(rows)
        least, most = return_range(abs(rewards) if replay.has_two_players else rewards, step_types, config.gamma)
        if replay.has_two_players:  # either may collect every reward
            least = -most
        if config.munchausen:
            least += config.munchausen_alpha * config.munchausen_floor
        fitting = untrained and config.v_min is None
        low, high = (math.inf, -math.inf) if fitting else self._ends()
        if low <= least and most <= high:
            return
        if fitting or config.grow_support:
            margin = MARGIN * (max(most, high) - min(least, low) or abs(most) or 1)
            low, high = least - margin if least < low else low, most + margin if most > high else high
            for head in self._heads:
                if untrained:
                    head.support.copy_(torch.linspace(low, high, head.points))
                else:
                    head.move_support(low, high)
            if not config.scale_rewards:  # else these numbers would mean nothing to the user
                self._log(f"C51's support is now [{low:.4g}, {high:.4g}], to hold the returns seen.")
        elif not self._warned:
            self._warned = True
            self._log(
                f"Warning: returns from {least:.4g} to {most:.4g} are cut off by C51's support "
                f"[{low:.4g}, {high:.4g}]. Widen --v-min and --v-max, or use --grow-support."
            )

    def _obey_the_settings(self) -> None:
        """Moves the support of a policy loaded by --init-from to the --v-min and --v-max of this run."""
        low, high = self._config.v_min, self._config.v_max
        if low is None or high is None:
            return
        ends = self._ends()
        if self._config.grow_support:  # so it may have grown in the other run, for good reason
            low, high = min(low, ends[0]), max(high, ends[1])
        if not np.allclose((low, high), ends):
            for head in self._heads:
                head.move_support(low, high)

    def _ends(self) -> list[float]:
        return self._heads[0].support[[0, -1]].tolist()
