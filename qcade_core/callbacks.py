"""`callback=`: the user's own function, called at each logged point."""

import functools
from collections.abc import Callable
from typing import Any

from qcade_core.errors import UserError
from qcade_core.policy import Policy


class Event:
    """A point about to be logged. Numbers added to `metrics` are logged with it."""

    def __init__(self, step: int, metrics: dict[str, Any], policy: Callable[[], Policy]) -> None:
        self.step, self.metrics, self._policy = step, metrics, policy

    @functools.cached_property
    def policy(self) -> Policy:
        """The policy as it is now. Made on demand, as a model-based learner has to plan for it."""
        return self._policy()

    def __repr__(self) -> str:
        return f"Event(step={self.step}, metrics={self.metrics})"


Callback = Callable[[Event], object]


def call(callback: Callback, step: int, scalars: dict[str, float], policy: Callable[[], Policy]) -> bool:
    """Calls `callback`, and puts its numbers in `scalars`. Returns whether the run goes on."""
    event = Event(step, dict(scalars), policy)
    answer = callback(event)
    for tag, value in event.metrics.items():
        if not isinstance(tag, str) or tag in ("step", "seconds"):
            raise UserError(f'A callback cannot log under the name {tag!r}. Use a name such as "mine/{tag}".')
        try:
            scalars[tag] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(f"event.metrics[{tag!r}] must be one number, not a {type(value).__name__}.") from None
    return answer is None or bool(answer)
