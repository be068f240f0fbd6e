"""Tests whether an observation is the whole state, by predicting each step's outcome with and without its history.

If the observation is the whole state, earlier observations cannot help to predict the reward or the next observation.
Chance alone makes both predictions poor, and so is not mistaken for a hidden state. Shapes: N steps, D numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces
from qcade_core.verdict.random_play import LARGEST_RECORDED, RecordedEpisode

HISTORY = 4  # observations before the current one; the episode's first one is added, since it may hold a cue
FEWEST_STEPS, MOST_STEPS = 300, 4_000
RANDOM_FEATURES, MOST_PRODUCTS, MOST_ACTIONS = 96, 400, 128
PENALTIES = 10.0 ** np.arange(-4, 4)  # of ridge regression; the best on the held-out steps counts
LEAST_UNEXPLAINED, LEAST_GAIN = 0.25, 4  # history matters if it divides an error of that size by this much
MOST_PAIRED = 12  # numbers in an observation, for their products with each other to be features
# Of the rewards' variance. Where observations do not repeat, the rewards may only be hard to fit.
UNPREDICTABLE_IN_REPEATS, UNPREDICTABLE = 0.4, 0.98


class Unexplained(NamedTuple):
    """The share of each outcome's variance [1 + D] that is left after predicting it. The reward comes first."""

    by_observation: np.ndarray
    by_history: np.ndarray
    observations_repeat: bool

    @property
    def rewards_are_unpredictable(self) -> bool:
        limit = UNPREDICTABLE_IN_REPEATS if self.observations_repeat else UNPREDICTABLE
        return bool(self.by_observation[0] > limit)

    @property
    def history_matters(self) -> bool:
        is_large = self.by_observation > LEAST_UNEXPLAINED
        return bool((is_large & (self.by_observation > LEAST_GAIN * self.by_history)).any())


def can_test(spaces: Spaces) -> bool:
    space = spaces.observation
    numbers = sum(space.sizes) if space.kind == "discrete" else math.prod(space.shape)
    return not space.images and numbers <= LARGEST_RECORDED and spaces.action.count <= MOST_ACTIONS


def unexplained(spaces: Spaces, episodes: list[RecordedEpisode]) -> Unexplained | None:
    """Fits both predictions to the first two thirds of the steps, and scores them on the rest. None if they are few."""
    lengths = np.array([len(episode.actions) for episode in episodes])
    if lengths.sum() < FEWEST_STEPS:
        return None
    seen = _standardised(_numbers(spaces.observation, [each for episode in episodes for each in episode.observations]))
    actions = np.concatenate([episode.actions for episode in episodes])[:MOST_STEPS]
    rewards = np.concatenate([episode.rewards for episode in episodes])[:MOST_STEPS]
    # An episode has one more observation than it has steps.
    now = (np.arange(lengths.sum()) + np.repeat(np.arange(len(lengths)), lengths))[:MOST_STEPS]
    first = np.repeat(np.cumsum(lengths + 1) - lengths - 1, lengths)[:MOST_STEPS]
    earlier = [np.maximum(now - back, first) for back in range(1, HISTORY + 1)]
    # Differences keep a speed from being lost beside the position that it changes.
    history = _standardised(np.hstack([seen[first], *(seen[now] - seen[places] for places in earlier)]))

    outcomes = np.column_stack([rewards, seen[now + 1] - seen[now]])
    chosen = np.eye(spaces.action.count)[actions]
    present = _features(seen[now], chosen)
    chosen_before = np.roll(chosen, 1, 0) * (now > first)[:, None]
    with_history = np.hstack([present, chosen_before, _features(np.hstack([seen[now], history]), chosen)])
    repeat = len(np.unique(seen, axis=0)) < len(seen) / 10
    return Unexplained(_held_out_error(present, outcomes), _held_out_error(with_history, outcomes), repeat)


def _numbers(space: ObservationSpace, observations: list[np.ndarray]) -> np.ndarray:
    """Returns the observations as rows of numbers, with discrete ones one-hot."""
    rows = np.array(observations, float).reshape(len(observations), -1)
    if space.kind != "discrete":
        return np.nan_to_num(rows, posinf=0, neginf=0)  # a table's blank cells are NaN
    return np.hstack([rows[:, [i]] - space.starts[i] == np.arange(size) for i, size in enumerate(space.sizes)])


def _standardised(rows: np.ndarray) -> np.ndarray:
    spread = rows.std(0)
    return (rows - rows.mean(0)) / np.where(spread > 0, spread, 1)


def _features(inputs: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Returns the inputs, the one-hot actions, random functions of both and, if those are few, their products."""
    both, random = np.hstack([inputs, 2 * chosen]), np.random.default_rng(0)
    weights = random.normal(size=(both.shape[1], RANDOM_FEATURES)) / np.sqrt(inputs.shape[1] + 4)
    parts = [both, (both @ weights + random.normal(size=RANDOM_FEATURES) / 2).clip(0)]
    if inputs.shape[1] <= MOST_PAIRED:
        left, right = np.triu_indices(inputs.shape[1])
        parts.append(inputs[:, left] * inputs[:, right])
    if inputs.shape[1] * chosen.shape[1] <= MOST_PRODUCTS:
        parts.append((inputs[:, :, None] * chosen[:, None]).reshape(len(inputs), -1))
    return np.hstack(parts)


def _held_out_error(features: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Returns ridge regression's held-out squared error, as a share of each outcome's variance there."""
    split = 2 * len(features) // 3
    features, outcomes = features - features[:split].mean(0), outcomes - outcomes[:split].mean(0)
    sizes, directions = np.linalg.eigh(features[:split].T @ features[:split])
    fit, held_out = directions.T @ (features[:split].T @ outcomes[:split]), features[split:] @ directions
    errors = [np.square(held_out / (sizes + penalty) @ fit - outcomes[split:]).mean(0) for penalty in PENALTIES]
    variance = outcomes[split:].var(0)
    varies = variance > 1e-9 * np.square(outcomes).max(0)  # by more than rounding
    return np.divide(np.min(errors, 0), variance, out=np.zeros_like(variance), where=varies)
