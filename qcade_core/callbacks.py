"""Calls the user's `callback` at each logged point of a run."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from qcade_core.errors import UserError
from qcade_core.learner import Learner, NetworkLearner
from qcade_core.policy import Policy


class Event:
    """Describes one logged point of a run to a callback.

    Attributes:
        step: The agent steps so far.
        metrics: The numbers about to be logged, by tag. Numbers that the callback adds are logged too.
    """

    def __init__(
        self,
        step: int,
        previous_step: int,
        log_every: int,
        metrics: dict[str, Any],
        learner: Learner,
        policy: Callable[[], Policy],
    ) -> None:
        self.step, self.metrics = step, metrics
        self._previous_step, self._log_every = previous_step, log_every
        self._trainer = learner.trainer if isinstance(learner, NetworkLearner) else None
        self._make_policy = policy
        self._weights: dict[str, np.ndarray] = {}  # of `policy`, when it was handed out

    @functools.cached_property
    def policy(self) -> Policy:
        """The current policy, for reading only. It is made on demand, since a model-based learner must plan first."""
        policy = self._make_policy()
        if self._trainer:
            self._weights = {name: array.copy() for name, array in policy.arrays().items()}
        return policy

    @functools.cached_property
    def agent(self) -> Any:
        """The parts that are in training, which may be changed: `online_network`, `target_network` and `optimizer`."""
        if not self._trainer:
            raise UserError("This run learns a table, so it has no event.agent. For a network, add --algo dqn.")
        return self._trainer.agent()

    def every(self, steps: int) -> bool:
        """Tells a callback when to do something periodic. `event.step % steps` would miss, as steps come in batches.

        Args:
            steps: The period, which is at least the run's `log_every`.

        Returns:
            True if the run has reached a multiple of `steps` since the callback was last called.
        """
        if steps < self._log_every:
            raise UserError(
                f"The callback is called only every {self._log_every:,} steps, so event.every({steps}) cannot be met. "
                f"Set --log-every {steps} or less."
            )
        return self.step // steps > self._previous_step // steps

    def __repr__(self) -> str:
        return f"Event(step={self.step}, metrics={self.metrics})"

    @contextlib.contextmanager
    def checking_changes(self) -> Iterator[None]:
        """Surrounds the callback, and raises UserError if it changes a network in a way that cannot take effect."""
        with self._trainer.calling_back() if self._trainer else contextlib.nullcontext():
            yield
        now = self.policy.arrays() if self._weights else {}
        if any(name not in now or now[name].tobytes() != array.tobytes() for name, array in self._weights.items()):
            raise UserError(
                "A callback changed event.policy.network, which is only a copy for evaluation. "
                "To change what is in training, use event.agent.online_network."
            )


Callback = Callable[[Event], object]


def call(callback: Callback, event: Event, scalars: dict[str, float]) -> bool:
    """Calls `callback`, puts the event's metrics in `scalars`, and returns whether the run goes on."""
    with event.checking_changes():
        answer = callback(event)
    for tag, value in event.metrics.items():
        if not isinstance(tag, str) or tag in ("step", "seconds"):
            raise UserError(f'A callback cannot log under the name {tag!r}. Use a name such as "mine/{tag}".')
        try:
            scalars[tag] = float(value)
        except (TypeError, ValueError, RuntimeError):
            raise UserError(f"event.metrics[{tag!r}] must be one number, not a {type(value).__name__}.") from None
    return answer is None or bool(answer)
