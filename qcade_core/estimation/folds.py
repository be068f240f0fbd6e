"""Cross-fitting: each episode is judged by a copy of the policy that was learned without it."""

from collections.abc import Sequence

import numpy as np

from qcade_core.data.dataset import Dataset
from qcade_core.estimation.evaluator import Choices, Chooser
from qcade_core.policy import QPolicy, masked_argmax
from qcade_core.seeds import derive_seed

FEWEST_TO_HOLD_OUT = 200  # steps; a smaller log can spare none
NOTHING_HELD_OUT = "The policy was learned from the very steps that judge it. Judge it on others, with qcade.estimate."


def split_into_folds(data: Dataset, count: int, seed: int) -> np.ndarray:
    """[R]: each row's fold, from 0. An episode stays together."""
    return (data.shuffled_positions(np.random.default_rng(derive_seed(seed, "folds"))) * count).astype(int)


def cross_fitted(policies: Sequence[QPolicy], folds: np.ndarray | None = None) -> Chooser:
    """Lets `policies[k]` choose in the rows of fold k. Without `folds` [R], the first policy chooses in all."""

    def choose(data: Dataset, rows: np.ndarray) -> Choices:
        choosers = np.zeros(len(rows), int) if folds is None else folds[data.origins[rows]]
        q = np.empty((len(rows), data.spaces.actions))
        for fold in np.unique(choosers):
            q[choosers == fold] = policies[fold].q_batch(data.observations(rows[choosers == fold]))
        actions = masked_argmax(q, data.legal_actions(rows))
        values = q[np.arange(len(rows)), actions]
        return Choices(actions, np.where(np.isfinite(values), values, 0))

    return choose
