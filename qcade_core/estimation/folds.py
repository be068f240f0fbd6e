"""Splits a log into folds, so that each episode is judged by a policy that was learned without it (cross-fitting)."""

from collections.abc import Sequence

import numpy as np

from qcade_core.data.dataset import Dataset
from qcade_core.estimation.evaluator import Chooser, PolicyOutput
from qcade_core.policy import QPolicy, masked_argmax
from qcade_core.seeds import derive_seed

FEWEST_TO_HOLD_OUT = 200  # steps; a smaller log can spare none
NOTHING_HELD_OUT = "The policy was learned from the very steps that judge it. Run qcade.estimate on another log."


def split_into_folds(data: Dataset, count: int, seed: int) -> np.ndarray:
    """Returns a random fold number from 0 to `count` − 1 for each row. An episode's rows share one fold."""
    return (data.shuffled_positions(np.random.default_rng(derive_seed(seed, "folds"))) * count).astype(int)


def greedy_output(q: np.ndarray, legal: np.ndarray) -> PolicyOutput:
    """Returns each row's best legal action and its value, from Q-values [B, A]. An infinite value becomes 0."""
    actions = masked_argmax(q, legal)
    values = q[np.arange(len(q)), actions]
    return PolicyOutput(actions, np.where(np.isfinite(values), values, 0))


def cross_fitted(policies: Sequence[QPolicy], folds: np.ndarray | None = None) -> Chooser:
    """Returns a `Chooser` in which `policies[k]` picks the actions in the rows of fold k.

    Without `folds` [R], the first policy picks the actions in every row.
    """

    def choose(data: Dataset, rows: np.ndarray) -> PolicyOutput:
        choosers = np.zeros(len(rows), int) if folds is None else folds[data.origins[rows]]
        q = np.empty((len(rows), data.spaces.action.count))
        for fold in np.unique(choosers):
            q[choosers == fold] = policies[fold].q_batch(data.observations(rows[choosers == fold]))
        return greedy_output(q, data.legal_actions(rows))

    return choose
