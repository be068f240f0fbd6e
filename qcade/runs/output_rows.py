"""Prepares an input table's rows for `qcade predict` to write out again, with their numbers and dates restored."""

from pathlib import Path

import pandas as pd

from qcade_core.tables.reading import EXCEL, LINES_SEARCHED_FOR_HEADER, PARQUET
from qcade_core.tables.table import DataTable

_NUMBER = r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?(?:[eE]-\d+)?"  # not a code such as 02134, nor a long id
_DATE = r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d)?"


def rows_to_write(table: DataTable, suffix: str) -> pd.DataFrame:
    """Returns the table's rows with the column types that suit an output file ending in `suffix`."""
    source = Path(table.source).absolute()
    kind = source.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return table.frame.apply(_without_midnight) if kind in EXCEL and len(table) else table.frame
    if suffix in PARQUET and kind in PARQUET:
        frame = pd.read_parquet(source, dtype_backend="pyarrow")
        return frame.reset_index([name for name in frame.index.names if name not in (None, *frame)])
    original = _cells_of_workbook(source, table) if suffix in EXCEL and kind in EXCEL else None
    if original is not None:
        return original
    texts = {heading: cells.mask(cells == "") for heading, cells in table.frame.items() if table.is_text(heading)}
    if table.separator or kind in EXCEL:
        mark, has_dates = table.decimal_mark() or ".", suffix != ".jsonl"
        texts = {heading: _with_inferred_type(cells, mark, has_dates) for heading, cells in texts.items()}
    return pd.DataFrame(dict(table.frame.items()) | texts)


def _without_midnight(cells: pd.Series) -> pd.Series:
    """Removes " 00:00:00" from dates, which reading a workbook adds to them."""
    return cells.str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1", regex=True) if cells.dtype == "str" else cells


def _cells_of_workbook(path: Path, table: DataTable) -> pd.DataFrame | None:
    named = [heading for heading in table.headings if not heading.startswith("Unnamed: ")]
    for sheet in pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine").values():
        for header in sheet.head(LINES_SEARCHED_FOR_HEADER).to_numpy().tolist():
            names = (" ".join(str(cell).split()) for cell in header)
            if [name for name in names if name] == named:
                return sheet.iloc[table.frame.index - 1].set_axis(header, axis=1)
    return None


def _with_inferred_type(cells: pd.Series, decimal_mark: str, has_dates: bool) -> pd.Series:
    """Converts a column of text to numbers, booleans or dates if every filled cell is of that kind."""
    filled = cells.dropna()

    def all_match(pattern: str) -> bool:
        may_match = len(filled) and filled.head(100).str.fullmatch(pattern).all()  # a quick first test
        return bool(may_match and filled.str.fullmatch(pattern).all())

    if all_match(_NUMBER.replace(r"\.", f"[{decimal_mark}]")):
        numbers = cells.str.replace(decimal_mark, ".").astype("double[pyarrow]")
        return numbers.astype("Int64") if all_match(r"-?\d+") else numbers.astype(float)
    if all_match("(?i:true|false)"):
        return (cells.str.lower() == "true").astype("boolean").mask(cells.isna())
    if has_dates and all_match(_DATE):
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce")
        return (
            dates if dates.count() == len(filled) and dates.dt.year.min() >= 1900 else cells
        )  # Excel has no earlier dates
    return cells
