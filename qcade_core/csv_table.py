"""CSV files as spreadsheets save them and people type them: rows under named columns, and their numbers."""

import contextlib
import csv
import dataclasses
import difflib
import functools
import itertools
import logging
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from qcade_core.errors import UserError
from qcade_core.progress import printable

LARGEST_FILE = 200_000_000
LINES_SEARCHED_FOR_HEADER = 50
SEPARATORS = ",;\t|"
YES = {"1", "1.0", "true", "t", "yes", "y", "x", "done"}
NO = {"", "0", "0.0", "false", "f", "no", "n"}
# What other toolboxes call each column, in lower case and without punctuation or a leading "id" or "is".
# These count only where the column is not there under its own name.
_OTHER_NAMES = {
    "state": "s statefrom fromstate from source sourcestate currentstate observation obs",
    "action": "a act actions choice decision",
    "next_state": "sprime snext s2 stateprime statenext stateto tostate to next target targetstate newstate successor",
    "probability": "p pr proba probabilities transitionprobability transitionprob chance",
    "reward": "r rewards payoff",
    "cost": "costs",
    "episode": "episodes ep trajectory traj",
    "truncated": "timeout timeouts truncation truncations timelimit",
    "done": "done dones terminal terminals terminated terminates end ends ended final",
}
_SYNONYMS = {"nextstate": "next_state", "prob": "probability", "terminal": "done", "terminated": "done"}
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    columns: dict[str, list[str]]  # only those that were asked for, and that the file has
    others: list[tuple[str, list[str]]]  # the rest, each with its heading
    lines: list[int]
    separator: str
    title: str = ""  # what stands above the header

    def select(self, rows: Sequence[int]) -> "Table":
        columns = {name: [cells[row] for row in rows] for name, cells in self.columns.items()}
        return dataclasses.replace(self, columns=columns, lines=[self.lines[row] for row in rows])

    def ignore_other_columns(self) -> None:
        """Names them. One of yes and no is refused, as it most likely means something."""
        for name, cells in self.others:
            said = {cell.lower() for cell in set(cells)}
            numbering = name in ("", "id", "index", "row", "n", "no") and len(said) == len(cells)
            if said <= YES | NO and said - {"", "0"} and not numbering and not name.startswith("note"):
                raise UserError(
                    f"{self.path}: the column {name!r} holds yes and no, and would be ignored. "
                    "If it marks the transitions that end an episode, call it done. If not, call it note."
                )
            groups = [cell for cell in said if re.fullmatch(r"\d{3}(\.\d+)?", cell)]
            if (
                self.separator == ","
                and groups
                and ("" in said or min(groups) < "1")
                and name.startswith(("note", "comment"))
            ):
                raise self.fault(
                    cells.index(min(groups)),
                    f"the {name} {min(groups)!r} looks like the rest of a number. Type 1000 without its comma.",
                )
        if ignored := [repr(name or "(unnamed)") for name, cells in self.others if any(cells)]:
            self.remark(f"ignoring the column{'s' if len(ignored) > 1 else ''} {', '.join(ignored)}.")

    def remark(self, text: str) -> None:
        logging.getLogger("tabular").warning(printable(f"{self.path}: {text}"))

    def fault(self, row: int, text: str) -> UserError:
        cells = {name: self.columns[name][row] for name in ("state", "action") if name in self.columns}
        place = "".join(f", {name} {cell[:60]!r}" for name, cell in cells.items() if cell)
        return UserError(f"{self.path}, line {self.lines[row]}{place}: {text}")

    def names(self, column: str) -> list[str]:
        if "" in (cells := self.columns[column]):
            raise self.fault(cells.index(""), f"the {column} is empty. Fill it in on every row.")
        return cells

    def numbers(self, column: str) -> list[float]:
        cells, mark, known = self.columns[column], self._decimal_mark, {}
        for cell in dict.fromkeys(cells):
            try:
                known[cell] = parse_number(cell, mark)
            except _Ambiguous:
                cure = "Type it without a thousands separator, or with another number of decimals."
                raise self.fault(cells.index(cell), f"the {column} {cell!r} can be read in two ways. {cure}") from None
            except (ValueError, ZeroDivisionError):
                cure = "Type it as 0.8, 80% or 4/5." if column == "probability" else "Type one, such as 0 or -2.5."
                raise self.fault(cells.index(cell), f"the {column} {cell[:40]!r} is not a number. {cure}") from None
        return [known[cell] for cell in cells]

    @functools.cached_property
    def _decimal_mark(self) -> str | None:
        """Needed only for the likes of 1,250. The file's other numbers tell, or else its separator."""
        marks = _decimal_marks(self.columns.get(name, ()) for name in ("probability", "reward", "cost"))
        marks = marks or _decimal_marks(cells for _, cells in self.others if re.fullmatch(r"[-+\d.,eE]*", cells[0]))
        if self.separator == "," and not marks:
            return "."
        return marks.pop() if len(marks) == 1 else None


def _decimal_marks(columns: Iterable[Iterable[str]]) -> set[str]:
    return {
        max(".,", key=cell.rfind)
        for cell in set().union(*columns)
        if re.search(r"[.,]\d", cell) and not any(form.fullmatch(cell) for form in _GROUPED.values())
    }


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str], *, other_names: bool = True, spellcheck: bool = True
) -> Table:
    """Skips what is above the header, and empty rows. A required "a|b" is either one.

    With `other_names`, columns may be called as other toolboxes call them. With `spellcheck`, a column that
    looks like an optional one misspelt is refused.
    """
    with open_text(path) as file:
        top = list(itertools.islice(file, LINES_SEARCHED_FOR_HEADER))
        above, separator, header = _find_header(path, top, required, optional, other_names)
        for name in set(optional) - set(header) if spellcheck else ():
            if close := difflib.get_close_matches(name, header, 1, cutoff=0.7):
                raise UserError(f"{path}, line {above}: unknown column {close[0]!r}. Did you mean {name}?")
        rows = _rows(path, itertools.chain(top[above:], file), separator, above)
        table = _collect(path, rows, header, "|".join([*required, *optional]).split("|"), separator)
    return dataclasses.replace(table, title="".join(top[: above - 1]))


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A text file, with a message for each way in which reading it can fail."""
    try:
        if not path.is_file():
            raise UserError(f"There is no file {path}. Check the path.")
        if path.stat().st_size > LARGEST_FILE:
            raise UserError(f"{path} is over {LARGEST_FILE // 10**6} MB. Give its numbers as arrays instead.")
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").') from None
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def has_header(top: list[str], required: Sequence[str]) -> bool:
    """Whether one of a file's first lines names all the required columns, or all but one."""
    return len(_missing(_likeliest_header(top, required, required)[2], required)) <= 1


def _missing(header: list[str], required: Sequence[str]) -> list[str]:
    return [name for name in required if not set(name.split("|")) & set(header)]


def _likeliest_header(top: list[str], required: Sequence[str], sought: Sequence[str]) -> tuple[int, str, list[str]]:
    readings = [
        (number, separator, _column_names(line[:10_000], separator, sought))
        for number, line in enumerate(top, 1)
        for separator in SEPARATORS
    ]
    return min(readings, key=lambda reading: len(_missing(reading[2], required)), default=(0, "", []))


def _find_header(
    path: Path, top: list[str], required: Sequence[str], optional: Sequence[str], other_names: bool
) -> tuple[int, str, list[str]]:
    """The header's line number, its separator, and its column names."""
    number, separator, header = _likeliest_header(top, required, [*required, *optional] if other_names else [])
    expected = ",".join(name.split("|")[0] for name in required)
    if len(lacking := _missing(header, required)) == len(required):
        raise UserError(f"{path} has no header. Begin it with the line: {expected}")
    if lacking:
        raise UserError(
            f"{path}, line {number}: there is no {lacking[0].split('|')[0]} column. The header is: {expected}"
        )
    for name in "|".join([*required, *optional]).split("|"):
        if header.count(name) > 1:
            raise UserError(f"{path}, line {number}: two columns are called {name}. Delete one.")
    return number, separator, header


def _column_names(line: str, separator: str, wanted: Sequence[str]) -> list[str]:
    """Our names for a header's cells. Each `wanted` column that it lacks is sought under its other names."""
    cells = next(csv.reader([line.rstrip("\r\n")], delimiter=separator, skipinitialspace=True), [])
    names = [re.sub(r"[\W_]+", "_", cell.lower()).strip("_") for cell in cells]
    names = [_SYNONYMS.get(name, name) for name in names]
    for place, cell in enumerate(cells if wanted else ()):
        if re.fullmatch(r"(s|state)['’′]", cell.strip().lower()):
            names[place] = "next_state"
    for choices in (column.split("|") for column in wanted):
        if not set(choices) & set(names):
            known = {other: name for name in choices for other in [name, *_OTHER_NAMES.get(name, "").split()]}
            names = [known.get(re.sub(r"^i[ds]|_id$|_", "", name), name) for name in names]
    return names


def _rows(path: Path, lines: Iterator[str], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield above + reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {above + reader.line_num}: {error}. Look for an unclosed quote.") from None


def _collect(
    path: Path, rows: Iterator[tuple[int, list[str]]], header: list[str], wanted: list[str], separator: str
) -> Table:
    width = max(place for place, name in enumerate(header) if name) + 1
    columns: list[list[str]] = [[] for _ in range(width)]
    lines = []
    for line, cells in rows:
        if len(cells) != width:
            if any(cells[width:]):
                raise UserError(
                    f"{path}, line {line}: there are more cells than the header's {width}. "
                    f"Put quotes round a name or number that has {separator!r} in it."
                )
            cells += [""] * (width - len(cells))
        lines.append(line)
        for cell, column in zip(cells, columns, strict=False):
            column.append(sys.intern(unicodedata.normalize("NFC", cell)))  # a large file repeats itself
    if not lines:
        raise UserError(f"{path} has no rows under its header. Add some.")
    named = list(zip(header, columns, strict=False))
    others = [(name, column) for name, column in named if name not in wanted]
    return Table(path, {name: column for name, column in named if name in wanted}, others, lines, separator)


class _Ambiguous(ValueError):
    """1,250 or 1.250, with nothing to tell a decimal mark from a thousands separator."""


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """As people type one: 0.8, 0,8, 80%, 4/5 or 1,250.5. `decimal_mark` settles the likes of 1,250."""
    text = cell.replace("−", "-").strip()
    if text.count("/") == 1:
        above, below = (parse_number(part, decimal_mark) for part in text.split("/"))
        return above / below
    if text.endswith("%") and text.count("%") == 1:
        return float(f"{parse_number(text[:-1], decimal_mark) / 100:.15g}")  # so that 0.7% is exactly 0.007
    text = re.sub(r"^\((\d.*)\)$", r"-\1", text)  # an accountant's minus
    text = re.sub(r"(?<=\d)[\s'’](?=\d{3}(\D|$))", "", text)
    if any(form.fullmatch(text) for form in _GROUPED.values()):
        if text.count(".") + text.count(",") > 1:
            decimal_mark = "," if "." in text else "."
        elif decimal_mark is None:
            raise _Ambiguous
    else:
        decimal_mark = max(".,", key=text.rfind)
    whole, mark, decimals = text.partition(decimal_mark)
    if _GROUPED[grouping := "," if decimal_mark == "." else "."].fullmatch(whole):
        whole = whole.replace(grouping, "")
    if not math.isfinite(number := float(whole + "." * len(mark) + decimals)):
        raise ValueError(cell)
    return number
