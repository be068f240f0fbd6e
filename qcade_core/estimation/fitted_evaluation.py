"""Runs fitted Q evaluation (Le et al. 2019) with linear features, and finds its sampling error (Hao et al. 2021).

A state's value with h steps to go is regressed on its features. The target is the reward plus the next state's value
with h − 1 steps to go. Only steps in which the log took the policy's action are used. The same regression, run forward
in time, weights each step by how often the policy would visit it. A step's share of the error is its weight times its
residual.

Shapes: the log has R rows, of which N steps are used, with F features each.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

RIDGE = 0.25  # the ridge penalty, as a number of steps
MOST_SPANS = 32  # the error is computed with values held constant over each of this many spans of the horizon
LARGEST_WEIGHT = 1e100  # keeps a diverging fit finite

Features = Any  # [R, F]: an array, or a sparse one with a single 1 in each row


class Steps(NamedTuple):
    """Holds the N steps of a log that a fit uses."""

    rows: np.ndarray  # [N]. The next state is the next row
    rewards: np.ndarray  # [N]
    continues: np.ndarray  # [N], false after a true ending


class Fit(NamedTuple):
    """Holds the result of fitted Q evaluation: the score, its sampling error, and measures of how far to trust it."""

    rewards: np.ndarray  # the expected reward of each step, from the first on
    score: float  # their sum over the horizon
    influence: np.ndarray  # [R]: each row's share of the score's sampling error
    unfamiliar: float  # the share of the policy's choices that the log has hardly tried in similar states
    unfamiliar_chance: float  # the chance that an episode meets such a choice
    unknown: tuple[float, float]  # how much lower and higher the score may be for those choices
    extrapolation: float  # the share of the steps' weight that is negative, as it is where the fit extrapolates
    effective_steps: float  # the effective sample size of the weighted steps


def fit_values(features: Features, steps: Steps, starts: np.ndarray, horizon: int, longest: int = 0) -> Fit:
    """Estimates a policy's score over `horizon` steps from the rows `starts`, by fitted Q evaluation.

    The result's `rewards` cover `horizon` steps, or `longest` steps if that is more.
    """
    here = features[steps.rows]
    there = sparse.diags_array(steps.continues.astype(float)) @ features[steps.rows + 1]
    inverse, is_unfamiliar, leverage = _regression(features, here)
    moves, paid = here.T @ there, here.T @ steps.rewards  # [F, F] and [F]

    edges = np.unique(np.linspace(0, horizon, MOST_SPANS + 1).astype(int))
    span_of = np.searchsorted(edges, np.arange(horizon), "right") - 1
    visits, values, next_values = np.zeros((3, len(edges) - 1, features.shape[1]))  # summed over each span
    rewards, state = [], features[starts].mean(0)
    for step in range(max(horizon, longest)):
        weights = (inverse.T @ state).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        rewards.append(weights @ paid)
        state = moves.T @ weights
        if step < horizon:
            visits[span_of[step]] += weights
    value = np.zeros(features.shape[1])
    for step in reversed(range(horizon)):
        next_values[span_of[step]] += value
        value = (inverse @ (paid + moves @ value)).clip(-LARGEST_WEIGHT, LARGEST_WEIGHT)
        values[span_of[step]] += value

    lengths = np.diff(edges)[:, None]
    weights = here @ visits.T  # [N, spans]
    later = there @ (next_values / lengths).T
    residuals = steps.rewards[:, None] + later - here @ (values / lengths).T
    first_values = features[starts] @ value
    influence = np.zeros(features.shape[0])
    influence[steps.rows] = (weights * residuals).sum(1) / np.sqrt(1 - leverage[steps.rows].clip(0, 0.75))
    influence[starts] += (first_values - first_values.mean()) / len(starts)

    # An unfamiliar choice is taken to be worth between the least and the most of the familiar ones.
    is_lost = steps.continues & is_unfamiliar[steps.rows + 1]
    reaching = np.maximum(weights[is_lost], 0) * (edges[:-1] < horizon - 1)
    starts_lost = is_unfamiliar[starts]
    met = reaching.sum() + starts_lost.mean()
    least, most = _range_of(later[steps.continues & ~is_lost])
    first_least, first_most = _range_of(first_values[~starts_lost])
    lower, higher = (
        (reaching * (bound - later[is_lost])).sum() + np.mean(starts_lost * (first_bound - first_values))
        for bound, first_bound in ((least, first_least), (most, first_most))
    )
    total = weights.sum(1)
    return Fit(
        np.array(rewards),
        float(first_values.mean()),
        influence,
        float(met / max(met, np.maximum(total, 0).sum(), 1)),
        float(min(met, 1)),
        (min(float(lower), 0), max(float(higher), 0)),
        float(-total.clip(max=0).sum() / max(abs(total).sum(), 1e-300)),
        float(total.sum() ** 2 / max(total @ total, 1e-300)),
    )


def _regression(features: Features, here: Features) -> tuple[Features, np.ndarray, np.ndarray]:
    """Returns the inverse Gram matrix of the features `here`, a mask [R] of unfamiliar rows, and leverages [R].

    A row is unfamiliar if the fitted steps say less about it than one step in that very state would, which is a
    leverage above 1.
    """
    if sparse.issparse(features):
        counts = here.sum(0)
        shares = np.where(counts > 0, 1 / np.maximum(counts, 1), 0)
        untried = (counts == 0) / max(counts.sum(), 1)  # such a state is taken to be like the average step
        inverse = LinearOperator(
            (len(counts), len(counts)),
            matvec=lambda sums: shares * sums + untried * sums.sum(),
            rmatvec=lambda state: shares * state + untried @ state,
            dtype=float,
        )
        return inverse, features @ counts == 0, features @ shares
    ridge = np.full(features.shape[1], RIDGE)
    ridge[0] = 1e-9  # the constant is free, so that adding to every reward changes nothing else
    inverse = np.linalg.inv(here.T @ here + np.diag(ridge))
    leverage = np.einsum("rf,rf->r", features @ inverse, features)
    return inverse, leverage > 1, leverage


def _range_of(values: np.ndarray) -> tuple[Any, Any]:
    return (values.min(0), values.max(0)) if len(values) else (0.0, 0.0)
