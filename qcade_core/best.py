"""Decides which evaluated policy is saved as the run's `best` checkpoint."""

import math
from collections.abc import Callable

from qcade_core.evaluation import Evaluation
from qcade_core.policy import Policy
from qcade_core.storage.checkpoints import Checkpoint


class Best:
    """Tracks the top score. A newer policy becomes best unless it trails that by more than `margin` standard errors."""

    def __init__(self, margin: float) -> None:
        self._margin = margin
        self.top: dict[str, float] | None = None  # the highest score so far, and its standard error
        self._inherited: tuple[Policy, int, float] | None = None  # with its step and score

    def inherit(self, checkpoint: Checkpoint, policy: Policy | None) -> None:
        """Continues from a stored `best` checkpoint. Pass its `policy` if the environment may have changed since."""
        metadata = checkpoint.metadata
        if math.isfinite(metadata["top"]["score"] + metadata["top"]["error"]):
            self.top = metadata["top"]
            self._inherited = (policy, metadata["step"], metadata["score"]) if policy else None

    def is_replaced_by(self, result: Evaluation, evaluate: Callable[[Policy, int], Evaluation]) -> bool:
        """Records a new evaluation, and returns whether its policy becomes the best.

        `evaluate(policy, step)` must repeat the evaluation that was made at `step`.
        """
        latest = _estimate(result)
        if not latest:
            return False
        if self._inherited and not self._matches_top(latest):  # an old score must be earned again to keep one out
            policy, step, score = self._inherited
            again = evaluate(policy, step)
            if again.mean != score:
                self.top = _estimate(again)
        self._inherited = None
        if self.top is None or latest["score"] >= self.top["score"]:
            self.top = latest
        return self._matches_top(latest)

    def _matches_top(self, latest: dict[str, float]) -> bool:
        top = self.top or latest
        return latest["score"] >= top["score"] - self._margin * math.hypot(top["error"], latest["error"])


def is_clearly_better(result: Evaluation, other: Evaluation) -> bool:
    """Returns whether `result` scores more than `other` by over one standard error of the difference."""
    one, two = _estimate(result), _estimate(other)
    return bool(one and two and one["score"] - two["score"] > math.hypot(one["error"], two["error"]))


def _estimate(result: Evaluation) -> dict[str, float] | None:
    if not math.isfinite(result.mean):
        return None
    return {"score": result.mean, "error": result.std / math.sqrt(len(result.returns))}
