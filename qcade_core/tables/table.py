"""Defines `DataTable`, which reads a table's columns as numbers, names or flags, and names the line of a bad cell."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Collection
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from qcade_core.errors import UserError, did_you_mean
from qcade_core.tables.messages import first_few
from qcade_core.tables.names import as_clean_name, as_name, heading_key
from qcade_core.tables.numbers import AmbiguousNumber, decimal_marks, parse_number

YES = re.compile(r"1([.,]0+)?|true|t|yes|y|x|done", re.IGNORECASE)
NO = re.compile(r"0([.,]0+)?|false|f|no|n|nan?|null|", re.IGNORECASE)
MISSING = ("", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "<NA>", "-", "?")  # among numbers
CELLS_SAMPLED = 500
FEW_VALUES = 20
HEADINGS_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class DataTable:
    """Holds a table's cells with their source, so that an error can name the file and the line."""

    source: str  # the file's path
    frame: pd.DataFrame  # its index holds each row's number in the file. A blank cell of text is ""
    unit: str = "row"  # or "line", or "record"
    separator: str = ""  # of a CSV file
    title: str = ""  # what stands above the header
    name_columns: Collection[str] = ()  # these hold names, so a comma in them is no decimal mark

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def headings(self) -> list[str]:
        return list(self.frame.columns)

    def with_frame(self, frame: pd.DataFrame) -> Self:
        return dataclasses.replace(self, frame=frame)

    def find(self, name: str) -> str | None:
        """Returns the heading that matches `name`, ignoring letter case, spaces and punctuation, or None."""
        if name in self.frame.columns:
            return name
        found = [heading for heading in self.headings if heading_key(heading) == heading_key(name)]
        if len(found) > 1:
            raise UserError(f"{self.source}: both {found[0]!r} and {found[1]!r} could be {name}. Rename one.")
        return found[0] if found else None

    def require(self, name: str) -> str:
        """Returns the heading that matches `name` as `find` does, but raises an error if there is none."""
        heading = self.find(name)
        if heading is None:
            hint = did_you_mean(name, self.headings) or f" {self.list_headings()}"
            raise UserError(f"{self.source} has no column {name!r}.{hint}")
        return heading

    def list_headings(self) -> str:
        return f"Its columns are: {first_few(self.headings, HEADINGS_SHOWN)}."

    def place(self, row: int) -> str:
        """Returns where a row is in its file, such as "line 12"."""
        return f"{self.unit} {self.frame.index[row]}"

    def error_at(self, row: int, text: str) -> UserError:
        """Returns an error with the message `text`, which also names the file, the row, and its state and action."""
        cells = {name: self.frame[name].iloc[row] for name in ("state", "action") if name in self.frame.columns}
        named = "".join(f", {name} {as_name(cell)[:60]!r}" for name, cell in cells.items() if as_name(cell))
        return UserError(f"{self.source}, {self.place(row)}{named}: {text}")

    def refuse_first(self, rows: np.ndarray, text: str) -> None:
        """Raises an error at the first of the row numbers `rows`, unless there are none."""
        if len(rows):
            raise self.error_at(rows[0], text)

    def require_rows(self) -> None:
        if not len(self):
            raise UserError(f"{self.source} has no rows under its header. Add some.")

    def is_text(self, heading: str) -> bool:
        return self.frame[heading].dtype == "str"

    def is_blank(self, heading: str) -> np.ndarray:
        column = self.frame[heading]
        return (column == "" if self.is_text(heading) else column.isna()).to_numpy()

    def require_filled(self, heading: str) -> None:
        blanks = np.flatnonzero(self.is_blank(heading))
        self.refuse_first(blanks, f"the {heading} is empty. Fill it in, or delete the row.")

    def sample(self, heading: str) -> list[str]:
        """Returns about 500 cells from all over a column, as text, leaving out missing values."""
        if heading not in self._samples:
            column = self.frame[heading]
            cells = column.iloc[:: 1 + len(self) // CELLS_SAMPLED].dropna().tolist()
            if len(cells) < len(self) and len(set(cells)) <= FEW_VALUES and self.is_text(heading):
                counts = column.value_counts().head(CELLS_SAMPLED)  # make sure that rare words are sampled
                cells = counts.index.repeat(np.maximum(counts * CELLS_SAMPLED // len(self), counts.clip(0, 2))).tolist()
            self._samples[heading] = [cell for cell in map(as_name, cells) if cell not in MISSING]
        return self._samples[heading]

    @functools.cached_property
    def _samples(self) -> dict[str, list[str]]:
        return {}

    def names(self, heading: str) -> tuple[np.ndarray, list[str]]:
        """Returns a code for each row of a column, and the list of distinct names that the codes refer to.

        A blank cell has the name "".
        """
        codes, values = pd.factorize(self.frame[heading], use_na_sentinel=False)
        names = list(map(as_clean_name, values.tolist()))
        merged, distinct = pd.factorize(np.array(names, object))
        return merged.astype(np.int32)[codes], distinct.tolist()

    def cells(self, heading: str) -> list[str]:
        codes, names = self.names(heading)
        return np.array(names, object)[codes].tolist()

    def holds_flags(self, heading: str) -> bool:
        return all(YES.fullmatch(cell) or NO.fullmatch(cell) for cell in set(self.sample(heading)))

    def flags(self, heading: str) -> np.ndarray:
        """Reads a column of yes and no as booleans. A blank means no."""
        if self.frame[heading].dtype == bool:
            return self.frame[heading].to_numpy()
        codes, names = self.names(heading)
        for code, name in enumerate(names):
            if not (YES.fullmatch(name) or NO.fullmatch(name)):
                row = int(np.argmax(codes == code))
                raise self.error_at(row, f"{heading} is {name[:40]!r}. Type 1 or 0, true or false, or yes or no.")
        return np.array([bool(YES.fullmatch(name)) for name in names], bool)[codes]

    def numbers(self, heading: str, *, may_be_missing: bool = False) -> np.ndarray:
        """Reads a column as floats. A missing value is NaN if `may_be_missing`, and otherwise an error."""
        column = self.frame[heading]
        numbers = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "biuf" else self._parsed(heading)
        wrong = np.isinf(numbers) if may_be_missing else ~np.isfinite(numbers)
        if wrong.any():
            raise self._not_a_number(int(wrong.argmax()), heading)
        return numbers

    def _parsed(self, heading: str) -> np.ndarray:
        text, mark = self.frame[heading].astype("str"), self.decimal_mark(heading)
        is_missing = text.isin(MISSING)
        if is_missing.any():
            text = text.mask(is_missing)
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow reads plain numbers a hundred times as quickly
            if mark == "." or not text.str.contains(".", regex=False).any():
                plain = text.str.replace(",", ".") if mark == "," else text
                return pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)
        codes, cells = pd.factorize(text)
        numbers = np.full(len(cells) + 1, np.nan)  # a missing cell has the code -1
        for code, cell in enumerate(cells):
            try:
                numbers[code] = parse_number(cell, mark)
            except AmbiguousNumber:
                cure = "Type it without a thousands separator, or with another number of decimals."
                row = int(np.argmax(codes == code))
                raise self.error_at(row, f"the {heading} {cell!r} can be read in two ways. {cure}") from None
            except ValueError:
                raise self._not_a_number(int(np.argmax(codes == code)), heading) from None
        return numbers[codes]

    def _not_a_number(self, row: int, heading: str) -> UserError:
        cell: Any = self.frame[heading].iloc[row]
        found = "is empty" if pd.isna(cell) or cell == "" else f"{str(cell)[:40]!r} is not a number"
        return self.error_at(row, f"the {heading} {found}. Type a number, such as 0, -2.5, 80% or 4/5.")

    def decimal_mark(self, heading: str = "") -> str | None:
        """Returns the decimal mark ("." or ",") of a column or of the whole table, or None if it is unclear.

        The column's own numbers decide first, then the other columns' numbers, and then the file's separator.
        """
        marks = decimal_marks(dict.fromkeys(self.sample(heading))) if heading else set()
        marks = marks or self._decimal_marks or set("." if self.separator in ("", ",") else "")
        return min(marks) if len(marks) == 1 else None

    @functools.cached_property
    def _decimal_marks(self) -> set[str]:
        texts = [heading for heading in self.headings if self.is_text(heading) and heading not in self.name_columns]
        return set().union(*(decimal_marks(dict.fromkeys(self.sample(heading))) for heading in texts))
