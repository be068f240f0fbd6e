"""Writes a DataFrame as CSV, TSV, Parquet, Excel or JSON lines."""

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
    """Writes a DataFrame atomically, in the format of the path's suffix. No text is written as a formula."""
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
    """Returns a DataFrame as CSV text, with quotes only round the cells that need them.

    Joining the cells with Arrow is several times faster than `to_csv`, and Arrow's own CSV writer would quote all text.
    """
    import pandas as pd
    import pyarrow as pa
    from pyarrow import compute

    def cells(column: pd.Series) -> pa.Array:
        if column.dtype.kind in "iuf":
            text = pd.Series(pa.array(column).cast(pa.large_string()), dtype="str").str.replace(".", decimal_mark)
        else:
            text = column.astype("str")
            suspects = text.str.match(_FORMULA)
            text = text.mask(suspects, text[suspects].map(without_formula))
        needs_quotes = text.str.contains(f'["\r\n{separator}]')
        if needs_quotes.any():
            text = text.mask(needs_quotes, '"' + text.str.replace('"', '""') + '"')
        return pa.array(text.fillna(""), pa.large_string())

    columns = [cells(column) for _, column in frame.items()]
    rows = compute.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
    return "\n".join([separator.join(cells(frame.columns.to_series()).to_pylist()), *rows.to_pylist(), ""])


def without_formula(cell: str) -> str:
    """Puts an apostrophe before text such as =1+1, which a spreadsheet would run on opening a CSV file."""
    return f"'{cell}" if re.match(_FORMULA, cell) and not re.fullmatch(_SIGNED_NUMBER, cell) else cell
