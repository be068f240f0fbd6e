"""`policy.predict` and `qcade predict`: a decision for each row of a table."""

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.special import softmax

from qcade_core.errors import UserError
from qcade_core.named_inputs import encode_numbers, table_numbers
from qcade_core.spaces import Spaces
from qcade_core.tables.reading import read_table
from qcade_core.tables.table import Table

if TYPE_CHECKING:
    from qcade.runs.loading import TrainedPolicy

ROWS_AT_A_TIME = 16_384


class Decisions(NamedTuple):
    actions: np.ndarray  # [rows], in the log's own names
    figures: np.ndarray  # [rows, A]
    kind: str  # of those figures: "value" or "probability"


def predict(policy: "TrainedPolicy", rows: Any) -> np.ndarray:
    """The action for each row of a table, or of an array of observations."""
    spaces = policy.spaces
    if isinstance(rows, np.ndarray) or (isinstance(rows, list) and not (rows and isinstance(rows[0], dict))):
        return np.array([policy.act(row) for row in rows])
    return decide(policy, read_table(rows, spaces.headings)).actions


def decide(policy: "TrainedPolicy", table: Table) -> Decisions:
    spaces = policy.spaces
    if not spaces.headings or spaces.frames > 1:
        reason = "looks at several steps at once" if spaces.headings else "has no names for its inputs"
        raise UserError(
            f"This policy {reason}, so it cannot take a table. Give policy.predict an array of observations, "
            "or train it on a table with --data."
        )
    observations = encode_numbers(spaces, table_numbers(spaces, table)) if len(table) else np.zeros(0)
    batches = np.array_split(observations, math.ceil(len(table) / ROWS_AT_A_TIME)) if len(table) else []
    q = np.concatenate([np.zeros((0, spaces.actions)), *map(policy.ranking.q_batch, batches)])
    for row in np.flatnonzero(~np.isfinite(q.max(1)))[:1]:
        raise table.fault(row, "the log never acted in this state, so no action is known. Leave the row out.")
    actions = action_labels(spaces)[q.argmax(1)]
    return (
        Decisions(actions, q, "value")
        if policy.ranking is policy.learned
        else Decisions(actions, softmax(q, 1), "probability")
    )


def action_labels(spaces: Spaces) -> np.ndarray:
    """Each action as the log names it. A table holds a combination of choices as its number."""
    if spaces.action_sizes and spaces.headings:
        return np.arange(spaces.actions)
    return np.array(spaces.action_labels or [spaces.action(index) for index in range(spaces.actions)])
