"""Implements `qcade.estimate`, which estimates from a log what a policy or a rule would earn."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from qcade.runs.loading import TrainedPolicy, load
from qcade.runs.logged_data import names_in
from qcade.runs.predicting import action_labels
from qcade_core.columns import NameIndex
from qcade_core.config import RunConfig
from qcade_core.data.checking import make_dataset
from qcade_core.data.dataset import Dataset
from qcade_core.data.inferred_spaces import infer_spaces
from qcade_core.data.raw_log import RawLog
from qcade_core.data.reading import is_table, read_log
from qcade_core.errors import UserError, did_you_mean
from qcade_core.estimation.estimate import Estimate
from qcade_core.estimation.evaluator import Chooser, Evaluator, PolicyOutput
from qcade_core.estimation.folds import NOTHING_HELD_OUT, greedy_output
from qcade_core.named_inputs import table_numbers
from qcade_core.spaces import Spaces
from qcade_core.tables.messages import warn
from qcade_core.tables.numbers import is_number

if TYPE_CHECKING:
    from qcade_core.tables.table import DataTable

ONLY_LIKELIEST = "The policy draws its actions, and this judges only its likeliest. Score it with qcade.evaluate."
_OTHER_SPELLINGS = {"True": "1", "False": "0", "1": "True", "0": "False"}
_MISSING = ("", "None", "nan", "<NA>")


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
    given: dict[str, Any] = {"columns": columns, "features": features, "reused_ids": reused_ids}
    given |= {"date_order": date_order, "max_episode_steps": max_episode_steps, "gamma": gamma}
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(policy, str | os.PathLike):
        policy = load(policy)
    owner = getattr(policy, "__self__", None)
    if isinstance(
        owner, TrainedPolicy
    ):  # such as policy.predict; as a plain rule, its training data would go unnoticed
        policy = owner
    if isinstance(policy, TrainedPolicy):
        return _of_policy(policy, data, given)
    if not callable(policy):
        raise UserError(f"qcade.estimate takes a run, a policy or a function, not a {type(policy).__name__}.")
    return _of_rule(policy, data, RunConfig.from_dict(given))


def _of_policy(policy: TrainedPolicy, source: Any, given: dict[str, Any]) -> Estimate:
    own = policy.config
    settings: dict[str, Any] = {"gamma": own.gamma, "max_episode_steps": own.max_episode_steps}
    if is_table(source):
        settings |= {"columns": own.columns, "reused_ids": own.reused_ids, "date_order": own.date_order}
        if policy.spaces.unstacked().observation.shape and "state" not in own.columns:
            settings["features"] = own.features or policy.spaces.headings
    config = RunConfig.from_dict(settings | given)
    data = _as_seen_by(policy, read_log(source, config))

    summary = policy.summary
    learned_from = summary.get("data", {})
    stored = Estimate.from_summary(learned_from) if summary.get("steps") == policy.step else None
    asks_the_same = (config.gamma, config.max_episode_steps) == (own.gamma, own.max_episode_steps)
    if stored and asks_the_same and learned_from["sha256"] == data.digest:
        return stored  # the run made it on held-out episodes, which a new estimate could not do

    def choose(log: Dataset, some: np.ndarray) -> PolicyOutput:
        q = policy.ranking.q_batch(log.observations(some))
        return greedy_output(q, log.legal_actions(some)[:, : q.shape[1]])

    has_seen = own.algo != "cloning" and data.shares_steps_with(learned_from)  # cloning does not see rewards
    doubts = (NOTHING_HELD_OUT,) * has_seen + (ONLY_LIKELIEST,) * policy.draws
    return _estimate(data, config, choose, doubts)


def _estimate(data: Dataset, config: RunConfig, choose: Chooser, doubts: tuple[str, ...] = ()) -> Estimate:
    """Prints what was assumed in reading the log, and estimates the score of the policy behind `choose`."""
    for remark in data.remarks:
        warn(remark)
    evaluator = Evaluator(data, config.gamma, config.max_episode_steps)
    return evaluator.estimate(evaluator.judge(choose), doubts)


def _as_seen_by(policy: TrainedPolicy, raw: RawLog) -> Dataset:
    """Returns the log as a `Dataset` whose inputs, states and actions are numbered as the policy numbers them."""
    spaces = policy.spaces
    states: Sequence[Any]
    states, actions = spaces.observation.state_names, spaces.action.labels or spaces.action.names
    if policy.config.env and (raw.state_names or raw.action_names):
        with contextlib.suppress(UserError):  # the user's own environment may not be at hand
            states, played = names_in(policy.task)
            actions = actions or tuple(played)
    if raw.inputs and spaces.headings:
        numbers = table_numbers(spaces.observation, _inputs_of(raw, spaces.headings))
        raw, states = (
            dataclasses.replace(raw, observations=numbers, columns=spaces.observation.columns, state_names=()),
            (),
        )
    elif isinstance(raw.observations, np.ndarray) and not spaces.observation.parts:
        _require_fit_by_position(raw, spaces)
    if raw.action_names and not (policy.config.env or spaces.action.sizes):
        known = tuple(action_labels(spaces).tolist())
        index = NameIndex(known)
        others = tuple(name for name in raw.action_names if index.find(name) is None)
        if len(others) == len(raw.action_names):
            raise UserError(
                f"{raw.path} has the action {others[0]!r}, and the policy's are such as {known[0]!r}. Name them alike."
            )
        if others:  # logged actions that the policy does not have
            actions = known + others
            spaces = spaces.with_action(count=len(actions), names=actions)
    return make_dataset(raw, spaces, states, actions)


def _require_fit_by_position(raw: RawLog, spaces: Spaces) -> None:
    width, given = math.prod(spaces.unstacked().observation.shape), raw.observations[0].size
    if given in (width, width * spaces.observation.frames) and not any(
        column.dtype == "string" for column in raw.columns
    ):
        return
    found = f"{given:,}. Judge it on a log like its own"
    if raw.columns:
        found = f"{', '.join(column.describe() for column in raw.columns)}. List the right columns with --features"
    raise UserError(f"This policy takes {width:,} numbers in order, and {raw.path} gives it {found}.")


def _inputs_of(raw: RawLog, headings: list[str]) -> "DataTable":
    from qcade_core.tables.table import DataTable  # pandas takes a while to import

    class Inputs(DataTable):
        def place(self, row: int) -> str:
            return raw.place(row)

    assert raw.inputs
    frame = raw.inputs()
    return Inputs(str(raw.path), frame.set_axis(headings, axis=1) if len(headings) == frame.shape[1] == 1 else frame)


def _of_rule(rule: Callable[[Any], Any], source: Any, config: RunConfig) -> Estimate:
    raw = read_log(source, config)
    spaces = infer_spaces(raw, "auto", for_table=False).stacked(raw.frame_stack)
    spaces = spaces.with_observation(columns=raw.columns)
    data = make_dataset(raw, spaces, spaces.observation.state_names, spaces.action.names)
    frame = raw.inputs() if raw.inputs else None

    def choose(log: Dataset, some: np.ndarray) -> PolicyOutput:
        seen = log.observations(some) if frame is None else frame.iloc[log.origins[some]].reset_index(drop=True)
        actions = np.asarray(rule(seen))
        if actions.ndim == 0:  # one action for all
            actions = np.full(len(some), actions)
        if len(actions) != len(some) or (actions.size != len(some) and not spaces.action.sizes):
            raise UserError(
                f"The rule was given {len(some):,} rows, and gave {actions.size:,} actions. Give one for each."
            )
        return PolicyOutput(_action_numbers(actions, spaces))

    return _estimate(data, config, choose)


def _action_numbers(actions: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Converts a rule's actions to numbers from 0. An action that the log never took gets an unused number."""
    if spaces.action.sizes:
        return spaces.action.encode(actions, (len(actions),))
    names = action_labels(spaces).tolist()
    chosen, which = np.unique(actions.ravel().astype(str), return_inverse=True)
    index = NameIndex(names)
    return np.array([_action_number(name.removesuffix(".0"), index, names) for name in chosen.tolist()])[which]


def _action_number(name: str, index: NameIndex, names: list[Any]) -> int:
    position = index.find(name)
    if position is None:
        position = index.find(_OTHER_SPELLINGS.get(name, name))
    if position is not None:
        return position
    are_words = not any(is_number(str(known)) for known in names)
    if name in _MISSING or (are_words and is_number(name)):
        raise UserError(f"The rule chose {name or 'a blank'} for some row. Give an action there, such as {names[0]!r}.")
    hint = did_you_mean(name, map(str, names))
    if hint and not any(map(str.isdigit, name)):  # "15% off" is a new action, not a typo for "10% off"
        raise UserError(f"The rule chose {name[:60]!r}, which the log never did.{hint}")
    return len(names)
