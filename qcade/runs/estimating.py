"""`qcade.estimate`: what a policy or a rule would earn, judged from a log."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from qcade.runs.loading import TrainedPolicy, load
from qcade_core.columns import NameIndex
from qcade_core.config import RunConfig
from qcade_core.data.checking import make_dataset
from qcade_core.data.dataset import Dataset
from qcade_core.data.inferred_spaces import infer_spaces
from qcade_core.data.reading import is_table, read_rows
from qcade_core.data.rows import Rows
from qcade_core.errors import UserError, did_you_mean
from qcade_core.estimation.estimate import Estimate
from qcade_core.estimation.evaluator import Choices, Evaluator
from qcade_core.estimation.folds import NOTHING_HELD_OUT, cross_fitted
from qcade_core.named_inputs import table_numbers


def estimate(
    policy: TrainedPolicy | str | os.PathLike[str] | Callable[[Any], Any],
    data: Any,
    *,
    columns: Mapping[str, str] | None = None,
    features: Sequence[str] | None = None,
    reused_ids: bool | None = None,
    date_order: str | None = None,
    max_episode_steps: int | None = None,
    gamma: float | None = None,
) -> Estimate:
    """Estimates a policy's score from a log, with a 95% interval.

    Args:
        policy: A run, its loaded policy, or a rule. A rule takes a DataFrame of features, and gives an action for each
            row. For a log that is not a table, it takes an array of observations.
        data: The log: a DataFrame, or the path of a table, a recorded folder or an .npz file.
        columns, features, reused_ids, date_order: How to read a table, as for `qcade.train`. By default, the run's.
        max_episode_steps: The horizon. By default, the length of the log's longest episode.
        gamma: The discount, for the result's `value` only. Its `score` is never discounted.

    Returns:
        An `Estimate`, with `score`, `low`, `high` and `trusted`. Print it to read it in words.
    """
    given = {"columns": columns, "features": features, "reused_ids": reused_ids, "date_order": date_order}
    given |= {"max_episode_steps": max_episode_steps, "gamma": gamma}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(policy, str | os.PathLike):
        policy = load(policy)
    if isinstance(policy, TrainedPolicy):
        return _of_policy(policy, data, given)
    if not callable(policy):
        raise UserError(f"qcade.estimate takes a run, a policy or a function, not a {type(policy).__name__}.")
    return _of_rule(policy, data, RunConfig.from_dict(given))


def _of_policy(policy: TrainedPolicy, source: Any, given: dict[str, Any]) -> Estimate:
    spaces, own = policy.spaces, policy.config
    settings: dict[str, Any] = {"gamma": own.gamma, "max_episode_steps": own.max_episode_steps}
    if is_table(source):
        settings |= {"columns": own.columns, "reused_ids": own.reused_ids, "date_order": own.date_order}
        if spaces.shape[spaces.frames > 1 :] and "state" not in own.columns:
            settings["features"] = own.features or spaces.headings
    config = RunConfig.from_dict(settings | given)
    rows = read_rows(source, config)
    state_names = spaces.state_names
    if rows.inputs and spaces.headings:
        from qcade_core.tables.reading import read_table  # pandas takes a while to import

        frame = rows.inputs()
        frame.columns = spaces.headings if len(spaces.headings) == frame.shape[1] == 1 else frame.columns
        table = dataclasses.replace(read_table(frame.assign(**{"row number": 0}), ()), source=str(rows.path))
        numbers = table_numbers(spaces, table)
        rows, state_names = dataclasses.replace(rows, observations=numbers, columns=spaces.columns, state_names=()), ()
    data = make_dataset(rows, spaces, state_names, spaces.action_labels or spaces.action_names)

    learned_from = policy.summary.get("data", {})
    stored = Estimate.from_summary(learned_from)
    asks_the_same = (config.gamma, config.max_episode_steps) == (own.gamma, own.max_episode_steps)
    if stored and asks_the_same and learned_from["sha256"] == data.digest:
        return stored  # which was made on held-out episodes, as a new one could not be
    evaluator = Evaluator(data, config.gamma, config.max_episode_steps)
    has_seen = own.algo != "cloning" and data.shares_steps_with(learned_from)  # cloning does not see rewards
    return evaluator.estimate(evaluator.judge(cross_fitted([policy.ranking])), (NOTHING_HELD_OUT,) if has_seen else ())


def _of_rule(rule: Callable[[Any], Any], source: Any, config: RunConfig) -> Estimate:
    rows = read_rows(source, config)
    spaces = infer_spaces(rows, "auto", for_table=False).stacked(rows.frame_stack)
    data = make_dataset(
        dataclasses.replace(rows),
        dataclasses.replace(spaces, columns=rows.columns),
        spaces.state_names,
        spaces.action_names,
    )
    frame = rows.inputs() if rows.inputs else None

    def choose(log: Dataset, some: np.ndarray) -> Choices:
        seen = log.observations(some) if frame is None else frame.iloc[log.origins[some]].reset_index(drop=True)
        actions = np.asarray(rule(seen))
        if actions.ndim == 0:  # one action for all
            actions = np.full(len(some), actions)
        if len(actions) != len(some):
            raise UserError(
                f"The rule was given {len(some):,} rows, and gave {len(actions):,} actions. Give one for each."
            )
        return Choices(_positions(actions, rows, data))

    evaluator = Evaluator(data, config.gamma, config.max_episode_steps)
    return evaluator.estimate(evaluator.judge(choose))


def _positions(actions: np.ndarray, rows: Rows, data: Dataset) -> np.ndarray:
    """A rule's actions, counted from 0. One that the log never took gets a number that no step matches."""
    spaces = data.spaces
    if spaces.action_sizes:
        return spaces.action_index(actions, (len(actions),))
    names = [spaces.action(index) for index in range(spaces.actions)]
    chosen, which = np.unique(actions.ravel().astype(str), return_inverse=True)
    index, positions = NameIndex(names), []
    for name in chosen.tolist():
        position = index.find(name.removesuffix(".0"))
        hint = did_you_mean(name, map(str, names)) if position is None and rows.action_names else ""
        if hint and not any(map(str.isdigit, name)):  # 15% off is not 10% off mistyped
            raise UserError(f"The rule chose {name[:60]!r}, which the log never did.{hint}")
        positions.append(spaces.actions if position is None else position)
    return np.array(positions)[which]
