"""Parses numbers as people type them, such as 0.8, 0,8, 80%, 4/5, $5 or 1,250.5."""

import itertools
import math
import re
from collections.abc import Iterable

PLAIN_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?")  # not 02134 or 1,1
ENOUGH_MARKS = 20
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}  # 1.250 and 1,250


class AmbiguousNumber(ValueError):
    """Signals a number such as 1,250 or 1.250, whose mark may be a decimal mark or a thousands separator."""


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Returns the number in a cell, or raises ValueError. `decimal_mark` decides unclear cases such as 1,250."""
    text = re.sub(r"\s?[$€£¥]\s?", "", cell.replace("−", "-")).strip()
    if text.count("/") == 1:
        above, below = (parse_number(part, decimal_mark) for part in text.split("/"))
        if below == 0:
            raise ValueError(cell)
        return above / below
    if text.endswith("%") and text.count("%") == 1:
        return float(f"{parse_number(text[:-1], decimal_mark) / 100:.15g}")  # so that 0.7% is exactly 0.007
    text = re.sub(r"^\((\d.*)\)$", r"-\1", text)  # an accountant's minus
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(\D|$))", "", text)
    if not _is_grouped(text):
        decimal_mark = _last_mark(text)
    elif text.count(".") + text.count(",") > 1:
        decimal_mark = "," if "." in text else "."
    elif decimal_mark is None:
        raise AmbiguousNumber
    whole, mark, decimals = text.partition(decimal_mark)
    grouping = "," if decimal_mark == "." else "."
    if _GROUPED[grouping].fullmatch(whole):
        whole = whole.replace(grouping, "")
    number = float(whole + "." * len(mark) + decimals)
    if not math.isfinite(number) or "_" in text:  # Python would read the name 1_2 as 12
        raise ValueError(cell)
    return number


def is_number(cell: str) -> bool:
    if PLAIN_NUMBER.fullmatch(cell):  # many times quicker
        return True
    try:
        parse_number(cell, ".")
    except ValueError:
        return False
    return True


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """Returns the set of decimal marks ("." or ",") that these cells use, ignoring unclear cells such as 1,250."""
    digits = (cell.strip("$€£¥%()− ") for cell in cells if re.search(r"[.,]\d", cell) and is_number(cell))
    return set(itertools.islice((_last_mark(text) for text in digits if not _is_grouped(text)), ENOUGH_MARKS))


def _is_grouped(text: str) -> bool:
    return any(form.fullmatch(text) for form in _GROUPED.values())


def _last_mark(text: str) -> str:
    return max(".,", key=text.rfind)
