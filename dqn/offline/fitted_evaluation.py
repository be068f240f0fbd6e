"""Fitted Q evaluation (Le et al. 2019): what a policy would earn, judged from another policy's log.

Each sweep regresses r + γ Q(s′, π(s′)) on fixed features of s, by least squares for each action. After h sweeps, Q is
the value of h steps, so the result does not hang on an optimiser. Shapes: N transitions, F features.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

RIDGE = 1.0  # in transitions; features have a variance of 1 in all


class Choices(NamedTuple):
    """States, and an action in each."""

    features: np.ndarray  # [N, F]
    actions: np.ndarray  # [N]

    def select(self, which: np.ndarray) -> "Choices":
        return Choices(self.features[which], self.actions[which])


class Transitions(NamedTuple):
    taken: Choices  # s, and the log's action
    rewards: np.ndarray
    continues: np.ndarray  # false after a true ending
    next: Choices  # s′, and the policy's action

    def select(self, which: np.ndarray) -> Self:
        return type(self)(self.taken.select(which), self.rewards[which], self.continues[which], self.next.select(which))


class _ByAction:
    """Choices sorted by action, so that a sweep is one matrix product for each."""

    def __init__(self, choices: Choices) -> None:
        actions = np.unique(choices.actions).tolist()
        self.places = {action: np.flatnonzero(choices.actions == action) for action in actions}
        self.features = {action: choices.features[places] for action, places in self.places.items()}
        self.count = len(choices.actions)

    def values(self, weights: Callable[[int], np.ndarray]) -> np.ndarray:
        values = np.empty(self.count, np.float32)
        for action, places in self.places.items():
            values[places] = self.features[action] @ weights(action)
        return values


class FittedEvaluation:
    def __init__(self, log: Transitions) -> None:
        self._log, self._taken, self._next = log, _ByAction(log.taken), _ByAction(log.next)
        self._grams = {action: x.T.astype(float) @ x for action, x in self._taken.features.items()}
        ridge = RIDGE / log.taken.features.shape[1] * np.eye(log.taken.features.shape[1])
        self._inverses = {action: np.linalg.inv(gram + ridge) for action, gram in self._grams.items()}
        self._shared_inverse = np.linalg.inv(sum(self._grams.values()) + ridge)

    def value(self, starts: Choices, gamma: float, sweeps: int, check: Callable[[], None] = lambda: None) -> float:
        """The mean discounted return of `sweeps` steps, from these states and first actions."""
        log, low, high = self._log, 0.0, 0.0
        least, most = min(0.0, float(log.rewards.min())), max(0.0, float(log.rewards.max()))
        rewards, discounts = log.rewards.astype(np.float32), np.float32(gamma) * log.continues
        next_values = np.zeros_like(rewards)
        for _ in range(sweeps):
            check()
            weights = self._fit(rewards + discounts * next_values)
            low, high = least + gamma * low, most + gamma * high  # no return lies outside, though a fit may
            next_values = self._next.values(weights).clip(low, high)
        return float(_ByAction(starts).values(weights).clip(low, high).mean())

    def unfamiliar_share(self) -> float:
        """Of the policy's choices, the share that has less evidence in the log than one step like it.

        That is a leverage above 1. For one-hot features it means a pair that was never tried.
        """
        familiar = sum(
            np.count_nonzero(((x @ self._inverses[action]) * x).sum(1) <= 1)
            for action, x in self._next.features.items()
            if action in self._inverses
        )
        return 1 - int(familiar) / self._next.count

    def _fit(self, targets: np.ndarray) -> Callable[[int], np.ndarray]:
        """Each action's weights. Where the log says little of an action, they fall back on those of all actions."""
        moments = {action: targets[self._taken.places[action]] @ x for action, x in self._taken.features.items()}
        shared = self._shared_inverse @ sum(moments.values())
        own = {a: self._inverses[a] @ (moment - self._grams[a] @ shared) for a, moment in moments.items()}
        return lambda action: (shared + own.get(action, 0)).astype(np.float32)
