"""Puts a table's rows in order, episode after episode, and finds where each episode stops."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from qcade_core.config import DataSettings
from qcade_core.data.features import holds_times, is_called_a_clock, is_called_an_id
from qcade_core.data.roles import Roles
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.table import FEW_VALUES, Table
from qcade_core.tables.times import time_ranks

FEWEST_ENDINGS = 10  # to tell a column that marks them from chance


class Ordered(NamedTuple):
    order: np.ndarray  # the table's rows. The other arrays are in this order
    terminated: np.ndarray
    stops: np.ndarray  # an episode's last row, whether it ended or was cut off


def order_rows(table: Table, roles: Roles, settings: DataSettings, has_next: bool, remarks: list[str]) -> Ordered:
    """`has_next` says that each row shows its own next observation, so that its neighbours matter less."""
    if not (has_next or roles.keys() & {"done", "truncated", "episode"}):
        remarks.append(_remark_on_single_steps(table, roles, settings))
        return Ordered(np.arange(len(table)), *np.ones((2, len(table)), bool))
    terminated, truncated = _marks(table, roles)
    ids = _episode_numbers(table, roles)
    times = time_ranks(table, roles["time"], settings.date_order) if "time" in roles else np.zeros_like(ids)
    if "episode" not in roles and _starts_anew(times, terminated | truncated):
        times = np.arange(len(table))
    span = times.max() + 1
    order, keys = _sorted(ids * span + times)
    is_last, terminated, truncated = np.diff(keys // span, append=-1) != 0, terminated[order], truncated[order]
    ordered = Ordered(order, terminated, terminated | truncated | is_last)

    if "time" in roles and ("episode" in roles or not (has_next or ordered.stops.all())):
        _refuse_ties(table, roles, order, keys)
    if "episode" in roles and not settings.reused_ids:
        _refuse_rows_after_an_ending(table, roles, order, (terminated | truncated) & ~is_last)
    if "episode" not in roles and not has_next:
        _refuse_mixed_episodes(table, roles, ordered, settings)
    if "time" not in settings.columns and ("episode" in roles or not has_next):
        _refuse_disorder(table, roles, ordered, settings)
    if "done" not in roles and "episode" in roles:
        if not settings.features:
            _refuse_unnamed_endings(table, roles, ordered)
        ends = is_last & ~truncated if "truncated" in roles else _endings_by_length(table, roles, ordered, remarks)
        return ordered._replace(terminated=ends)
    return ordered


def without_closing_rows(
    table: Table, ordered: Ordered, acts: np.ndarray, rewards: np.ndarray, keep_cut: bool
) -> tuple[Ordered, np.ndarray]:
    """A row without an action may close an episode, to show its last observation. The step before it then stops.

    With `keep_cut`, the closing row of an episode that was cut off stays, as that step's next observation.
    Returns the rewards too, in the new order.
    """
    order, terminated, stops = ordered
    acts, rewards = acts[order], rewards[order]
    if acts.all():
        return ordered, rewards
    closing = np.flatnonzero(~acts)
    # After a step that stops, a row might begin the next episode, unless every such step has a closing row.
    all_are_closed = not np.append(acts[1:], True)[stops & acts].any()
    closes = (closing > 0) & acts[closing - 1] & np.where(stops[closing - 1], all_are_closed, stops[closing])
    paid = np.nan_to_num(rewards[closing])
    if np.nan_to_num(rewards[acts]).any():  # else an episode's only reward is its result
        closes &= paid == 0
    for row in order[closing[~closes]][:1]:
        raise table.fault(row, "the action is empty. Fill it in, with a name such as none if nothing was done.")
    terminated, stops = terminated.copy(), stops.copy()
    rewards[closing - 1] += paid
    rewards[closing] = 0
    terminated[closing - 1] |= terminated[closing]
    is_kept = ~terminated[closing - 1] & keep_cut
    stops[closing - 1], stops[closing] = ~is_kept, True
    order, terminated, stops, rewards = (np.delete(a, closing[~is_kept]) for a in (order, terminated, stops, rewards))
    return Ordered(order, terminated, stops), rewards


def _remark_on_single_steps(table: Table, roles: Roles, settings: DataSettings) -> str:
    """Nothing marks any episodes. Dated rows that share an id may well be episodes, so that is asked about."""
    others = _others(table, roles)
    ids = (name for name in others if is_called_an_id(name) or re.fullmatch(r"(?i).*[\W_](no|number)\.?", name))
    shared = next((name for name in ids if not table.frame[name].is_unique), None)
    dates = roles.get("time") or next((name for name in others if holds_times(table, name)), None)
    if shared and dates and not settings.features:
        raise UserError(
            f"{table.source}: rows have the same {shared}. If each leads to the next, add --columns episode={shared} "
            f"time={dates}. If each is a decision by itself, list the inputs with --features."
        )
    cure = f"If rows follow one another, add --columns episode={shared or 'NAME'}."
    return f"Each row is taken as a decision by itself. {cure}"


def _episode_numbers(table: Table, roles: Roles) -> np.ndarray:
    """With times, they follow the ids' own order, so that neither the rows' order nor the file's format matters."""
    if "episode" not in roles:
        return np.zeros(len(table), np.int64)
    heading = roles["episode"]
    table.require_filled(heading)
    column = table.frame[heading]
    if "time" in roles and column.dtype.kind == "i" and 0 <= column.min() <= column.max() < 2**31:
        return column.to_numpy(np.int64)
    codes, ids = pd.factorize(column)
    if "time" not in roles:
        return codes
    keys = ids.str.pad(ids.str.len().max()) if table.is_text(heading) else ids  # so that 9 comes before 10
    return np.argsort(keys.argsort())[codes]


def _sorted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable order, and the keys in it."""
    bits = len(keys).bit_length()
    if keys.max() >> (63 - bits):
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    packed = np.sort(keys << bits | np.arange(len(keys)))  # ten times as quick as argsort
    return packed & (2**bits - 1), packed >> bits


def _starts_anew(times: np.ndarray, stops: np.ndarray) -> bool:
    """Whether the times count each episode's own steps, in a table that has one episode after another."""
    return bool((np.diff(times) > 0)[~stops[:-1]].all()) and times.max() + 1 < len(times)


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

    A last step that pays unlike all earlier ones is an ending, as in a game of fixed length.
    """
    last = np.flatnonzero(ordered.stops)
    lengths = np.diff(last, prepend=-1)
    at_limit = lengths == lengths.max()
    paid = roles.get("reward") or roles.get("cost")
    rewards = table.numbers(paid, may_be_missing=True)[ordered.order] if paid else np.zeros(len(table))
    is_closing = table.is_blank(roles["action"])[ordered.order]
    is_early = ~ordered.stops & ~np.roll(is_closing, -1)
    early, final = np.nan_to_num(rewards[is_early]), np.nan_to_num(rewards[last[at_limit] - is_closing[last[at_limit]]])
    is_limit = early.any() and (at_limit.sum() > 1 or len(last) == 1)
    if is_limit and len(final) >= FEWEST_ENDINGS:
        is_limit = np.mean((early.min() <= final) & (final <= early.max())) > 0.5
    terminated = ordered.stops.copy()
    terminated[last[at_limit]] = not is_limit
    how = "each episode's last step is taken as a true ending"
    if is_limit:
        how = f"the {at_limit.sum():,} episodes of {lengths.max():,} rows are taken as cut off"
        how += "" if at_limit.all() else ", and the rest as ended"
    remarks.append(f"There is no done column, so {how}. If that is wrong, name one: --columns done=NAME.")
    return terminated


def _refuse_unnamed_endings(table: Table, roles: Roles, ordered: Ordered) -> None:
    """A column that says yes only on episodes' last rows would, as an input, show the policy the outcome."""
    for heading in filter(table.holds_flags, _others(table, roles)):
        try:
            says_yes = table.flags(heading)[ordered.order]
        except UserError:
            continue
        if FEWEST_ENDINGS <= says_yes.sum() == says_yes[ordered.stops].sum() and ordered.stops.mean() < 0.7:
            raise UserError(
                f"{table.source}: {heading} is true only where an episode stops. If it marks true endings, add "
                f"--columns done={heading}. If not, list the inputs with --features."
            )


def _refuse_rows_after_an_ending(table: Table, roles: Roles, order: np.ndarray, goes_on: np.ndarray) -> None:
    follows = np.flatnonzero(goes_on) + 1
    follows = follows[~table.is_blank(roles["action"])[order[follows]]]  # a row without an action only closes it
    if len(follows):
        row, heading = order[follows[0]], roles["episode"]
        cure = "" if "time" in roles else "If the rows are not oldest first, add --columns time=NAME. "
        raise table.fault(
            row,
            f"the {heading} {str(table.frame[heading].iloc[row])[:40]!r} goes on after its ending on "
            f"{table.place(order[follows[0] - 1])}. {cure}If an id may come back as a new episode, add --reused-ids. "
            "If not, mark only each episode's last step as its ending, and delete any rows after it.",
        )


def _refuse_mixed_episodes(table: Table, roles: Roles, ordered: Ordered, settings: DataSettings) -> None:
    """Without an episode column, each row leads to the next. An id that changes on the way shows that it does not."""
    goes_on = np.flatnonzero(~ordered.stops)
    inputs = set(map(table.require, settings.features))
    for heading in _others(table, roles) if len(goes_on) else ():
        if heading in inputs or any(re.fullmatch(r"-?\d*[.,]\d+(e.*)?", cell) for cell in table.sample(heading)):
            continue
        codes = pd.factorize(table.frame[heading], use_na_sentinel=False)[0][ordered.order]
        kinds, changes = codes.max() + 1, goes_on[codes[goes_on] != codes[goes_on + 1]]
        endings = np.bincount(codes, ordered.terminated)
        ends_once = endings.max() == 1 and endings.sum() >= FEW_VALUES and 1.5 * kinds <= len(table)
        if len(changes) and kinds < len(table) and (ends_once or is_called_an_id(heading)):
            raise table.fault(
                ordered.order[changes[0] + 1],
                f"the {heading} changes here, and no episode has ended. If each {heading} has an episode of its "
                f"own, add --columns episode={heading}. If it is an input, list it in --features. "
                "If neither, delete it.",
            )


def _refuse_ties(table: Table, roles: Roles, order: np.ndarray, keys: np.ndarray) -> None:
    for tied in np.flatnonzero(np.diff(keys) == 0)[:1]:
        cure = "Delete a repeated row, or give finer times." if "episode" in roles else "Add --columns episode=NAME."
        raise table.fault(
            order[tied + 1],
            f"the {roles['time']} is the same as on {table.place(order[tied])}, so their order is not known. {cure}",
        )


def _refuse_disorder(table: Table, roles: Roles, ordered: Ordered, settings: DataSettings) -> None:
    """Unless --columns names the time, dates or a count of steps may show that the rows are not oldest first."""
    goes_on = np.flatnonzero(~ordered.stops)
    if not len(goes_on):
        return
    for heading in _others(table, roles):
        are_times = holds_times(table, heading)
        if not (are_times or (is_called_a_clock(heading) and heading not in settings.features)):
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
                f"Name the column that orders them: --columns time={heading}",
            )


def _others(table: Table, roles: Roles) -> list[str]:
    return [heading for heading in table.headings if heading not in roles.values()]
