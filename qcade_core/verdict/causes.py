"""Finds the likely causes of a poor score. docs/did-not-learn.md has a section for each."""

import math

import numpy as np

from qcade_core.spaces import Spaces
from qcade_core.verdict import hidden_state
from qcade_core.verdict.judging import Evidence, Verdict
from qcade_core.verdict.random_play import FEW_EPISODES, RandomPlay

ADVICE = {
    "no update": "No update was made: the run ended within its warm-up. Raise --steps, or lower --warmup-steps.",
    "no reward": (
        "No reward was ever seen: every episode scored 0. Check that step() returns one. If it is hard to find, "
        "start episodes nearer to it, or explore for longer with --epsilon-steps."
    ),
    "time limit": (
        "Every episode hit the time limit, so none reached an ending. If there is a goal, give the agent longer "
        "to find it with --max-episode-steps."
    ),
    "stuck": (
        "The greedy policy is stuck where the exploring one is not: training scores more than evaluation, whose "
        "episodes run out of time. Lower --gamma, so that a wasted step costs more, or act with --eval-epsilon 0.05."
    ),
    "diverged": (
        "The values diverge: Q is far larger than the rewards could add up to. Lower --lr or --gamma, or raise "
        "--target-every."
    ),
    "hidden state": (
        "Like observations lead to unlike outcomes, so the state is probably hidden. Add what is missing, such as "
        "a speed, to the observation, or train with --memory."
    ),
    "few episodes": "The policy leads random play, but in too few episodes to be sure. Raise --eval-episodes.",
}
SHORT_RUN_CAUSES = {"no update", "few episodes"}  # more steps mend these, and none of the others

IMPOSSIBLE = 3  # times the largest value that the rewards seen could add up to
STUCK_ERRORS = 2.5  # standard errors, by which training leads
STUCK_SHARE = 0.25  # of the evaluation's episodes
TESTED_STEPS, TESTED_SHARE = 3_000, 0.1  # of random play, to test for a hidden state; and at most, of the run's steps


def likely_causes(evidence: Evidence, verdict: Verdict, spaces: Spaces, random_play: RandomPlay) -> list[str]:
    """Returns the keys of `ADVICE` that apply to this run, with the surest first."""
    if evidence.is_untrained:
        return ["no update"]
    failed, state = verdict == "not learned", evidence.state
    latest = evidence.curve("eval/mean_reward")[-1:]
    collapsed = bool(latest) and latest[0] < evidence.result.mean - evidence.lead / 2
    found = {
        "no reward": failed and state.lowest_score == state.highest_score == 0,
        "diverged": (failed or collapsed) and _values_diverge(evidence, random_play),
        "stuck": not evidence.is_game and _is_stuck(evidence),
    }
    could_do_better = failed or (verdict == "level" and not evidence.is_at_top)
    if could_do_better and not (evidence.has_memory or evidence.is_game) and hidden_state.can_test(spaces):
        episodes = random_play.for_steps(min(TESTED_STEPS, int(TESTED_SHARE * evidence.steps)))
        errors = hidden_state.unexplained(spaces, episodes)
        # Rewards that nothing predicts may be chance, so they count only where nothing else explains a failure.
        is_mystery = failed and not any(found.values()) and evidence.steps >= TESTED_STEPS
        if errors:
            found["hidden state"] = errors.history_matters or (is_mystery and errors.rewards_are_unpredictable)
    found["time limit"] = failed and _never_ends(evidence)
    noise = math.hypot(evidence.result.error, evidence.random.error)
    least_lead = 0 if len(evidence.result.returns) < FEW_EPISODES else noise
    found["few episodes"] = failed and evidence.lead > least_lead and not any(found.values())
    return [cause for cause, applies in found.items() if applies]


def _never_ends(evidence: Evidence) -> bool:
    """Returns whether evaluation and random play were always cut off, and no episode of training was shorter."""
    result, shortest = evidence.result, evidence.state.shortest_length
    return (
        all(result.truncated + evidence.random.truncated) and shortest is not None and shortest >= min(result.lengths)
    )


def _is_stuck(evidence: Evidence) -> bool:
    """Returns whether greedy episodes run out of time, and score far less than the shorter ones of training."""
    result, state = evidence.result, evidence.state
    if len(state.recent_scores) < 2 or np.mean(result.truncated) < STUCK_SHARE:
        return False
    training, error = np.mean(state.recent_scores), np.std(state.recent_scores) / len(state.recent_scores) ** 0.5
    gap = training - result.mean
    is_far_below = gap > STUCK_ERRORS * np.hypot(error, result.error) and gap > (training - evidence.random.mean) / 4
    return bool(is_far_below and np.mean(state.recent_lengths) < np.mean(result.lengths))


def _values_diverge(evidence: Evidence, random_play: RandomPlay) -> bool:
    result, state, gamma = evidence.result, evidence.state, evidence.config.gamma
    scores, lengths = np.abs(result.returns + state.recent_scores), np.array(result.lengths + state.recent_lengths)
    rewards = np.abs([reward for episode in random_play.episodes for reward in episode.rewards])
    horizon = 1 / (1 - gamma) if gamma < 1 else lengths.max()
    possible = max(scores.max(), horizon * rewards.max(), horizon * (scores / lengths).max())
    return any(abs(value) > IMPOSSIBLE * possible > 0 for value in evidence.curve("train/mean_q")[-1:])
