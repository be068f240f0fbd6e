"""Reads a model's transitions from dense or sparse matrices."""

from typing import Any

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError
from tabular.models.transitions import GroupedTransitions, require_within_limits


def read_arrays(P: Any, R: Any, done: Any, offered: Any, costs: bool) -> tuple[GroupedTransitions, np.ndarray]:
    """Returns the legal transitions and the action mask [S, A], given the arguments of `MDP`."""
    if not isinstance(costs, int | np.bool_):
        raise UserError("costs is True or False. Give the costs themselves as R.")
    P = _transition_matrix(P)
    shape = P.shape[1], P.shape[0] // P.shape[1]
    action_mask = np.ones(shape, bool) if offered is None else as_float_array("offered", offered) != 0
    if action_mask.shape != shape:
        raise UserError(f"offered must have the shape {list(shape)}, not {list(action_mask.shape)}.")

    R = _by_pair_or_as_p("R", R, shape)
    forbidding = np.inf if costs else -np.inf  # QuantEcon's way to say that a state lacks an action
    if forbidding in (R.data if sparse.issparse(R) else R):
        forbidden = forbidding == R
        if forbidden.shape != shape:  # only where the transition can happen, or where none can
            possible = P.multiply(forbidden).sum(axis=1) > 0
            forbidden = (possible | ((P.sum(axis=1) == 0) & (forbidden.sum(axis=1) > 0))).reshape(shape)
        stuck = action_mask.any(axis=1) & (forbidden | ~action_mask).all(axis=1)
        if stuck.any():
            raise UserError(
                f"R is {forbidding} for every action of the state at position {stuck.argmax()}. "
                "Give it a finite one or, if it is terminal, no action in offered."
            )
        action_mask &= ~forbidden

    def by_pair_or_entry(given: Any) -> np.ndarray:
        return given if given.shape == shape else given[P.tocoo().coords]

    if done is not None:
        done = by_pair_or_entry(_by_pair_or_as_p("done", done, shape)) != 0
        done = done if done.ndim == 1 else done.ravel().repeat(np.diff(P.indptr))
    outcomes = GroupedTransitions(P, by_pair_or_entry(R), done)
    if not action_mask.all():
        outcomes = outcomes.select(action_mask.ravel().repeat(np.diff(P.indptr)))
    return outcomes, action_mask


def rows_by_pair(name: str, matrices: Any) -> sparse.csr_array:
    """Interleaves one [S, S] matrix for each action into a sparse [S * A, S] matrix, with a row for each pair."""
    each = [matrix if sparse.issparse(matrix) else as_float_array(name, matrix) for matrix in matrices]
    shapes = {matrix.shape for matrix in each}
    if len(shapes) != 1 or each[0].ndim != 2 or each[0].shape[0] != each[0].shape[1]:
        raise UserError(f"{name} must hold one [states, states] matrix for each action, not {sorted(shapes)[:3]}.")
    stacked = sparse.vstack([sparse.csr_array(matrix, dtype=float) for matrix in each], format="csr")
    return stacked[np.arange(stacked.shape[0]).reshape(len(each), -1).T.ravel()]


def holds_matrices(given: Any) -> bool:
    """Returns whether `given` is a sequence of matrices, such as an array of shape [A, S, S]."""
    if not isinstance(given, list | tuple | np.ndarray) or getattr(given, "ndim", 1) == 0 or len(given) == 0:
        return False
    return sparse.issparse(given[0]) or as_float_array("Each matrix", given[0]).ndim == 2


def as_float_array(name: str, given: Any) -> np.ndarray:
    if np.ma.is_masked(given):
        raise UserError(f"{name} has masked entries. Fill them in, and mark illegal actions with offered.")
    try:
        return np.asarray(given, float)
    except (ValueError, TypeError):
        raise UserError(f"{name} must be an array of numbers, with rows of equal length.") from None


def _is_sparse_by_action(given: Any) -> bool:
    return holds_matrices(given) and sparse.issparse(given[0])


def _transition_matrix(P: Any) -> sparse.csr_array:
    """Returns a copy of the transition probabilities `P` as a sparse [S * A, S] matrix."""
    if _is_sparse_by_action(P):
        P = rows_by_pair("P", P)
    if not sparse.issparse(P):
        P = as_float_array("P", P)
        if P.ndim != 3 or P.shape[0] != P.shape[2]:
            raise UserError(
                f"A dense P must have the shape [states, actions, states], not {list(P.shape)}. "
                "For [actions, states, states], use MDP.from_action_matrices(P, R)."
            )
        P = P.reshape(P.shape[0] * P.shape[1], P.shape[2])
    if P.ndim != 2 or P.shape[0] % max(P.shape[1], 1):
        raise UserError(
            f"A sparse P must have the shape [states * actions, states], not {list(P.shape)}. "
            "If it has rows for some pairs only, use MDP.from_pairs."
        )
    entries = P.nnz if sparse.issparse(P) else int(np.count_nonzero(P))
    require_within_limits(P.shape[1], P.shape[0] // max(P.shape[1], 1), entries)
    P = sparse.csr_array(P)
    return sparse.csr_array((P.data.astype(float), P.indices.astype(np.int32), P.indptr.astype(np.int32)), P.shape)


def _by_pair_or_as_p(name: str, given: Any, shape: tuple[int, int]) -> Any:
    """Reshapes rewards or done flags to [S, A] if they are given by state or pair, and otherwise to [S * A, S]."""
    states, actions = shape
    if _is_sparse_by_action(given):
        given = rows_by_pair(name, given)
    given = sparse.csr_array(given, dtype=float) if sparse.issparse(given) else as_float_array(name, given)
    if given.shape in (shape, (states,), (states * actions,)):
        dense = given.toarray() if sparse.issparse(given) else given
        return np.broadcast_to(dense.reshape(states, -1), shape).copy()
    if given.shape in ((states, actions, states), (states * actions, states)):
        return given.reshape(shape) if states == 1 else given.reshape(states * actions, states)
    raise UserError(
        f"{name} must have the shape [{states}] (states), [{states}, {actions}] (states, actions) or that of P, "
        f"not {list(given.shape)}."
    )
