"""Writes a DataFrame in the format that a file's suffix names."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from qcade_core.errors import UserError
from qcade_core.storage.outputs import replacing

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx", ".jsonl")
MOST_EXCEL_ROWS = 2**20 - 1
_FORMULA = r"[=+\-@\t\r]"
_SIGNED_NUMBER = r"[+-][\d.,]+(?:[eE][+-]?\d+)?%?"


def write_table(frame: "pd.DataFrame", path: Path, separator: str = ",", decimal_mark: str = ".") -> None:
    """Writes the whole file or nothing. Text stays text: a spreadsheet will not run it as a formula."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx" and len(frame) > MOST_EXCEL_ROWS:
        raise UserError(f"A sheet holds at most {MOST_EXCEL_ROWS:,} rows. Give --out a .csv or .parquet file.")
    with replacing(path) as partial:
        if suffix == ".parquet":
            frame.to_parquet(partial, index=False)
        elif suffix == ".jsonl":
            frame.to_json(partial, orient="records", lines=True, date_format="iso", double_precision=15)
        elif suffix == ".xlsx":
            zoned = frame.select_dtypes("datetimetz").astype("str")  # Excel has no time zones
            options = {"options": {"strings_to_formulas": False, "strings_to_urls": False}}
            frame.assign(**zoned).to_excel(partial, index=False, engine="xlsxwriter", engine_kwargs=options)
        else:
            partial.write_bytes(csv_text(frame, "\t" if suffix == ".tsv" else separator, decimal_mark).encode())


def csv_text(frame: "pd.DataFrame", separator: str, decimal_mark: str) -> str:
    inert = frame.apply(_without_formulas).rename(columns=without_formula)
    return inert.to_csv(index=False, sep=separator, decimal=decimal_mark, lineterminator="\n")


def without_formula(cell: str) -> str:
    """Puts an apostrophe before text such as =1+1, which a spreadsheet would run on opening a CSV file."""
    return f"'{cell}" if re.match(_FORMULA, cell) and not re.fullmatch(_SIGNED_NUMBER, cell) else cell


def _without_formulas(column: "pd.Series") -> "pd.Series":
    if column.dtype != "str":
        return column
    suspects = column.str.match(_FORMULA) & ~column.str.fullmatch(_SIGNED_NUMBER)
    return column.mask(suspects, "'" + column)
