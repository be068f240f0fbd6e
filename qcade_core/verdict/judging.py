"""Judges a finished run as "not learned", "still rising" or "level"."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.evaluation import Evaluation
from qcade_core.train_state import RECENT_EPISODES, TrainState
from qcade_core.verdict.significance import clearly_exceeds

Verdict = Literal["not learned", "still rising", "level"]
LEAST_RISE = 0.01  # of the lead over random play
AGAINST_BEST = "eval/against_best"  # in a game, the mean result against the best earlier self
LEAST_MATCH_LEAD = 0.05  # of the largest result
CLEAR_RISE, DOUBTFUL_RISE = 1.5, 0.5  # standard errors


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Holds what a finished run has measured."""

    config: RunConfig
    state: TrainState
    logged: list[dict[str, float]]  # the rows of metrics.jsonl
    steps: int
    updates: int
    result: Evaluation  # of the final policy,
    random: Evaluation  # and of random play, from the same first seed
    has_settled: bool = False  # the run ended because more training would not help
    has_memory: bool = False
    is_game: bool = False  # for two players, so that training scores say nothing, and random play is too easy a test

    def curve(self, tag: str, after: float = 0, until: float = 1) -> list[float]:
        """Returns the values of a metric that were logged between these shares of the run."""
        first, last = after * self.steps, until * self.steps
        return [row[tag] for row in self.logged if tag in row and first < row["step"] <= last]

    def last_quarters(self, tag: str) -> tuple[list[float], list[float]]:
        return self.curve(tag, 1 / 2, 3 / 4), self.curve(tag, 3 / 4, 1)

    @property
    def lead(self) -> float:
        return self.result.mean - self.random.mean

    @property
    def is_untrained(self) -> bool:
        return not (self.updates or self.config.init_from)

    @property
    def wins_sooner(self) -> bool:
        """True if random play too wins in the end, as in a small maze, but the policy wins in clearly fewer steps."""
        pairs = zip(self.result.returns, self.random.returns, strict=False)
        never_trails = all(own >= others and own > 0 for own, others in pairs)
        return never_trails and clearly_exceeds([-n for n in self.result.lengths], [-n for n in self.random.lengths])

    @property
    def has_learned(self) -> bool:
        scores_more = clearly_exceeds(self.result.returns, self.random.returns)
        return not self.is_untrained and (scores_more or self.wins_sooner)

    @property
    def beats_earlier_selves(self) -> bool:
        """True if a match in the run's second half was clearly won, or if there was none."""
        least = LEAST_MATCH_LEAD * max(map(abs, self.result.returns + self.random.returns))
        return max(self.curve(AGAINST_BEST, 1 / 2), default=math.inf) > least

    @property
    def is_at_top(self) -> bool:
        """True if every episode has the same score, and no episode of training had more."""
        highest = self.state.highest_score
        return len(set(self.result.returns)) == 1 and highest is not None and self.result.returns[0] >= highest


def judge(evidence: Evidence) -> Verdict:
    if not evidence.has_learned:
        return "not learned"
    is_rising = evidence.beats_earlier_selves if evidence.is_game else not evidence.is_at_top and _is_rising(evidence)
    return "still rising" if is_rising and not evidence.has_settled else "level"


def _is_rising(evidence: Evidence) -> bool:
    """Compares the run's last quarter with the one before. A run too short for that counts as rising.

    Evaluations come first, since training scores also rise when exploration falls. They are few, though, so training
    scores settle a rise that is doubtful.
    """
    periodic_episodes = min(evidence.config.periodic_episodes, len(evidence.result.returns))
    evaluated = _rise(evidence, "eval/mean_reward", lambda points: points * periodic_episodes)
    trained = _rise(evidence, "rollout/ep_rew_mean", lambda _: min(RECENT_EPISODES, evidence.state.episodes))
    if evaluated is None:
        return trained is None or trained > CLEAR_RISE
    return evaluated > CLEAR_RISE or (evaluated > DOUBTFUL_RISE and trained is not None and trained > CLEAR_RISE)


def _rise(evidence: Evidence, tag: str, episodes_in: Callable[[int], int]) -> float | None:
    """Returns the last quarter's rise in standard errors, 0 if it is too small to matter, or None without points."""
    before, last = evidence.last_quarters(tag)
    if not (before and last):
        return None
    rise = float(np.mean(last) - np.mean(before))
    if rise <= LEAST_RISE * evidence.lead:
        return 0
    error = evidence.result.std * math.sqrt(1 / episodes_in(len(before)) + 1 / episodes_in(len(last)))
    return rise / error if error else math.inf
