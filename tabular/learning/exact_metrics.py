"""Compares a learned Q-table with the exact solution of the true model, for logging only."""

import contextlib
import warnings

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from qcade_core.errors import UserError
from qcade_core.learner import Log
from tabular.models.labels import Positions
from tabular.models.mdp import MDP
from tabular.planning.solution import Solution
from tabular.planning.solver import NotConverged, evaluate, solve


class ExactMetrics:
    """Computes the `exact/` metrics of a run, such as the distance to Q*. Costs count as negative rewards."""

    def __init__(self, mdp: MDP, log: Log) -> None:
        self._mdp, self._log = mdp, log
        self._learnable = mdp.action_mask & _reachable(mdp)[:, None]
        self._optimum = self._solve(None)
        self._greedy, self._greedy_solution = np.empty(0), self._optimum

    def describe(self) -> str:
        if self._optimum is None:
            return f"not known: the values are not finite at γ = {self._mdp.gamma:g}, or did not converge"
        return f"{self._start_value(self._optimum):,.6g} from the start, discounted at γ = {self._mdp.gamma:g}"

    def compute(self, q: np.ndarray, visits: np.ndarray) -> dict[str, float]:
        """Returns the `exact/` metrics of the table `q` [S, A], whose pairs were tried `visits` [S, A] times."""
        if self._optimum is None:
            return {}
        optimal_q, optimal_value = self._mdp.sign * self._optimum.q, self._start_value(self._optimum)
        errors = abs(q[self._learnable] - optimal_q[self._learnable])
        states, actions = np.nonzero(visits)
        gaps = optimal_q.max(axis=1)[states] - optimal_q[states, actions]
        metrics = {
            "exact/q_distance": errors.max(),
            "exact/q_distance_mean": errors.mean(),
            "exact/optimal_value": optimal_value,
            "exact/cumulative_regret": gaps @ visits[states, actions],
        }
        greedy = q.argmax(axis=1)
        if not np.array_equal(greedy, self._greedy):
            self._greedy, self._greedy_solution = greedy, self._solve(greedy)
        if self._greedy_solution is not None:
            value = self._start_value(self._greedy_solution)
            metrics |= {"exact/policy_value": value, "exact/regret": max(optimal_value - value, 0)}
        return {tag: float(figure) for tag, figure in metrics.items()}

    def _start_value(self, solution: Solution) -> float:
        return self._mdp.sign * float(self._mdp.known_start() @ solution.values)

    def _solve(self, policy: np.ndarray | None) -> Solution | None:
        """Returns the values of `policy`, or the optimal values if `policy` is None.

        Returns None if the values are infinite or do not converge, as for a policy that loops at γ = 1.
        """
        with (
            warnings.catch_warnings(action="error", category=NotConverged),
            contextlib.suppress(UserError, NotConverged),
        ):
            if policy is None:
                return solve(self._mdp, progress=self._log)
            return evaluate(self._mdp, policy.view(Positions), progress=self._log)
        return None


def _reachable(mdp: MDP) -> np.ndarray:
    """Returns a mask [S] of the states that an agent can reach from the start before its episode ends."""
    moves, starts = mdp.continuation.tocoo(), np.flatnonzero(mdp.known_start())
    graph = sparse.csr_array((moves.data, (moves.row // mdp.n_actions, moves.col)), (mdp.n_states,) * 2)
    return np.isfinite(csgraph.dijkstra(graph, indices=starts, unweighted=True, min_only=True))
