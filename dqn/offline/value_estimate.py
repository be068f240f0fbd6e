"""Estimates a Q-network's score from the log alone, and says how far that can be trusted."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from dqn.offline.fitted_evaluation import Choices, FittedEvaluation, Transitions
from dqn.policy import NetworkPolicy
from qcade_core.data.dataset import Dataset
from qcade_core.learner import Findings

MOST_TRANSITIONS = 25_000
MOST_STARTS = 2_000
MOST_SWEEPS = 2_000
MOST_FEATURES = 128
PARTS = 4  # of the log, whose separate estimates give the sampling error
NEGLIGIBLE_DISCOUNT = 0.005
TRUSTED_UNFAMILIAR, TRUSTED_ERROR = 0.05, 0.1


def estimate_value(
    policy: NetworkPolicy, data: Dataset, gamma: float, limit: int | None, seed: int, check: Callable[[], None]
) -> Findings:
    """The score is undiscounted, like the log's. It spans the log's time limit, or `limit`, or its longest episode."""
    random = np.random.default_rng(seed)
    rows = np.sort(random.permutation(np.flatnonzero(data.is_transition))[:MOST_TRANSITIONS])
    first_rows = random.permutation(data.first_rows)[:MOST_STARTS]
    needed = np.unique(np.concatenate([rows, rows + 1, first_rows]))
    choices = _choices(policy, data, needed, check)

    def at(wanted: np.ndarray) -> Choices:
        return choices.select(np.searchsorted(needed, wanted))

    here, starts = at(rows), at(first_rows)
    log = Transitions(
        here._replace(actions=data.actions[rows]), data.rewards[rows], ~data.terminated[rows], at(rows + 1)
    )
    whole = FittedEvaluation(log)
    longest, was_cut = int(data.lengths.max()), data.terminated.sum() < len(data.first_rows) - 1
    horizon = min(limit or longest, longest if was_cut else MOST_SWEEPS, MOST_SWEEPS)
    sweeps = horizon if gamma == 1 else math.ceil(math.log(NEGLIGIBLE_DISCOUNT, max(gamma, 1e-9)))
    score = whole.value(starts, 1, horizon, check)
    parts = (data.shuffled_positions(random)[rows] * PARTS).astype(int)
    scores = [FittedEvaluation(log.select(parts == part)).value(starts, 1, horizon, check) for part in np.unique(parts)]
    error = None
    if len(scores) > 1:
        # Where a policy exploits the gaps in a log, the estimate hangs on how finely the features tell states apart.
        coarse = FittedEvaluation(log._replace(taken=_coarse(log.taken), next=_coarse(log.next)))
        sampling_variance = np.mean(np.square(np.array(scores) - score)) / (len(scores) - 1)
        error = math.sqrt(sampling_variance + (coarse.value(_coarse(starts), 1, horizon, check) - score) ** 2)
    figures = {
        "estimated_score": score,
        "estimated_score_error": error,
        "horizon": horizon,
        "log_score_over_horizon": float(data.scores(horizon).mean()),
        "estimated_value": whole.value(starts, gamma, min(sweeps, MOST_SWEEPS), check),
        "agreement": float(np.mean(here.actions == log.taken.actions)),
        "unfamiliar": whole.unfamiliar_share(),
    }
    doubts = _doubts(figures, float(np.abs(data.scores(horizon)).mean()))
    return Findings(figures | {"trusted": not doubts}, _describe(figures, gamma, doubts))


@torch.no_grad()
def _choices(policy: NetworkPolicy, data: Dataset, rows: np.ndarray, check: Callable[[], None]) -> Choices:
    """The policy's actions, and as features the principal components of its last hidden layer, and a constant."""
    network, hidden, actions = policy.network, [], []
    for part in np.array_split(rows, math.ceil(len(rows) / 512)):
        check()
        prediction = network(torch.from_numpy(data.observations(part)).to(network.head.hidden.weight.device))
        hidden.append(network.head.norm(network.head.hidden(prediction.features)).relu().cpu().numpy())
        actions.append(np.where(data.legal_actions(part), prediction.q.cpu().numpy(), -np.inf).argmax(1))
    features = np.concatenate(hidden)
    features -= features.mean(0)
    variances, axes = np.linalg.eigh(features.T @ features / len(features))
    features = features @ axes[:, -MOST_FEATURES:] / math.sqrt(max(variances.sum(), 1e-12))
    constant = np.full((len(rows), 1), 10, np.float32)  # large, so that the ridge leaves it alone
    return Choices(np.hstack([features, constant]), np.concatenate(actions))


def _coarse(choices: Choices) -> Choices:
    """With only the largest quarter of the components, and the constant."""
    return choices._replace(features=choices.features[:, -(choices.features.shape[1] // 4 + 1) :])


def _doubts(figures: dict[str, Any], typical_score: float) -> list[str]:
    doubts = []
    if figures["unfamiliar"] > TRUSTED_UNFAMILIAR:
        doubts.append(f"the log has nothing like {figures['unfamiliar']:.0%} of the policy's choices")
    error = figures["estimated_score_error"]
    if error is None or error > TRUSTED_ERROR * max(abs(figures["estimated_score"]), typical_score):
        doubts.append("it changes much with the part of the log and the features that it is fitted on")
    return doubts


def _describe(figures: dict[str, Any], gamma: float, doubts: list[str]) -> str:
    score, error = figures["estimated_score"], figures["estimated_score_error"]
    logged = figures["log_score_over_horizon"]
    if doubts:
        verdict = f"Do not trust it: {', and '.join(doubts)}. Log more, with more varied actions, or raise --cql-alpha."
    elif abs(score - logged) <= 2 * error:
        verdict = "The difference is within twice the error, so no gain is shown."
    else:
        verdict = f"That is {'higher' if score > logged else 'lower'} by more than twice the error."
    plus_or_minus = "" if error is None else f" ± {float(f'{error:.2g}'):,.6g}"
    return (
        f"Estimated score over {figures['horizon']:,} steps: {score:,.6g}{plus_or_minus}, "
        f"against the log's {logged:,.6g}. {verdict}\n"
        f"The policy takes the log's action in {figures['agreement']:.0%} of its steps. Its estimated value with "
        f"γ = {gamma:g} is {figures['estimated_value']:,.6g}.\n"
        "The estimate leans high, as the policy was learned from the same log, and it fails if the log's decisions "
        "rested on anything that the observations lack. Try the policy on a small scale first."
    )
