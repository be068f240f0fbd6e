"""Exact answers for a known model: the optimum, and the value of a given policy."""

import dataclasses
import math
import numbers
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from qcade_core.errors import UserError, did_you_mean
from tabular.models.labels import Positions
from tabular.models.mdp import MDP
from tabular.planning import undiscounted
from tabular.planning.bellman import Bellman
from tabular.planning.given_policy import action_probabilities
from tabular.planning.goal import MAX_ITERATIONS, Goal, Result
from tabular.planning.methods import METHODS
from tabular.planning.progress import reporter, to_stderr
from tabular.planning.solution import Solution, Trace

MOST_HORIZON = 100_000
MOST_POLICY_ENTRIES = 100_000_000  # horizon × states
MOST_TRACED_ENTRIES = 20_000_000  # iterations × states × actions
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


def solve(
    mdp: MDP,
    *,
    method: str = "auto",
    tol: float | None = None,
    horizon: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
    trace: bool = False,
    progress: Callable[[str], None] | None = to_stderr,
) -> Solution:
    """The optimal values and policy, over `horizon` steps or for ever.

    The values are within `tol` of the truth, or `converged` is False and a NotConverged warning says why.
    By default `tol` is 1e-6, or more where the values are too large for float64 to resolve that.
    With `trace`, the solution keeps every iteration of value iteration (then the default) or policy iteration.
    `progress` is given a line every few seconds of a long solve.
    """
    return _plan(mdp, None, method, Goal(tol, max_iterations, reporter(progress)), horizon, trace)


def evaluate(
    mdp: MDP,
    policy: Any,
    *,
    method: str = "auto",
    tol: float | None = None,
    horizon: int | None = None,
    max_iterations: int = MAX_ITERATIONS,
    trace: bool = False,
    progress: Callable[[str], None] | None = to_stderr,
) -> Solution:
    """The values of `policy`: one action for all states, one each [S], probabilities [S, A], or a mapping.

    `method` may also be "linear" or "iteration". The rest is as for `solve`.
    """
    goal = Goal(tol, max_iterations, reporter(progress))
    return _plan(mdp, action_probabilities(mdp, policy), method, goal, horizon, trace)


def _plan(mdp: MDP, given: np.ndarray | None, method: str, goal: Goal, horizon: int | None, trace: bool) -> Solution:
    """`given` is a policy's probabilities [S, A], or None for the optimum."""
    method = _checked(mdp, method, goal, horizon, trace)
    report, traced = goal.callback, list[Result]()

    def keep(result: Result) -> None:
        report(result)
        traced.append(result)
        if (len(traced) + 1) * mdp.action_mask.size > MOST_TRACED_ENTRIES:
            raise UserError(f"A trace of this model holds at most {len(traced):,} iterations. Allow no more.")

    goal = goal._replace(callback=keep) if trace else goal
    bellman, policies = _bellman(mdp, given), None
    if horizon is not None:
        result, policies = _backward_induction(bellman, goal, horizon)
    elif mdp.gamma == 1:
        plan = undiscounted.value_iteration if method == "value-iteration" else undiscounted.policy_iteration
        result = plan(bellman, _may_end(mdp, given), goal, mdp.states)
    else:
        result = METHODS[method](bellman, goal, np.zeros(mdp.n_states))

    converged = result.error_bound <= goal.tolerance(result)
    if not converged and not (trace and result.iterations >= goal.max_iterations):  # a trace is cut on purpose
        warnings.warn(_why_not_converged(result, goal), NotConverged, stacklevel=3)
    solution = _solution(mdp, given, result, converged, policies)
    if not trace:
        return solution
    earlier = (_solution(mdp, given, step, converged=False) for step in traced)
    return dataclasses.replace(solution, trace=Trace([*earlier, dataclasses.replace(solution, traced=True)]))


def _solution(
    mdp: MDP, given: np.ndarray | None, result: Result, converged: bool, policies: np.ndarray | None = None
) -> Solution:
    """A method's result in the user's terms: costs as costs, and no action in a terminal state."""

    def reported_values(values: np.ndarray) -> np.ndarray:
        return np.where(mdp.terminal, 0, 0.0 - values if mdp.costs else values)

    def reported_policy(policy: np.ndarray) -> np.ndarray:
        policy = policy if given is None else np.broadcast_to(given.argmax(axis=1), policy.shape)
        policy = np.where(mdp.terminal, -1, policy)
        return policy.view(Positions) if mdp.action_labels.numbers_are_names else policy

    return Solution(
        mdp=mdp,
        values=reported_values(result.values),
        policy=reported_policy(result.policy),
        error_bound=result.error_bound,
        converged=converged,
        method=result.method if given is None else _EVALUATION_NAMES.get(result.method, result.method),
        iterations=result.iterations,
        values_next=reported_values(result.values if result.values_next is None else result.values_next),
        policies=None if policies is None else reported_policy(policies),
        probabilities=given,
    )


def _bellman(mdp: MDP, given: np.ndarray | None) -> Bellman:
    if given is None:
        return Bellman(mdp.continuation, mdp.rewards, mdp.action_mask, mdp.gamma, never_ends=mdp.never_ends)
    # A policy leaves a model with one action, whose optimum is the policy's value.
    pairs = np.flatnonzero(given)
    average = sparse.csr_array((given.ravel()[pairs], (pairs // mdp.n_actions, pairs)), (mdp.n_states, given.size))
    rewards = (average @ mdp.rewards.ravel())[:, None]
    return Bellman(average @ mdp.continuation, rewards, np.ones_like(rewards, bool), mdp.gamma)


def _may_end(mdp: MDP, given: np.ndarray | None) -> np.ndarray:
    """For each row of `_bellman`'s P, whether it may end the episode."""
    ends: np.ndarray = np.zeros(mdp.action_mask.shape, bool)
    ends.flat[mdp.transitions.pair[mdp.transitions.terminated]] = True
    ends = ends if given is None else np.asarray((ends & (given > 0)).any(axis=1, keepdims=True))
    return (ends | mdp.terminal[:, None]).ravel()


def _backward_induction(bellman: Bellman, goal: Goal, horizon: int) -> tuple[Result, np.ndarray]:
    """Also returns each step's policy [H, S]."""
    values, rounding = np.zeros(bellman.states), 0.0
    policies = np.empty((horizon, bellman.states), np.int32)
    for step in reversed(range(horizon)):
        values_next, (values, policies[step]) = values, bellman.backup(values)
        size = abs(values).max() + abs(values_next).max()
        rounding = float(bellman.gamma * rounding + bellman.relative_rounding * size)
        result = Result(values, rounding, rounding, policies[step], horizon - step, "backward-induction", values_next)
        if step:
            goal.callback(result)
    return result, policies


def _why_not_converged(result: Result, goal: Goal) -> str:
    if result.iterations >= goal.max_iterations:
        other = "" if result.method == "policy-iteration" else ", or try policy iteration"
        cure = f"Allow more iterations{other}."
    elif math.isinf(result.error_bound):
        cure = "Some loop's rewards cancel out, or episodes can last almost for ever. Use a gamma below 1."
    else:
        cure = "float64 can prove no more for this model: raise tol."
    return (
        f"Not converged after {result.iterations:,} iterations: the values may be off by "
        f"{result.error_bound:.3g}, and tol is {goal.tolerance(result):.3g}. {cure}"
    )


def _checked(mdp: MDP, method: str, goal: Goal, horizon: int | None, trace: bool) -> str:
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
    if trace and name not in ("auto", "value-iteration", "policy-iteration"):
        raise UserError(f"A trace shows value iteration or policy iteration, not {name}. Use the method vi or pi.")
    return "value-iteration" if trace and name == "auto" else name
