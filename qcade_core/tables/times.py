"""Puts a column of numbers, dates or times in order."""

import re
import warnings

import numpy as np
import pandas as pd

from qcade_core.tables.numbers import is_number
from qcade_core.tables.table import Table

_DATE = re.compile(r"\d{4}-\d\d(-\d\d.*)?|\d{1,4}([-/.])(\d\d?|[A-Za-z]{3})\2\d{2,4}([ T].*)?|\w{3,9} \d\d?, \d{4}.*")
# pandas would read 03/04/25 as a year first, and Jan-25 as a day, so such forms are listed.
_DAY_FIRST = ("%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%d/%m/%y %H:%M")
_MONTH_FIRST = ("%m/%d/%y", "%m-%d-%y", "%m/%d/%y %H:%M")
_WITH_MONTH_NAMES = ("%d-%b-%y", "%b-%y", "%b %Y", "%B %Y", "%b", "%B")


def holds_dates(table: Table, heading: str) -> bool:
    if not table.is_text(heading):
        return not pd.api.types.is_numeric_dtype(table.frame[heading])
    sample = table.sample(heading)
    return bool(sample) and all(map(_DATE.fullmatch, sample))


def time_ranks(table: Table, heading: str, date_order: str) -> np.ndarray:
    """Numbers the column's different times from 0, earliest first. `date_order` is a value of --date-order."""
    table.require_filled(heading)
    if not table.is_text(heading):
        return pd.factorize(table.frame[heading], sort=True)[0]
    if all(is_number(cell) and "/" not in cell for cell in table.sample(heading)):
        return pd.factorize(table.numbers(heading), sort=True)[0]
    codes, cells = pd.factorize(table.frame[heading])
    readings = _readings(cells, date_order)
    whole = [pd.factorize(times, sort=True)[0] for times in readings if not times.hasnans]
    if not whole and cells.str.fullmatch(r"\d{4}[- ]?(Q\d|W\d\d)").all():  # quarters and weeks sort as text
        whole = [pd.factorize(cells, sort=True)[0]]
    if not whole:
        code = int(min(readings, key=lambda times: times.isna().sum()).isna().argmax())
        cure = "Type numbers, or dates all in one form, such as 2025-03-31 or 2025-03-31 14:30."
        raise table.fault(int(np.argmax(codes == code)), f"the {heading} {cells[code][:40]!r} is not a time. {cure}")
    for other in whole[1:]:
        if (other != whole[0]).any():
            code = int(np.argmax(other != whole[0]))
            raise table.fault(
                int(np.argmax(codes == code)),
                f"the {heading} {cells[code]!r} may have its day or its month first. "
                "Add --date-order day-first or --date-order month-first.",
            )
    return whole[0][codes]


def _readings(cells: pd.Index, date_order: str) -> list[pd.DatetimeIndex]:
    """The cells as times, under each format that they may have. A cell that does not fit a format is NaT."""
    iso = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
    if not iso.hasnans:
        return [iso]
    formats = [*_WITH_MONTH_NAMES]
    for order, known in (("day-first", _DAY_FIRST), ("month-first", _MONTH_FIRST)):
        if date_order in ("auto", order):
            day_first = order == "day-first" and not cells[0][:4].isdigit()
            with warnings.catch_warnings(action="ignore"):
                formats += [*known, pd.tseries.api.guess_datetime_format(cells[0], day_first) or "ISO8601"]
    return [iso, *(pd.to_datetime(cells, format=form, errors="coerce", utc=True) for form in dict.fromkeys(formats))]
