"""Recognises columns of dates, and ranks a column of numbers, dates or times from earliest to latest."""

import re
import warnings

import numpy as np
import pandas as pd

from qcade_core.tables.numbers import is_number
from qcade_core.tables.table import DataTable

_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d.*)?"  # 2025-03-31
    r"|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{2,4}(,?[ T].*)?"  # 31/03/25
    r"|(\w+, )?(\w{3,9} \d\d?,|\d\d? \w{3,9}) \d{4}.*"  # March 31, 2025
    r"|(\d\d?[-/.]|[A-Za-z]{3,9}[- ])20\d\d"  # 03.2025
    r"|20\d\d(/\d\d|[- ]?(Q\d|W\d\d))"  # 2025-Q1
)
# pandas would read 03/04/25 as a year first, and Jan-25 as a day, so such forms are listed.
_DAY_FIRST, _MONTH_FIRST = ("%d/%m/%y", "%d.%m.%y", "%d-%m-%y"), ("%m/%d/%y", "%m-%d-%y")
_HOURS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p")
_MONTHS = ("%m.%Y", "%m/%Y", "%m-%Y", "%b-%y", "%b-%Y", "%b %Y", "%B %Y", "%b", "%B")
_DAYS_OF_NAMED_MONTHS = ("%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")


def holds_dates(table: DataTable, heading: str) -> bool:
    if not table.is_text(heading):
        return table.frame[heading].dtype.kind not in "biuf"
    sample = table.sample(heading)
    return bool(sample) and all(map(_DATE.fullmatch, sample))


def time_ranks(table: DataTable, heading: str, date_order: str) -> np.ndarray:
    """Returns each row's rank in time, from 0. Equal times share a rank. `date_order` is the value of --date-order."""
    table.require_filled(heading)
    if not table.is_text(heading):
        return pd.factorize(table.frame[heading], sort=True)[0]
    if not holds_dates(table, heading) and all(is_number(cell) and "/" not in cell for cell in table.sample(heading)):
        return pd.factorize(table.numbers(heading), sort=True)[0]
    codes, cells = pd.factorize(table.frame[heading])
    readings = _readings(cells, date_order)
    whole = [pd.factorize(times, sort=True)[0] for times in readings if not times.hasnans]
    if not whole and cells.str.fullmatch(r"\d{4}[- ]?(Q\d|W\d\d)").all():  # quarters and weeks sort as text
        whole = [pd.factorize(cells, sort=True)[0]]
    if not whole:
        code = int(min(readings, key=lambda times: times.isna().sum()).isna().argmax())
        cure = "Type numbers, or dates all in one form, such as 2025-03-31 or 2025-03-31 14:30."
        raise table.error_at(int(np.argmax(codes == code)), f"the {heading} {cells[code][:40]!r} is not a time. {cure}")
    for other in whole[1:]:
        if (other != whole[0]).any():
            code = int(np.argmax(other != whole[0]))
            raise table.error_at(
                int(np.argmax(codes == code)),
                f"the {heading} {cells[code]!r} may have its day or its month first. "
                "Add --date-order day-first or --date-order month-first.",
            )
    return whole[0][codes]


def _readings(cells: pd.Index, date_order: str) -> list[pd.DatetimeIndex]:
    """Returns the cells parsed as times, once for each format that they may have. A cell that does not fit is NaT."""
    iso = _as_times(cells, "ISO8601")
    if not iso.hasnans:
        return [iso]
    formats = [*_MONTHS, *_DAYS_OF_NAMED_MONTHS]
    for order, days in (("day-first", _DAY_FIRST), ("month-first", _MONTH_FIRST)):
        if date_order in ("auto", order):
            day_first = order == "day-first" and not cells[0][:4].isdigit()
            with warnings.catch_warnings(action="ignore"):
                formats.append(pd.tseries.api.guess_datetime_format(cells[0], day_first) or "ISO8601")
            formats += [day + hour for day in days for hour in _HOURS]
    fitting = [form for form in dict.fromkeys(formats) if not _as_times(cells[:1], form).hasnans]
    return [iso, *(_as_times(cells, form) for form in fitting)]


def _as_times(cells: pd.Index, form: str) -> pd.DatetimeIndex:
    return pd.to_datetime(cells, format=form, errors="coerce", utc=True)
