"""Provides `solve`, which finds a model's optimal policy, and `evaluate`, which finds a given policy's values."""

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
from tabular.planning.methods import METHODS
from tabular.planning.progress import reporter, to_stderr
from tabular.planning.solution import Solution, Trace
from tabular.planning.stopping import MAX_ITERATIONS, Result, StoppingRule

MOST_HORIZON = 100_000
MOST_POLICY_ENTRIES = 100_000_000  # horizon × states
MOST_TRACED_ENTRIES = 20_000_000  # iterations × states × actions
_SHORT_NAMES = {
    "vi": "value-iteration",
    "iteration": "value-iteration",
    "pi": "policy-iteration",
    "linear": "policy-iteration",
    "mpi": "modified-policy-iteration",
}
_EVALUATION_NAMES = {
    "policy-iteration": "linear",
    "value-iteration": "iteration",
    "modified-policy-iteration": "iteration",
}


class NotConverged(RuntimeWarning):
    """Warns that planning stopped before it could prove the values to be within `tol` of the truth."""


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
    """Finds the optimal values and policy of a model.

    Args:
        mdp: The model.
        method: "auto", "value-iteration", "policy-iteration", "modified-policy-iteration" or "gauss-seidel".
        tol: The largest error to allow in any value. Default: 1e-6, or more if float64 cannot resolve that.
        horizon: The number of steps to plan for. Default: no limit.
        max_iterations: The number of iterations after which to give up.
        trace: If true, the solution's `trace` keeps every iteration of value iteration or policy iteration.
        progress: A function that is given a line of text every few seconds of a long solve, or None for silence.

    Returns:
        A `Solution`. If `tol` was not reached, its `converged` is False, and a `NotConverged` warning says why.
    """
    return _plan(mdp, None, method, StoppingRule(tol, max_iterations, reporter(progress)), horizon, trace)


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
    """Finds the exact values of a given policy on a model.

    Args:
        mdp: The model.
        policy: One action for all states, an action for each state [S], probabilities [S, A], or a mapping from states
            to actions.
        method: As for `solve`. It may also be "linear", for one linear solve, or "iteration".
        tol, horizon, max_iterations, trace, progress: As for `solve`.

    Returns:
        A `Solution` with the policy's values.
    """
    rule = StoppingRule(tol, max_iterations, reporter(progress))
    return _plan(mdp, action_probabilities(mdp, policy), method, rule, horizon, trace)


def _plan(
    mdp: MDP, given: np.ndarray | None, method: str, rule: StoppingRule, horizon: int | None, trace: bool
) -> Solution:
    """Finds the values of the policy `given` [S, A], or the optimal values if `given` is None."""
    method = _checked(mdp, method, rule, horizon, trace)
    report, traced = rule.callback, list[Result]()

    def keep(result: Result) -> None:
        report(result)
        traced.append(result)
        if (len(traced) + 1) * mdp.action_mask.size > MOST_TRACED_ENTRIES:
            raise UserError(f"A trace of this model holds at most {len(traced):,} iterations. Allow no more.")

    rule = rule._replace(callback=keep) if trace else rule
    bellman, policies = _bellman(mdp, given), None
    if horizon is not None:
        result, policies = _backward_induction(bellman, rule, horizon)
    elif mdp.gamma == 1:
        plan = undiscounted.value_iteration if method == "value-iteration" else undiscounted.policy_iteration
        result = plan(bellman, _may_end(mdp, given), rule, mdp.states)
    else:
        result = METHODS[method](bellman, rule, np.zeros(mdp.n_states))

    converged = result.error_bound <= rule.tolerance(result)
    if not converged and not (trace and result.iterations >= rule.max_iterations):  # a trace is cut on purpose
        warnings.warn(_why_not_converged(result, rule), NotConverged, stacklevel=3)
    solution = _solution(mdp, given, result, converged, policies)
    if not trace:
        return solution
    earlier = (_solution(mdp, given, step, converged=False) for step in traced)
    return dataclasses.replace(solution, trace=Trace([*earlier, dataclasses.replace(solution, traced=True)]))


def _solution(
    mdp: MDP, given: np.ndarray | None, result: Result, converged: bool, policies: np.ndarray | None = None
) -> Solution:
    """Converts a method's result to a `Solution`, with costs shown as costs and the action −1 in terminal states."""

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
    """Returns a flag for each row of the matrix P that `_bellman` builds, true if that row may end the episode."""
    ends: np.ndarray = np.zeros(mdp.action_mask.shape, bool)
    ends.flat[mdp.transitions.pair[mdp.transitions.terminated]] = True
    ends = ends if given is None else np.asarray((ends & (given > 0)).any(axis=1, keepdims=True))
    return (ends | mdp.terminal[:, None]).ravel()


def _backward_induction(bellman: Bellman, rule: StoppingRule, horizon: int) -> tuple[Result, np.ndarray]:
    """Plans for `horizon` steps, from the last to the first. Returns the result and each step's policy [H, S]."""
    values, rounding = np.zeros(bellman.states), 0.0
    policies = np.empty((horizon, bellman.states), np.int32)
    for step in reversed(range(horizon)):
        values_next, (values, policies[step]) = values, bellman.backup(values)
        size = abs(values).max() + abs(values_next).max()
        rounding = float(bellman.gamma * rounding + bellman.relative_rounding * size)
        result = Result(values, rounding, rounding, policies[step], horizon - step, "backward-induction", values_next)
        if step:
            rule.callback(result)
    return result, policies


def _why_not_converged(result: Result, rule: StoppingRule) -> str:
    if result.iterations >= rule.max_iterations:
        other = "" if result.method == "policy-iteration" else ", or try policy iteration"
        cure = f"Allow more iterations{other}."
    elif math.isinf(result.error_bound):
        cure = "Some loop's rewards cancel out, or episodes can last almost for ever. Use a gamma below 1."
    else:
        cure = "float64 can prove no more for this model: raise tol."
    return (
        f"Not converged after {result.iterations:,} iterations: the values may be off by "
        f"{result.error_bound:.3g}, and tol is {rule.tolerance(result):.3g}. {cure}"
    )


def _checked(mdp: MDP, method: str, rule: StoppingRule, horizon: int | None, trace: bool) -> str:
    """Checks the options of `solve` or `evaluate`, and returns the full name of the method to use."""
    name = str(method).lower().replace("_", "-").replace(" ", "-")
    name = _SHORT_NAMES.get(name, name)
    if name not in METHODS:
        hint = did_you_mean(name, METHODS) or f" Choose from {', '.join(METHODS)}."
        raise UserError(f"Unknown method {method!r}.{hint}")
    if rule.tol is not None and not 0 < rule.tol < math.inf:
        raise UserError(f"tol must be a number above 0, not {rule.tol}.")
    if not rule.max_iterations >= 1:
        raise UserError(f"max_iterations must be at least 1, not {rule.max_iterations}.")
    longest = min(MOST_HORIZON, MOST_POLICY_ENTRIES // mdp.n_states)
    if horizon is not None and not (isinstance(horizon, numbers.Integral) and 1 <= horizon <= longest):
        raise UserError(f"horizon must be a whole number from 1 to {longest:,} for this model, not {horizon}.")
    if trace and name not in ("auto", "value-iteration", "policy-iteration"):
        raise UserError(f"A trace shows value iteration or policy iteration, not {name}. Use the method vi or pi.")
    return "value-iteration" if trace and name == "auto" else name
