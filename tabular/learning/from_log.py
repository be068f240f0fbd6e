"""Implements `--algo model-based --data`, which estimates a model from a log's counts and then solves it."""

import csv
import dataclasses
import io
import warnings
from collections.abc import Callable

import numpy as np

from qcade_core.data.outcomes import with_outcomes
from qcade_core.data.to_table import without_formula
from qcade_core.errors import UserError
from qcade_core.estimation.estimate import Estimate
from qcade_core.estimation.evaluator import Evaluator
from qcade_core.estimation.folds import FEWEST_TO_HOLD_OUT, NOTHING_HELD_OUT, cross_fitted, split_into_folds
from qcade_core.learner import Episodes, Findings, Log, State, UserCode
from qcade_core.spaces import Spaces
from qcade_core.storage.run_folder import ESTIMATE_FILE
from qcade_core.tables.messages import first_few
from qcade_core.task import Task
from tabular.display.text import TextTable, label, more_rows
from tabular.learning.config import TabularConfig
from tabular.learning.estimated_model import EstimatedModel, Experience
from tabular.learning.inspection import layout_of
from tabular.learning.learner import require_table_fits
from tabular.learning.policy import TablePolicy
from tabular.planning.solver import solve

ROWS_SHOWN, OUTCOMES_SHOWN, NAMES_SHOWN = 40, 4, 5
FEW_TRIES = 5
FOLDS = 5


class LogPolicy(TablePolicy):
    """Acts greedily on a Q-table learned from a log. Warns in a state where the log tried no legal action."""

    def act_batch(self, observations: np.ndarray, action_masks: np.ndarray | None) -> np.ndarray:
        actions = super().act_batch(observations, action_masks)
        if np.isinf(self.q_batch(observations)[np.arange(len(actions)), actions]).any():
            warnings.warn(
                "The log tried no legal action in this state, so the action is a guess. q_values() is -inf there.",
                stacklevel=3,
            )
        return actions


class LogLearner:
    """Learns a policy by counting a log's transitions and planning on the counts. Each step counts one transition."""

    warmup_steps = 0

    def __init__(self, config: TabularConfig, task: Task, code: UserCode, log: Log) -> None:
        require_table_fits(config, task.spaces)
        self._config, self._task, data = config, task, with_outcomes(task.dataset)
        rows = np.flatnonzero(data.is_transition)
        rows = rows[
            np.argsort(task.dataset.is_final[data.origins[rows]], kind="stable")
        ]  # stored runs counted in this order
        self._origins = data.origins[rows]
        if not len(rows):
            raise UserError("No step of this log shows what followed it. Log whole episodes, or add next_state.")
        states = task.spaces.observation.state_index(data.observations(np.arange(len(data.actions))))
        pairs = states[rows] * task.spaces.action.count + data.actions[rows]
        self._log = Experience(pairs, data.rewards[rows], states[rows + 1], data.terminated[rows])
        self._starts = states[data.first_rows]
        self.model = EstimatedModel(np.zeros((task.spaces.observation.states, task.spaces.action.count), np.int64))
        self.steps = self.updates = 0

    @property
    def is_finished(self) -> bool:
        return self.steps == len(self._log.pair)

    def advance(self, until: int) -> Episodes:
        counted = Experience(*(column[self.steps : max(until, self.steps + 1)] for column in self._log))
        self.model.count(counted)
        self.steps = self.updates = self.steps + len(counted.pair)
        return Episodes.none()

    def policy(self) -> LogPolicy:
        """Plans on the counts so far and returns the policy. A state in which the log never acted is worth 0."""
        return self._policy_of(self.model, self._config.gamma == 1 and self.is_finished)

    def _policy_of(self, model: EstimatedModel, undiscounted: bool = False) -> LogPolicy:
        tried = model.visits > 0
        if undiscounted:
            q = _undiscounted_q(model, tried)
        else:
            q = model.plan(tried, self._config.gamma, np.zeros(tried.shape)) if tried.any() else np.zeros(tried.shape)
        return LogPolicy(self._task.spaces, {"q": np.where(tried, q, -np.inf)} | model.arrays())

    def _estimate_score(self, check_interrupts: Callable[[], None]) -> Estimate:
        """Estimates the policy's score by cross-fitting: each fold judges a policy planned on the other folds."""
        config, data = self._config, self._task.dataset
        evaluator = Evaluator(data, config.gamma, config.max_episode_steps)
        if data.steps < FEWEST_TO_HOLD_OUT:
            return evaluator.estimate(evaluator.judge(cross_fitted([self.policy()])), (NOTHING_HELD_OUT,))
        folds, policies = split_into_folds(data, FOLDS, config.seed), []
        for fold in range(FOLDS):
            check_interrupts()
            model = EstimatedModel(np.zeros_like(self.model.visits))
            others = np.flatnonzero(folds[self._origins[: self.steps]] != fold)
            model.count(Experience(*(column[others] for column in self._log)))
            policies.append(self._policy_of(model))
        return evaluator.estimate(evaluator.judge(cross_fitted(policies, folds)))

    def conclude(self, check_interrupts: Callable[[], None]) -> Findings:
        q, visits = self.policy().table, self.model.visits
        names = layout_of(self._task.spaces, lambda: self._task, self._config)[1]
        estimate = _Counts(self.model, q, list(map(str, names["states"])), list(map(str, names["actions"])))
        known = visits.any(axis=1)
        dead_ends = np.flatnonzero(~known & (self.model.arrivals.sum(axis=0) > 0))
        thin = np.flatnonzero(known & (visits[np.arange(len(q)), q.argmax(axis=1)] < FEW_TRIES))
        untried = np.count_nonzero(visits[known] == 0)
        value = float(np.where(known, q.max(axis=1), 0)[self._starts].mean())
        lines = [
            repr(estimate.table()),
            f"* marks the best action. The estimated value of the log's first states is {value:,.6g}, with "
            f"γ = {self._config.gamma:g}. Every outcome is listed in the run's {ESTIMATE_FILE}.",
        ]
        if untried:
            lines.append(f"In the states that the log visits, {untried:,} pairs were never tried. None is recommended.")
        if len(thin):
            lines.append(f"The best action rests on fewer than {FEW_TRIES} tries in: {estimate.some_states(thin)}.")
        if len(dead_ends):
            lines.append(
                f"The log reaches these but never acts there, so they count as 0: {estimate.some_states(dead_ends)}."
            )
        figures = {
            "estimated_value": value,
            "pairs_tried": int(np.count_nonzero(visits)),
            "pairs_untried": int(untried),
        }
        score = self._estimate_score(check_interrupts)
        return Findings(
            score.to_summary() | figures, "\n".join([*lines, str(score)]), {ESTIMATE_FILE: estimate.to_csv().encode()}
        )

    def metrics(self) -> dict[str, float]:
        return {"train/pairs_tried": float(np.count_nonzero(self.model.visits))}

    def describe(self) -> dict[str, str]:
        spaces = self._task.spaces
        return {"Table": f"{spaces.table_size}, planned on the log's counts"}

    def state(self) -> State:
        return {"steps": self.steps}

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        if state["steps"]:
            self.advance(state["steps"])
        return True

    def close(self) -> None:
        pass


@dataclasses.dataclass(frozen=True)
class _Counts:
    """Formats a log's counts, estimated probabilities and mean rewards as a printed table or a CSV file."""

    model: EstimatedModel
    q: np.ndarray
    states: list[str]
    actions: list[str]

    def outcomes(self, state: int, action: int) -> list[tuple[int | None, int]]:
        """Returns (next state, count) for each outcome of a pair, commonest first. An ending has the state None."""
        arrivals, pair = self.model.arrivals, state * len(self.actions) + action
        span = slice(*arrivals.indptr[pair : pair + 2])
        counts: dict[int | None, int] = dict(
            zip(arrivals.indices[span].tolist(), arrivals.data[span].tolist(), strict=True)
        )
        counts[None] = int(self.model.visits[state, action]) - sum(counts.values())
        return sorted(((to, count) for to, count in counts.items() if count), key=lambda outcome: -outcome[1])

    def reward(self, state: int, action: int) -> float:
        return float(self.model.reward_sums[state * len(self.actions) + action] / self.model.visits[state, action])

    def table(self) -> TextTable:
        visits, rows = self.model.visits, []
        pairs = np.argwhere(np.broadcast_to(visits.any(axis=1, keepdims=True), visits.shape))
        for state, action in pairs[:ROWS_SHOWN].tolist():
            cells = ["", "never tried", ""]
            if seen := visits[state, action]:
                shares = [
                    f"{'(end)' if to is None else label(self.states[to])} {count / seen:.3g}"
                    for to, count in self.outcomes(state, action)
                ]
                best = "*" if action == self.q[state].argmax() else ""
                shown = ", ".join(shares[:OUTCOMES_SHOWN]) + (", …" if len(shares) > OUTCOMES_SHOWN else "")
                cells = [f"{self.reward(state, action):,.4g}", shown, f"{best}{self.q[state, action]:,.6g}"]
            rows.append([label(self.states[state]), label(self.actions[action]), f"{seen:,}", *cells])
        headings = ["state", "action", "seen", "R̂", "T̂", "Q"]
        return TextTable(headings, rows, numeric=(2, 3, 5), below=more_rows(len(pairs), ROWS_SHOWN, "pairs"))

    def to_csv(self) -> str:
        """Returns the estimated model as CSV text that `qcade solve` can read, with a row for each outcome."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(["state", "action", "next_state", "probability", "reward", "done", "seen"])
        for state, action in np.argwhere(self.model.visits).tolist():
            for to, count in self.outcomes(state, action):
                names = self.states[state], self.actions[action], self.states[state if to is None else to]
                share = count / int(self.model.visits[state, action])
                writer.writerow(
                    [*map(without_formula, names), share, self.reward(state, action), int(to is None), count]
                )
        return text.getvalue()

    def some_states(self, states: np.ndarray) -> str:
        return first_few([label(self.states[state]) for state in states], NAMES_SHOWN)


def _undiscounted_q(model: EstimatedModel, tried: np.ndarray) -> np.ndarray:
    try:
        return solve(model.to_mdp(tried, 1), progress=None).q
    except UserError as error:
        raise UserError(f"The log's model has no values at γ = 1. {error}") from None


def load_policy(config: TabularConfig, spaces: Spaces, arrays: dict[str, np.ndarray], code: UserCode) -> LogPolicy:
    return LogPolicy(spaces, arrays)
