"""Puts a table's rows in order, episode after episode, and finds where each episode stops."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from qcade_core.config import DataSettings
from qcade_core.data.features import FEW_VALUES, holds_times, is_called_an_id
from qcade_core.data.roles import Roles
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.table import Table
from qcade_core.tables.times import time_ranks

_CLOCK = re.compile(r"t|(time)?step|stage|round|turn|period|day|week|month|year")


class Ordered(NamedTuple):
    order: np.ndarray  # the table's rows. The other arrays are in this order
    terminated: np.ndarray
    stops: np.ndarray  # an episode's last row, whether it ended or was cut off


def order_rows(table: Table, roles: Roles, settings: DataSettings, has_next: bool, remarks: list[str]) -> Ordered:
    """`has_next` says that each row shows its own next observation, so that its neighbours matter less."""
    if not (has_next or roles.keys() & {"done", "truncated", "episode"}):
        remarks.append(
            "Each row is taken as a decision by itself. If rows follow one another, add --columns episode=NAME."
        )
        return Ordered(np.arange(len(table)), *np.ones((2, len(table)), bool))
    ids = np.zeros(len(table), np.int64)
    if "episode" in roles:
        table.require_filled(roles["episode"])
        ids = pd.factorize(table.frame[roles["episode"]], sort="time" in roles)[0]
    times = time_ranks(table, roles["time"], settings.date_order) if "time" in roles else np.zeros_like(ids)
    order = np.argsort(ids * (times.max() + 1) + times, kind="stable")
    is_last = np.diff(ids[order], append=-1) != 0
    terminated, truncated = (marks[order] for marks in _marks(table, roles))
    ordered = Ordered(order, terminated, terminated | truncated | is_last)

    if "episode" in roles and not settings.reused_ids:
        _refuse_rows_after_an_ending(table, roles, order, (terminated | truncated) & ~is_last)
    if "episode" not in roles and not has_next:
        _refuse_mixed_episodes(table, roles, ordered)
    if "time" in roles:
        _refuse_ties(table, roles, ordered, times[order])
    else:
        _refuse_disorder(table, roles, ordered, settings, has_next)
    if "done" not in roles and "episode" in roles:
        ends = is_last & ~truncated if "truncated" in roles else _endings_by_length(table, roles, ordered, remarks)
        return ordered._replace(terminated=ends)
    return ordered


def _marks(table: Table, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are true endings, and which are cut off by a time limit."""
    done, truncated = (
        table.flags(roles[role]) if role in roles else np.zeros(len(table), bool) for role in ("done", "truncated")
    )
    # The old Gym's `done` marks time limits too. Gymnasium's `terminated` is an ending, whatever `truncated` says.
    if heading_key(roles.get("done")) == "done" and done[truncated].all():
        return done & ~truncated, truncated
    return done, truncated


def _endings_by_length(table: Table, roles: Roles, ordered: Ordered, remarks: list[str]) -> np.ndarray:
    """With no `done`, episodes that all stop at the greatest length met a time limit, and the others ended.

    A last step that pays while no other does is an ending, as in a game of fixed length.
    """
    last = np.flatnonzero(ordered.stops)
    lengths = np.diff(last, prepend=-1)
    at_limit = lengths == lengths.max()
    paid = roles.get("reward") or roles.get("cost")
    rewards = table.numbers(paid, may_be_missing=True)[ordered.order] if paid else np.zeros(len(table))
    is_limit = rewards[~ordered.stops].any() and (at_limit.sum() > 1 or len(last) == 1)
    terminated = ordered.stops.copy()
    terminated[last[at_limit]] = not is_limit
    how = "each episode's last step is taken as a true ending"
    if is_limit:
        how = f"the {at_limit.sum():,} episodes of {lengths.max():,} steps are taken as cut off, and the rest as ended"
    remarks.append(f"There is no done column, so {how}. If that is wrong, name one: --columns done=NAME.")
    return terminated


def _refuse_rows_after_an_ending(table: Table, roles: Roles, order: np.ndarray, goes_on: np.ndarray) -> None:
    follows = np.flatnonzero(goes_on) + 1
    follows = follows[~table.is_blank(roles["action"])[order[follows]]]  # a row without an action only closes it
    if len(follows):
        row, heading = order[follows[0]], roles["episode"]
        cure = "" if "time" in roles else "If the rows are not oldest first, add --columns time=NAME. "
        raise table.fault(
            row,
            f"the {heading} {str(table.frame[heading].iloc[row])[:40]!r} goes on after its ending on "
            f"{table.place(order[follows[0] - 1])}. {cure}If an id may come back as a new episode, add --reused-ids.",
        )


def _refuse_mixed_episodes(table: Table, roles: Roles, ordered: Ordered) -> None:
    """Without an episode column, each row leads to the next. An id that changes on the way shows that it does not."""
    goes_on = np.flatnonzero(~ordered.stops)
    for heading in _others(table, roles) if len(goes_on) else ():
        if any(re.fullmatch(r"-?\d*[.,]\d+(e.*)?", cell) for cell in table.sample(heading)):
            continue
        codes = pd.factorize(table.frame[heading], use_na_sentinel=False)[0][ordered.order]
        kinds, changes = codes.max() + 1, goes_on[codes[goes_on] != codes[goes_on + 1]]
        endings = np.bincount(codes, ordered.terminated)
        ends_once = endings.max() == 1 and endings.sum() >= FEW_VALUES and 1.5 * kinds <= len(table)
        if len(changes) and kinds < len(table) and (ends_once or is_called_an_id(heading)):
            raise table.fault(
                ordered.order[changes[0] + 1],
                f"the {heading} changes here, and no episode has ended. If each {heading} has an episode of its "
                f"own, add --columns episode={heading}. If not, add a column that numbers the episodes.",
            )


def _refuse_ties(table: Table, roles: Roles, ordered: Ordered, times: np.ndarray) -> None:
    tied = np.flatnonzero(np.diff(times) == 0)
    if "episode" in roles:
        ids = table.frame[roles["episode"]]
        tied = tied[~ordered.stops[tied] | (ids.array[ordered.order[tied]] == ids.array[ordered.order[tied + 1]])]
    elif ordered.stops.all():
        return
    if len(tied):
        cure = "Delete a repeated row, or give finer times." if "episode" in roles else "Add --columns episode=NAME."
        raise table.fault(
            ordered.order[tied[0] + 1],
            f"the {roles['time']} is the same as on {table.place(ordered.order[tied[0]])}, so their order is not "
            f"known. {cure}",
        )


def _refuse_disorder(table: Table, roles: Roles, ordered: Ordered, settings: DataSettings, has_next: bool) -> None:
    """Without a time column, rows are taken as oldest first. Dates, or a count of steps, may show that they are not."""
    goes_on = np.flatnonzero(~ordered.stops)
    if not len(goes_on) or (has_next and "episode" not in roles):
        return
    for heading in _others(table, roles):
        are_times = holds_times(table, heading)
        if not (are_times or (_CLOCK.fullmatch(heading_key(heading)) and heading not in settings.features)):
            continue
        try:
            times = time_ranks(table, heading, settings.date_order)[ordered.order]
        except UserError:  # a column with gaps or words is not what orders the rows
            continue
        changes = times[goes_on + 1] - times[goes_on]
        falls = goes_on[changes < 0]
        if len(falls) and (are_times or len(falls) > 0.3 * len(goes_on)):  # a day of the week falls now and then
            raise table.fault(
                ordered.order[falls[0] + 1],
                f"the {heading} goes back within an episode, so the rows are not oldest first. "
                f"Add --columns time={heading}" + ("." if "episode" in roles else " episode=NAME."),
            )


def _others(table: Table, roles: Roles) -> list[str]:
    return [heading for heading in table.headings if heading not in roles.values()]
