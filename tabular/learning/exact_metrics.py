"""Judges a table against the true model. Nothing here reaches the learner."""

import contextlib
import warnings

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qcade_core.errors import UserError
from tabular.models.mdp import MDP
from tabular.planning.solve import NotConverged, Solution, evaluate, solve


class Truth:
    def __init__(self, mdp: MDP) -> None:
        self._mdp = mdp
        self._sign = -1 if mdp.costs else 1  # a learner sees costs as negative rewards
        self._judged = mdp.offered & _reachable(mdp)[:, None]
        self._best = _exactly(mdp, None)
        self._greedy, self._greedy_value = np.empty(0), self._best

    def describe(self) -> str:
        if self._best is None:
            return f"not known: the values are not finite at γ = {self._mdp.gamma:g}, or did not converge"
        optimum = self._sign * self._best.start_value
        return f"{optimum:,.6g} from the start, discounted at γ = {self._mdp.gamma:g}"

    def judge(self, q: np.ndarray) -> dict[str, float]:
        if self._best is None:
            return {}
        errors = abs(q[self._judged] - self._sign * self._best.q[self._judged])
        optimum = self._sign * self._best.start_value
        figures = {"exact/q_distance": errors.max(), "exact/q_distance_mean": errors.mean()}
        if not np.array_equal(greedy := q.argmax(axis=1), self._greedy):
            self._greedy, self._greedy_value = greedy, _exactly(self._mdp, greedy)
        if self._greedy_value is not None:
            value = self._sign * self._greedy_value.start_value
            figures |= {"exact/policy_value": value, "exact/regret": max(optimum - value, 0)}
        return {tag: float(figure) for tag, figure in (figures | {"exact/optimal_value": optimum}).items()}


def _exactly(mdp: MDP, policy: np.ndarray | None) -> Solution | None:
    """The optimum, or a policy's value. None where it cannot be had, as for a policy that loops at γ = 1."""
    with (
        warnings.catch_warnings(action="error", category=NotConverged),
        contextlib.suppress(UserError, NotConverged),
    ):
        return solve(mdp) if policy is None else evaluate(mdp, policy)
    return None


def _reachable(mdp: MDP) -> np.ndarray:
    """The states in which an agent can come to act. It cannot learn about the others."""
    moves = mdp.continuation.tocoo()
    graph = sparse.csr_array((moves.data, (moves.row // mdp.n_actions, moves.col)), (mdp.n_states,) * 2)
    return np.isfinite(csgraph.dijkstra(graph, indices=np.flatnonzero(mdp.start), unweighted=True, min_only=True))
