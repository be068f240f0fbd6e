"""Opens a file or a DataFrame as a `Table`. The file's suffix says what it is; any other suffix means CSV."""

import csv
import io
import itertools
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from qcade_core.errors import UserError
from qcade_core.machine import available_memory, gigabytes
from qcade_core.tables.names import IN_MEMORY, heading_key
from qcade_core.tables.table import Table

SEPARATORS = ",;\t|"
LINES_SEARCHED_FOR_HEADER = 50
BYTES_SEARCHED_FOR_HEADER = 2**20
MEMORY_FOR_A_BYTE = 4  # of a file, while it is read
PARQUET, JSON_LINES, EXCEL = {".parquet", ".pq"}, {".jsonl", ".ndjson"}, {".xlsx", ".xlsm", ".xls", ".ods"}


class Header(NamedTuple):
    line: int  # counted from 1
    cells: list[str]
    separator: str = ""


def read_table(source: Any, expected: Collection[str]) -> Table:
    """Reads a path, a DataFrame or a dict of columns. Skips empty rows, and any title above the header.

    `expected` are headings that the table is likely to have. The line that has most of them is the header.
    """
    if not isinstance(source, str | os.PathLike):
        return _tidied(Table(IN_MEMORY, _as_frame(source)))
    path = Path(source)
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    size, free = path.stat().st_size, available_memory()
    if size * MEMORY_FOR_A_BYTE > free:
        raise UserError(f"{path} holds {gigabytes(size)}, too much for {gigabytes(free)} of memory. Use a part of it.")
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    try:
        if path.suffix.lower() in EXCEL:
            return _tidied(_read_workbook(path, expected))
        if path.suffix.lower() in PARQUET:
            return _tidied(Table(str(path), _as_frame(pd.read_parquet(path.absolute()))))
        with pa.input_stream(str(path.absolute())) as stream:  # unpacks .gz, .bz2 and .zst
            content = stream.read_buffer()
        if suffixes & JSON_LINES:
            return _tidied(_read_json_lines(path, content))
        return _tidied(_read_csv(path, content, expected))
    except UserError:
        raise
    except (OSError, ValueError, pa.ArrowException, csv.Error) as error:
        raise UserError(f"Cannot read {path}: {_cause(error)}") from None


def find_header(lines: Iterable[str], expected: Collection[str]) -> Header:
    """The line of a CSV file that has most of the `expected` headings, split at the separator that shows them."""
    readings = [
        Header(number, next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), []), separator)
        for number, line in enumerate(itertools.islice(lines, LINES_SEARCHED_FOR_HEADER), 1)
        for separator in SEPARATORS
    ]
    return _likeliest(readings, expected)


def _likeliest(readings: list[Header], expected: Collection[str]) -> Header:
    keys = set(map(heading_key, expected))

    def fit(header: Header) -> tuple[int, int]:
        return len(keys & set(map(heading_key, header.cells))), sum(map(bool, header.cells))

    return max(readings, key=fit, default=Header(1, []))


def _read_csv(path: Path, content: pa.Buffer, expected: Collection[str]) -> Table:
    """Every cell is read as text, so that a name such as 02134 stays as it was typed."""
    from pyarrow import csv as arrow_csv

    top = content[:BYTES_SEARCHED_FOR_HEADER].to_pybytes().splitlines(keepends=True)[:LINES_SEARCHED_FOR_HEADER]
    lines = [line.decode("utf-8-sig") for line in top]
    header = find_header(lines, expected)
    if not any(header.cells):
        raise UserError(f"{path} is empty. Give it a header, and rows under it.")
    body = content[sum(map(len, top[: header.line])) :]
    places, uneven = [str(place) for place in range(len(header.cells))], {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    frame = arrow_csv.read_csv(
        pa.BufferReader(body if len(body) else b"\n"),
        arrow_csv.ReadOptions(column_names=places, use_threads=False, block_size=2**24),  # threads lose row numbers
        arrow_csv.ParseOptions(
            delimiter=header.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
    ).to_pandas()
    if uneven:
        frame.index = np.setdiff1d(np.arange(len(frame) + len(uneven)), np.array(list(uneven)) - 1)
        frame = pd.concat([frame, _padded(path, uneven, header).set_axis(places, axis=1)]).sort_index()
    frame = frame.set_axis(_line_numbers(path, frame, header))
    if any(f'{header.separator} "' in line for line in lines):  # Arrow takes quotes after a space for text
        frame = frame.apply(lambda column: column.str.replace(r'^ +"(.*)"$', r"\1", regex=True))
    title = "".join(lines[: header.line - 1])
    return Table(str(path), frame.set_axis(header.cells, axis=1), "line", header.separator, title)


def _padded(path: Path, texts: dict[int, str], header: Header) -> pd.DataFrame:
    """The rows that leave out their last, empty cells, or have empty cells to spare. `texts` count from 1."""
    width, rows = len(header.cells), []
    for number, text in texts.items():
        cells = next(csv.reader(io.StringIO(text, newline=""), delimiter=header.separator, skipinitialspace=True), [])
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {header.line + number}: there are more cells than the header's {width}. "
                f"Put quotes round a name or number that has {header.separator!r} in it."
            )
        rows.append((cells + [""] * width)[:width])
    return pd.DataFrame(rows, [number - 1 for number in texts], dtype="str")


def _line_numbers(path: Path, frame: pd.DataFrame, header: Header) -> np.ndarray:
    """Where each row begins. A quoted cell may span lines, but one that holds whole rows is an unclosed quote."""
    breaks, swallows = np.zeros(len(frame), int), np.zeros(len(frame), bool)
    for _, column in frame.items():
        rows = np.flatnonzero(column.str.contains("\n", regex=False))
        spanned = column.iloc[rows].str.rstrip().str.count("\n").to_numpy()
        separators = column.iloc[rows].str.count(re.escape(header.separator)).to_numpy()
        breaks[rows] += column.iloc[rows].str.count("\n").to_numpy()
        swallows[rows] |= (spanned > 0) & (separators >= spanned * (frame.shape[1] - 1) / 2 + 1)
    lines = header.line + 1 + np.arange(len(frame)) + np.cumsum(breaks) - breaks
    if swallows.any():
        raise UserError(
            f"{path}, line {lines[swallows.argmax()]}: a quote opens here and takes in the rows after it. "
            "Close that quote, or delete it."
        )
    return lines


def _read_workbook(path: Path, expected: Collection[str]) -> Table:
    """Reads the first sheet that has any of the expected headings, or else the first."""
    from python_calamine import CalamineError

    try:
        sheets = pd.read_excel(path.absolute(), None, header=None, dtype="str", na_filter=False, engine="calamine")
    except CalamineError as error:
        raise ValueError(error) from None
    keys, tables = set(map(heading_key, expected)), []
    for sheet in sheets.values():
        top = sheet.head(LINES_SEARCHED_FOR_HEADER).to_numpy().tolist()
        header = _likeliest([Header(number, cells) for number, cells in enumerate(top, 1)], expected)
        rows = sheet.set_axis(sheet.index + 1).iloc[header.line :].set_axis(header.cells, axis=1)
        tables.append(Table(str(path), rows))
    return max(tables, key=lambda table: bool(keys & set(map(heading_key, table.frame))))


def _read_json_lines(path: Path, content: pa.Buffer) -> Table:
    from pyarrow import json as arrow_json

    frame = _as_frame(arrow_json.read_json(pa.BufferReader(content)).flatten())
    return Table(str(path), frame.set_axis(frame.index + 1), "line")


def _as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame whose rows count from 0. A named index becomes columns, and so do a column's lists."""
    if hasattr(data, "to_pandas"):  # Polars and Arrow
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame | Mapping | list):
        raise UserError(f"A table is a file's path or a DataFrame, not a {type(data).__name__}.")
    frame = pd.DataFrame(data)
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    columns = []
    for name, column in (frame.reset_index(named) if named else frame).reset_index(drop=True).items():
        if column.dtype == object and len(column) and isinstance(column.iloc[0], list | tuple | np.ndarray):
            lists = [() if cell is None else cell for cell in column]
            columns.append(pd.DataFrame(lists).add_prefix(f"{name}_"))
        else:
            columns.append(column.infer_objects())
    return pd.concat(columns, axis=1) if columns else frame


def _tidied(table: Table) -> Table:
    """Without spaces round cells and headings, empty rows, and empty columns that have no heading."""
    columns, is_empty = {}, np.ones(len(table.frame), bool)
    for place, (heading, column) in enumerate(table.frame.items(), 1):
        if column.dtype == object or isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype):
            column = column.astype("str").str.strip().fillna("")
        is_blank = (column == "" if column.dtype == "str" else column.isna()).to_numpy()
        name = str(heading).strip()
        if name in columns:
            raise UserError(f"{table.source}: two columns are called {name}. Rename or delete one.")
        if name or not is_blank.all():
            columns[name or f"Unnamed: {place - 1}"] = column  # as pandas calls it
            is_empty &= is_blank
    frame = pd.DataFrame(columns, copy=False)
    return table.with_frame(frame[~is_empty] if is_empty.any() else frame)


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
        return 'it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8").'
    if isinstance(error, csv.Error) or "straddl" in str(error):
        return "one cell is very long. Look for a quote that is never closed."
    reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
    return f"{reason.rstrip('.')}. Check that it is whole, and that its suffix says what it is."
