"""Decides which evaluated policy is saved as the run's `best` checkpoint."""

import math
from collections.abc import Callable

from qcade_core.evaluation import Evaluation


class Best:
    """Tracks the top score. A newer policy becomes best if it is within `margin` standard errors of that.

    The top of many scores is partly luck, and a resumed run's environment may have changed. So a policy that trails it
    still becomes best, unless the best so far scores more on the same episodes.
    """

    def __init__(self, margin: float, top: dict[str, float] | None = None) -> None:
        self._margin = margin
        self.top = top if top and math.isfinite(top["score"] + top["error"]) else None  # with its standard error

    def is_replaced_by(self, result: Evaluation, evaluate_best: Callable[[], Evaluation | None]) -> bool:
        """Records a new evaluation, and returns whether its policy becomes the best.

        `evaluate_best` plays the stored best policy on the same episodes, and returns None if that is gone.
        """
        latest, top = _estimate(result), self.top
        if not latest:
            return False
        if top and latest["score"] < top["score"]:
            if top["score"] - latest["score"] <= self._margin * math.hypot(top["error"], latest["error"]):
                return True
            again = evaluate_best()
            if again and again.mean > result.mean:
                return False
        self.top = latest
        return True


def is_clearly_better(result: Evaluation, other: Evaluation) -> bool:
    """Returns whether `result` scores more than `other` by over one standard error of the difference."""
    one, two = _estimate(result), _estimate(other)
    return bool(one and two and one["score"] - two["score"] > math.hypot(one["error"], two["error"]))


def _estimate(result: Evaluation) -> dict[str, float] | None:
    if not math.isfinite(result.mean):
        return None
    return {"score": result.mean, "error": result.std / math.sqrt(len(result.returns))}
