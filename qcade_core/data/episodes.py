"""Sorts a table's rows into episodes, and finds where each episode ends or is cut off."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from qcade_core.config import DataSettings
from qcade_core.data.features import holds_times, is_called_a_time, is_called_an_id, may_be_an_id
from qcade_core.data.roles import Roles
from qcade_core.errors import UserError
from qcade_core.tables.names import heading_key
from qcade_core.tables.table import FEW_VALUES, DataTable
from qcade_core.tables.times import time_ranks

FEWEST_ENDINGS = 10  # with fewer, a pattern in the last rows could be chance


class EpisodeOrder(NamedTuple):
    order: np.ndarray  # the table's rows. The other arrays are in this order
    terminated: np.ndarray
    stops: np.ndarray  # an episode's last row, whether it ended or was cut off


def order_rows(
    table: DataTable, roles: Roles, settings: DataSettings, has_next: bool, remarks: list[str]
) -> EpisodeOrder:
    """Returns the order of the table's rows by episode and time, and where episodes stop. Refuses an unclear order.

    `has_next` says that each row holds its own next observation. Any assumption made is appended to `remarks`.
    """
    if not (has_next or roles.keys() & {"done", "truncated", "episode"}):
        remarks.append(_remark_on_single_steps(table, roles, settings))
        return EpisodeOrder(np.arange(len(table)), *np.ones((2, len(table)), bool))
    terminated, truncated = _ending_flags(table, roles)
    ids = _episode_numbers(table, roles)
    times = time_ranks(table, roles["time"], settings.date_order) if "time" in roles else np.zeros_like(ids)
    if "episode" not in roles and _times_restart(times, terminated | truncated):
        times = np.arange(len(table))
    span = times.max() + 1
    order, keys = _sorted(ids * span + times)
    is_last, terminated, truncated = np.diff(keys // span, append=-1) != 0, terminated[order], truncated[order]
    ordered = EpisodeOrder(order, terminated, terminated | truncated | is_last)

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
    table: DataTable, ordered: EpisodeOrder, acts: np.ndarray, rewards: np.ndarray, keep_cut: bool
) -> tuple[EpisodeOrder, np.ndarray]:
    """Removes closing rows, which have no action and only show an episode's last observation.

    A closing row's reward and ending move to the step before it. With `keep_cut`, the closing row of a truncated
    episode stays, as that step's next observation. Returns the new order, and the rewards in that order.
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
    if np.nan_to_num(rewards[acts]).any():  # otherwise closing rows hold the only rewards
        closes &= paid == 0
    cure = "Fill it in, with a name such as none if nothing was done."
    table.refuse_first(order[closing[~closes]], f"the action is empty. {cure}")
    terminated, stops = terminated.copy(), stops.copy()
    rewards[closing - 1] += paid
    rewards[closing] = 0
    terminated[closing - 1] |= terminated[closing]
    is_kept = ~terminated[closing - 1] & keep_cut
    stops[closing - 1], stops[closing] = ~is_kept, True
    order, terminated, stops, rewards = (np.delete(a, closing[~is_kept]) for a in (order, terminated, stops, rewards))
    return EpisodeOrder(order, terminated, stops), rewards


def _remark_on_single_steps(table: DataTable, roles: Roles, settings: DataSettings) -> str:
    """Returns the remark that each row is taken as a one-step episode, for a table that marks no episodes.

    Raises an error instead if dated rows share an id, because such rows are probably longer episodes.
    """
    others = _without_a_role(table, roles)
    shared = next((name for name in others if may_be_an_id(name) and not table.frame[name].is_unique), None)
    dates = roles.get("time") or next((name for name in others if holds_times(table, name)), None)
    if shared and dates and not settings.features:
        raise UserError(
            f"{table.source}: rows have the same {shared}. If each leads to the next, add --columns episode={shared} "
            f"time={dates}. If each is a decision by itself, list the inputs with --features."
        )
    cure = f"If rows follow one another, add --columns episode={shared or 'NAME'}."
    return f"Each row is taken as a decision by itself. {cure}"


def _episode_numbers(table: DataTable, roles: Roles) -> np.ndarray:
    """Returns an episode number for each row.

    If the table has times, the numbers follow the sorted ids, so that they do not depend on the order of the rows.
    """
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
    """Returns the stable sort order of the integers `keys`, and the sorted keys."""
    bits = len(keys).bit_length()
    if keys.max() >> (63 - bits):
        order = np.argsort(keys, kind="stable")
        return order, keys[order]
    packed = np.sort(keys << bits | np.arange(len(keys)))  # ten times as quick as argsort
    return packed & (2**bits - 1), packed >> bits


def _times_restart(times: np.ndarray, stops: np.ndarray) -> bool:
    """Returns whether the times rise within each episode and are used again in others, as step counts are."""
    return bool((np.diff(times) > 0)[~stops[:-1]].all()) and times.max() + 1 < len(times)


def _ending_flags(table: DataTable, roles: Roles) -> tuple[np.ndarray, np.ndarray]:
    """Returns two masks over the rows: the true endings, and the steps at which a time limit cut the episode off."""
    done, truncated = (
        table.flags(roles[role]) if role in roles else np.zeros(len(table), bool) for role in ("done", "truncated")
    )
    # The old Gym's `done` marks time limits too. Gymnasium's `terminated` is an ending, whatever `truncated` says.
    if heading_key(roles.get("done")) == "done" and done[truncated].all():
        return done & ~truncated, truncated
    return done, truncated


def _endings_by_length(table: DataTable, roles: Roles, ordered: EpisodeOrder, remarks: list[str]) -> np.ndarray:
    """Returns a mask of the true endings for a table that has no `done` column, and adds a remark on the guess.

    Episodes that share the greatest length are taken as cut off by a time limit, and the shorter ones as ended. If the
    last steps' rewards are unlike all earlier rewards, as in a game of fixed length, every episode has ended.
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


def _refuse_unnamed_endings(table: DataTable, roles: Roles, ordered: EpisodeOrder) -> None:
    """Raises an error if a column without a role is true only on the last rows of episodes.

    Such a column probably marks endings, and as an input it would show the policy the outcome.
    """
    for heading in filter(table.holds_flags, _without_a_role(table, roles)):
        try:
            says_yes = table.flags(heading)[ordered.order]
        except UserError:
            continue
        if FEWEST_ENDINGS <= says_yes.sum() == says_yes[ordered.stops].sum() and ordered.stops.mean() < 0.7:
            raise UserError(
                f"{table.source}: {heading} is true only where an episode stops. If it marks true endings, add "
                f"--columns done={heading}. If not, list the inputs with --features."
            )


def _refuse_rows_after_an_ending(table: DataTable, roles: Roles, order: np.ndarray, goes_on: np.ndarray) -> None:
    follows = np.flatnonzero(goes_on) + 1
    follows = follows[~table.is_blank(roles["action"])[order[follows]]]  # a row without an action only closes it
    if len(follows):
        row, heading = order[follows[0]], roles["episode"]
        cure = "" if "time" in roles else "If the rows are not oldest first, add --columns time=NAME. "
        raise table.error_at(
            row,
            f"the {heading} {str(table.frame[heading].iloc[row])[:40]!r} goes on after its ending on "
            f"{table.place(order[follows[0] - 1])}. {cure}If an id may come back as a new episode, add --reused-ids. "
            "If not, mark only each episode's last step as its ending, and delete any rows after it.",
        )


def _refuse_mixed_episodes(table: DataTable, roles: Roles, ordered: EpisodeOrder, settings: DataSettings) -> None:
    """Raises an error if an id changes from one row to the next within what would be read as one episode."""
    goes_on = np.flatnonzero(~ordered.stops)
    inputs = set(map(table.require, settings.features))
    for heading in _without_a_role(table, roles) if len(goes_on) else ():
        if heading in inputs or any(re.fullmatch(r"-?\d*[.,]\d+(e.*)?", cell) for cell in table.sample(heading)):
            continue
        codes = pd.factorize(table.frame[heading], use_na_sentinel=False)[0][ordered.order]
        kinds, changes = codes.max() + 1, goes_on[codes[goes_on] != codes[goes_on + 1]]
        endings = np.bincount(codes, ordered.terminated)
        ends_once = endings.max() == 1 and endings.sum() >= FEW_VALUES and 1.5 * kinds <= len(table)
        if len(changes) and kinds < len(table) and (ends_once or is_called_an_id(heading)):
            raise table.error_at(
                ordered.order[changes[0] + 1],
                f"the {heading} changes here, and no episode has ended. If each {heading} has an episode of its "
                f"own, add --columns episode={heading}. If it is an input, list it in --features. "
                "If neither, delete it.",
            )


def _refuse_ties(table: DataTable, roles: Roles, order: np.ndarray, keys: np.ndarray) -> None:
    ties = np.flatnonzero(np.diff(keys) == 0)
    if len(ties):
        cure = "Delete a repeated row, or give finer times." if "episode" in roles else "Add --columns episode=NAME."
        problem = f"the {roles['time']} is the same as on {table.place(order[ties[0]])}, so their order is not known."
        raise table.error_at(order[ties[0] + 1], f"{problem} {cure}")


def _refuse_disorder(table: DataTable, roles: Roles, ordered: EpisodeOrder, settings: DataSettings) -> None:
    """Raises an error if a column of dates or step counts goes backwards within an episode."""
    goes_on = np.flatnonzero(~ordered.stops)
    if not len(goes_on):
        return
    for heading in _without_a_role(table, roles):
        are_times = holds_times(table, heading)
        if not (are_times or (is_called_a_time(heading) and heading not in settings.features)):
            continue
        try:
            times = time_ranks(table, heading, settings.date_order)[ordered.order]
        except UserError:  # a column with gaps or words is not what orders the rows
            continue
        changes = times[goes_on + 1] - times[goes_on]
        falls = goes_on[changes < 0]
        if len(falls) and (are_times or len(falls) > 0.3 * len(goes_on)):  # a weekday goes back once a week
            raise table.error_at(
                ordered.order[falls[0] + 1],
                f"the {heading} goes back within an episode, so the rows are not oldest first. "
                f"Name the column that orders them: --columns time={heading}",
            )


def _without_a_role(table: DataTable, roles: Roles) -> list[str]:
    return [heading for heading in table.headings if heading not in roles.values()]
