"""Defines `Estimate`, the result of estimating a policy's score from a log."""

import dataclasses
import math
from typing import Any, Literal, Self

Verdict = Literal["better", "worse", "no difference shown", "cannot tell"]
_SUMMARY_KEYS = {
    "score": "estimated_score",
    "low": "estimated_score_low",
    "high": "estimated_score_high",
    "error": "estimated_score_error",
    "value": "estimated_value",
    "log_score": "log_score_over_horizon",
}
_VERDICTS = {
    "better": "The policy does better than the log.",
    "worse": "The policy does worse than the log.",
    "no difference shown": "The difference could be chance.",
}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """Holds a policy's estimated score with its 95% interval, and how it compares with the log's own score."""

    score: float  # the mean sum of rewards over `horizon` steps, from the log's first states
    low: float  # of the 95% interval
    high: float
    error: float  # the score's standard error
    value: float  # the discounted return from the same states
    horizon: int
    log_score: float  # what the log itself earned over as many steps
    verdict: Verdict  # on the policy, beside the log
    agreement: float  # the share of the log's steps in which the policy does the same
    unfamiliar: float  # the share of its choices that the log has hardly tried in similar states
    doubts: tuple[str, ...] = ()  # why the log cannot tell, each with what to do about it

    @property
    def trusted(self) -> bool:
        return not self.doubts

    def to_summary(self) -> dict[str, Any]:
        """Returns the estimate as the entries that summary.json holds under "data"."""
        figures = {_SUMMARY_KEYS.get(name, name): value for name, value in dataclasses.asdict(self).items()}
        return figures | {"doubts": list(self.doubts), "trusted": self.trusted}

    @classmethod
    def from_summary(cls, figures: dict[str, Any]) -> Self | None:
        """Rebuilds an estimate from the "data" entries of summary.json, or returns None if some are missing."""
        keys = {field.name: _SUMMARY_KEYS.get(field.name, field.name) for field in dataclasses.fields(cls)}
        if not figures.keys() >= set(keys.values()):
            return None
        values: dict[str, Any] = {name: figures[key] for name, key in keys.items()}
        values["doubts"] = tuple(values["doubts"])
        return cls(**values)

    def rounded(self, number: float) -> str:
        """Formats a number with enough decimals to show two digits of the interval's width."""
        width = max(self.high - self.low, 1e-4 * abs(self.score)) or 1
        return f"{number:,.{min(max(0, 1 - math.floor(math.log10(width))), 12)}f}"

    def __str__(self) -> str:
        score, low, high, logged = map(self.rounded, (self.score, self.low, self.high, self.log_score))
        span = f"over {self.horizon:,} steps" if self.horizon > 1 else "of a decision"
        verdict = _VERDICTS.get(self.verdict) or f"The log cannot tell, so do not trust this. {' '.join(self.doubts)}"
        return (
            f"Estimated score {span}: {score}, with a 95% interval from {low} to {high}. The log earned {logged}.\n"
            f"{verdict} The policy takes the log's action in {self.agreement:.0%} of the steps."
        )
