"""Exact answers for a known model: the optimum, and the value of a given policy."""

import dataclasses
import functools
import math
import numbers
import warnings
from typing import Any

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError, did_you_mean
from tabular.models.mdp import MDP
from tabular.planning.bellman import Bellman, Estimate
from tabular.planning.given_policy import action_probabilities
from tabular.planning.methods import METHODS, Goal, Result
from tabular.planning.undiscounted import solve_undiscounted

MAX_ITERATIONS = 100_000
MOST_HORIZON = 100_000
MOST_POLICY_ENTRIES = 100_000_000  # horizon × states
_SHORT_NAMES = {
    "vi": "value-iteration",
    "value": "value-iteration",
    "iteration": "value-iteration",
    "pi": "policy-iteration",
    "policy": "policy-iteration",
    "linear": "policy-iteration",
    "mpi": "modified-policy-iteration",
    "modified": "modified-policy-iteration",
}
_EVALUATION_NAMES = {
    "policy-iteration": "linear",
    "value-iteration": "iteration",
    "modified-policy-iteration": "iteration",
}


class NotConverged(RuntimeWarning):
    """The values are not known to be within `tol`."""


@dataclasses.dataclass(frozen=True)
class Solution:
    """For a model of costs, values are expected costs, and the best is the least."""

    mdp: MDP
    values: np.ndarray  # [S]
    policy: np.ndarray  # [S]; −1 in a terminal state. Of a stochastic policy, the likeliest action
    error_bound: float  # no entry of `values` is further than this from the truth
    converged: bool
    method: str
    iterations: int
    values_next: np.ndarray  # [S], a step later: they differ from `values` only with a horizon
    policies: np.ndarray | None = None  # [H, S] with a horizon; row t is for step t, with H − t steps to go
    probabilities: np.ndarray | None = None  # [S, A], of a policy that was given

    @functools.cached_property
    def q(self) -> np.ndarray:
        """[S, A]; infinitely bad for an action that is not on offer."""
        mdp, sign = self.mdp, -1 if self.mdp.costs else 1
        future = (mdp.continuation @ self.values_next).reshape(mdp.offered.shape)
        return np.where(mdp.offered, sign * mdp.rewards + mdp.gamma * future, sign * -np.inf)

    @property
    def start_value(self) -> float:
        return float(self.mdp.start @ self.values)

    @property
    def chosen(self) -> np.ndarray:
        """[S, A]: the actions that a given policy uses, or all that tie for best within the error bound."""
        if self.probabilities is not None:
            return self.probabilities > 0
        q = -self.q if self.mdp.costs else self.q
        margin = 2 * self.error_bound if self.converged else 0
        return self.mdp.offered & (q >= q.max(axis=1, keepdims=True) - margin)


def solve(
    mdp: MDP,
    *,
    method: str = "auto",
    tol: float | None = None,
    horizon: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Solution:
    """The optimal values and policy, over `horizon` steps or for ever.

    The values are within `tol` of the truth, or `converged` is False and a NotConverged warning says why.
    By default `tol` is 1e-6, or more where the values are too large for float64 to resolve that.
    """
    return _plan(mdp, None, method, Goal(tol, max_iterations), horizon)


def evaluate(
    mdp: MDP,
    policy: Any,
    *,
    method: str = "auto",
    tol: float | None = None,
    horizon: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> Solution:
    """The values of `policy`: one action for all states, one each [S], probabilities [S, A], or a mapping.

    `method` may also be "linear" or "iteration". The rest is as for `solve`.
    """
    return _plan(mdp, action_probabilities(mdp, policy), method, Goal(tol, max_iterations), horizon)


def _plan(mdp: MDP, given: np.ndarray | None, method: str, goal: Goal, horizon: int | None) -> Solution:
    method = _checked(mdp, method, goal, horizon)
    bellman = Bellman(mdp.continuation, mdp.rewards, mdp.offered, mdp.gamma, never_ends=mdp.never_ends)
    if given is not None:  # a policy leaves a model with one action, whose optimum is the policy's value
        mixing = _mixing(given)
        rewards = (mixing @ mdp.rewards.ravel())[:, None]
        bellman = Bellman(mixing @ mdp.continuation, rewards, np.ones_like(rewards, bool), mdp.gamma)

    policies = values_next = None
    if horizon is not None:
        result, values_next, policies = _backward_induction(bellman, horizon)
    elif mdp.gamma == 1:
        ends = np.repeat(mdp.terminal, mdp.n_actions)
        ends[mdp.transitions.pair[mdp.transitions.done]] = True
        ends = ends if given is None else (mixing @ ends > 0) | mdp.terminal
        result = solve_undiscounted(bellman, ends, goal, mdp.states)
    else:
        result = METHODS[method](bellman, goal, np.zeros(mdp.n_states))

    def as_reported(values: np.ndarray) -> np.ndarray:
        return np.where(mdp.terminal, 0, 0.0 - values if mdp.costs else values)

    if given is not None:
        name = _EVALUATION_NAMES.get(result.method, result.method)
        result = result._replace(policy=given.argmax(axis=1), method=name)
        policies = None if policies is None else np.broadcast_to(result.policy, policies.shape)
    return Solution(
        mdp=mdp,
        values=as_reported(result.values),
        policy=np.where(mdp.terminal, -1, result.policy),
        error_bound=result.error_bound,
        converged=_converged(result, goal),
        method=result.method,
        iterations=result.iterations,
        values_next=as_reported(result.values if values_next is None else values_next),
        policies=None if policies is None else np.where(mdp.terminal, -1, policies),
        probabilities=given,
    )


def _mixing(probabilities: np.ndarray) -> sparse.csr_array:
    """[S, S * A]: averages over each state's pairs."""
    pairs = np.flatnonzero(probabilities)
    states, actions = probabilities.shape
    return sparse.csr_array((probabilities.ravel()[pairs], (pairs // actions, pairs)), (states, states * actions))


def _backward_induction(bellman: Bellman, horizon: int) -> tuple[Result, np.ndarray, np.ndarray]:
    """Also returns the values with one step fewer to go, and each step's policy."""
    values, rounding = np.zeros(bellman.states), 0.0
    policies = np.empty((horizon, bellman.states), np.int32)
    for step in reversed(range(horizon)):
        following, (values, policies[step]) = values, bellman.backup(values)
        size = abs(values).max() + abs(following).max()
        rounding = float(bellman.gamma * rounding + bellman.relative_rounding * size)
    return Result(values, rounding, rounding, policies[0], horizon, "backward-induction"), following, policies


def _converged(result: Result, goal: Goal) -> bool:
    tol = goal.tolerance(Estimate(*result[:3]))
    if result.error_bound <= tol:
        return True
    if result.iterations >= goal.max_iterations:
        cure = "Raise --max-iterations, or try --method policy-iteration."
    elif math.isinf(result.error_bound):
        cure = "Some loop's rewards cancel out, or episodes can last almost for ever. Use --gamma below 1."
    else:
        cure = "float64 can prove no more for this model: raise --tol."
    message = (
        f"Not converged after {result.iterations:,} iterations: the values may be off by "
        f"{result.error_bound:.3g}, and tol is {tol:.3g}. {cure}"
    )
    warnings.warn(message, NotConverged, stacklevel=4)
    return False


def _checked(mdp: MDP, method: str, goal: Goal, horizon: int | None) -> str:
    """Returns the method's full name."""
    name = str(method).lower().replace("_", "-").replace(" ", "-")
    name = _SHORT_NAMES.get(name, name)
    if name not in METHODS:
        hint = did_you_mean(name, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise UserError(f"Unknown method {method!r}.{hint}")
    if goal.tol is not None and not 0 < goal.tol < math.inf:
        raise UserError(f"tol must be a number above 0, not {goal.tol}.")
    if not goal.max_iterations >= 1:
        raise UserError(f"max_iterations must be at least 1, not {goal.max_iterations}.")
    longest = min(MOST_HORIZON, MOST_POLICY_ENTRIES // mdp.n_states)
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= longest):
        raise UserError(f"horizon must be a whole number from 1 to {longest:,} for this model, not {horizon}.")
    return name
