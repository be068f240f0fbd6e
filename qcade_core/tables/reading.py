"""Opens a file or a DataFrame as a `DataTable`. The suffix gives a file's format, and an unknown suffix means CSV."""

import contextlib
import csv
import io
import itertools
import json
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
from qcade_core.tables.messages import warn
from qcade_core.tables.names import IN_MEMORY, heading_key
from qcade_core.tables.table import DataTable

SEPARATORS = ",;\t|"
LINES_SEARCHED_FOR_HEADER = 50
MEMORY_FOR_A_BYTE = 4  # bytes of memory needed while reading, for each byte of data
PARQUET, JSON, EXCEL = {".parquet", ".pq"}, {".jsonl", ".ndjson", ".json"}, {".xlsx", ".xlsm", ".xls", ".ods"}
_LINE_BREAK = r"\r\n?|\n"


class Header(NamedTuple):
    line: int  # the header's last line, counted from 1
    cells: list[str]
    separator: str = ""


def read_table(source: Any, expected: Collection[str]) -> DataTable:
    """Reads a path, a DataFrame or a dict of columns. In a file, skips empty rows and any title above the header.

    `expected` lists headings that the table is likely to have. The line that has most of them is taken as the header.
    """
    if not isinstance(source, str | os.PathLike):
        return _tidied(DataTable(IN_MEMORY, _as_frame(source)))
    path = Path(source)
    if not path.is_file():
        raise UserError(f"There is no file {path}. Check the path.")
    try:
        if path.suffix.lower() in PARQUET:
            return _tidied(_read_parquet(path))
        _require_memory(path, path.stat().st_size)
        if path.suffix.lower() in EXCEL:
            return _without_empty_rows(_tidied(_read_workbook(path, expected)))
        with pa.input_stream(str(path.absolute())) as stream:  # unpacks .gz, .bz2 and .zst
            content = stream.read()
        _require_memory(path, len(content))
        if {suffix.lower() for suffix in path.suffixes[-2:]} & JSON:
            return _tidied(_read_json(path, content))
        return _without_empty_rows(_tidied(_read_csv(path, content, expected)))
    except UserError:
        raise
    except (OSError, ValueError, pa.ArrowException, RecursionError) as error:
        raise UserError(f"Cannot read {path}: {_cause(error)}") from None


def find_header(lines: Iterable[str], expected: Collection[str]) -> Header:
    """Returns the header of a CSV file and its separator, by finding the line with most `expected` headings."""
    top, readings = list(itertools.islice(lines, LINES_SEARCHED_FOR_HEADER)), []
    for separator in SEPARATORS:
        reader = csv.reader(top, delimiter=separator, skipinitialspace=True)
        with contextlib.suppress(csv.Error):  # under the wrong separator, a long line is one cell too large
            for cells in reader:
                readings.append(Header(reader.line_num, cells, separator))
    return _likeliest(readings, expected)


def _likeliest(readings: list[Header], expected: Collection[str]) -> Header:
    """Returns the candidate header with most `expected` headings. Ties go to most words, then to the first line."""
    keys = set(map(heading_key, expected))
    known = [len(keys.intersection(map(heading_key, header.cells))) for header in readings]
    best = (header for header, count in zip(readings, known, strict=True) if count == max(known))
    return max(best, key=lambda header: (_words(header.cells), -header.line), default=Header(1, []))


def _words(cells: list[str]) -> int:
    return sum(any(map(str.isalpha, cell)) for cell in cells)


def _require_memory(path: Path, size: int) -> None:
    needed = size * MEMORY_FOR_A_BYTE
    free = available_memory()
    if needed > free:
        raise UserError(f"{path} needs {gigabytes(needed)} to read, and {gigabytes(free)} is free. Use a part of it.")


def _read_csv(path: Path, content: bytes, expected: Collection[str]) -> DataTable:
    """Reads a CSV file with every cell as text, so that a name such as 02134 stays as it was typed."""
    from pyarrow import csv as arrow_csv

    lines = list(itertools.islice(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig"), LINES_SEARCHED_FOR_HEADER))
    header = find_header(lines, expected)
    if not any(header.cells):
        raise UserError(f"{path} is empty. Give it a header, and rows under it.")
    has_quotes = b'"' in content
    block_size = 2**30 if has_quotes else 2**24  # a quote that is open across blocks would not be traced to its line
    places, uneven = [str(place) for place in range(len(header.cells))], {}

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven[row.number - header.line] = row.text
        return "skip"

    frame = arrow_csv.read_csv(
        pa.BufferReader(content if len(lines) > header.line else b"\n" * (header.line + 1)),
        # Threads would lose the rows' numbers.
        arrow_csv.ReadOptions(skip_rows=header.line, column_names=places, use_threads=False, block_size=block_size),
        arrow_csv.ParseOptions(
            delimiter=header.separator,
            newlines_in_values=has_quotes,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(places, pa.large_string())),
    ).to_pandas()
    if uneven:
        frame.index = np.delete(np.arange(len(frame) + len(uneven)), np.array(list(uneven)) - 1)
        frame = pd.concat([frame, _padded(path, uneven, header).set_axis(places, axis=1)]).sort_index()
    has_a_row_a_line = content.count(b"\n") + (not content.endswith(b"\n")) == header.line + len(frame)
    frame.index = frame.index + header.line + 1 if has_a_row_a_line else _line_numbers(path, frame, header)
    if any(f'{header.separator} "' in line for line in lines):  # Arrow takes quotes after a space for text
        frame = frame.apply(lambda column: column.str.replace(r'^ +"(.*)"$', r"\1", regex=True))
    title = "".join(lines[: header.line - 1])
    return DataTable(str(path), frame.set_axis(header.cells, axis=1), "line", header.separator, title)


def _padded(path: Path, texts: dict[int, str], header: Header) -> pd.DataFrame:
    """Parses the CSV rows that have too few or too many cells, and pads or trims them to the header's width.

    `texts` maps each such row's number, counted from 1, to its text. Extra cells that are not empty are an error.
    """
    width, rows = len(header.cells), []
    for number, text in texts.items():
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=header.separator, skipinitialspace=True)
        try:
            cells = next(reader, [])
        except csv.Error:  # a cell is too long
            raise _open_quote(path, header.line + number) from None
        if any(cell.strip() for cell in cells[width:]):
            raise UserError(
                f"{path}, line {header.line + number}: there are more cells than the header's {width}. "
                f"Put quotes round a name or number that has {header.separator!r} in it."
            )
        rows.append((cells + [""] * width)[:width])
    return pd.DataFrame(rows, [number - 1 for number in texts], dtype="str")


def _line_numbers(path: Path, frame: pd.DataFrame, header: Header) -> np.ndarray:
    """Returns the line on which each row of a CSV file begins, allowing for quoted cells that span lines.

    Raises an error if a quoted cell seems to hold whole rows, because its quote was probably never closed.
    """
    breaks, swallows = np.zeros(len(frame), int), np.zeros(len(frame), bool)
    for _, column in frame.items():
        rows = np.flatnonzero(column.str.contains(_LINE_BREAK))
        spanned = column.iloc[rows].str.rstrip().str.count(_LINE_BREAK).to_numpy()
        separators = column.iloc[rows].str.count(re.escape(header.separator)).to_numpy()
        breaks[rows] += column.iloc[rows].str.count(_LINE_BREAK).to_numpy()
        swallows[rows] |= (spanned > 0) & (separators >= spanned * (frame.shape[1] - 1) / 2 + 1)
    lines = header.line + 1 + np.arange(len(frame)) + np.cumsum(breaks) - breaks
    if swallows.any():
        raise _open_quote(path, lines[swallows.argmax()])
    return lines


def _open_quote(path: Path, line: int) -> UserError:
    return UserError(f"{path}, line {line}: a quote opens here and takes in the rows after it. Close it, or delete it.")


def _read_workbook(path: Path, expected: Collection[str]) -> DataTable:
    """Reads the first sheet of a workbook among those that have most of the `expected` headings."""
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
        tables.append(DataTable(str(path), rows))
    fits = [len(keys.intersection(map(heading_key, table.frame))) for table in tables]
    best = fits.index(max(fits))
    if max(fits) and fits.count(max(fits)) > 1:
        warn(f"{path}: only the sheet {list(sheets)[best]!r} is read, though others look like it.")
    return tables[best]


def _read_parquet(path: Path) -> DataTable:
    from pyarrow import parquet

    with parquet.ParquetFile(path.absolute()) as file:
        _require_memory(path, file.metadata.num_rows * file.metadata.num_columns * 8)
        return DataTable(str(path), _as_frame(file.read().to_pandas(date_as_object=False, split_blocks=True)))


def _read_json(path: Path, content: bytes) -> DataTable:
    """Reads a file with a JSON object on each line, or one list of objects.

    Arrow's reader is not used, because it refuses the NaN that Python writes.
    """
    text = content.decode("utf-8-sig").strip()
    as_list = text if text.startswith("[") else "[" + ",\n".join(filter(str.strip, text.split("\n"))) + "]"
    frame = _as_frame(json.loads(as_list))
    return DataTable(str(path), frame.set_axis(frame.index + 1), "record")


def _as_frame(data: Any) -> pd.DataFrame:
    """Converts a table in memory to a pandas DataFrame. An index that has a name or holds dates becomes a column."""
    if hasattr(data, "to_pandas"):  # Polars and Arrow
        data = data.to_pandas()
    if not isinstance(data, pd.DataFrame | Mapping | list):
        raise UserError(f"A table is a file's path or a DataFrame, not a {type(data).__name__}.")
    try:
        frame = pd.DataFrame(data)
    except ValueError as error:
        raise UserError(f"That is not a table: {error}. Give a DataFrame.") from None
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex) and frame.index.name is None:
        frame = frame.rename_axis("index")
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return pd.concat([_unpacked(column) for _, column in frame.items()], axis=1) if frame.shape[1] else frame


def _unpacked(column: pd.Series) -> pd.Series | pd.DataFrame:
    """Splits a column of dicts, or of lists of equal length, into one column for each key or position."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype | pd.PeriodDtype):
        return column
    filled = column.dropna()
    if len(filled) and all(isinstance(cell, dict) for cell in filled):
        parts = _as_frame(filled.tolist())
    elif all(isinstance(cell, list | tuple | np.ndarray) for cell in filled) and len({*map(np.shape, filled)}) == 1:
        parts = pd.DataFrame(np.reshape(filled.tolist(), (len(filled), -1)))
    else:
        return column.infer_objects()
    return parts.set_axis(filled.index).reindex(column.index).add_prefix(f"{column.name}_")


def _tidied(table: DataTable) -> DataTable:
    """Converts every column but numbers, booleans and times to trimmed text. Drops empty columns without a heading."""
    columns: dict[str, pd.Series] = {}
    for place, (heading, column) in enumerate(table.frame.items()):
        if column.dtype.kind not in "biufmM" and not isinstance(column.dtype, pd.PeriodDtype):
            column = column.astype("str").str.strip()
            column = column.fillna("") if column.hasnans else column
        name = " ".join(str(heading).split())
        if name in columns:
            cure = "Rename or delete one or, if the table has no header, add one."
            raise UserError(f"{table.source}: two columns are called {name}. {cure}")
        if name or (column != "").any():
            columns[name or f"Unnamed: {place}"] = column  # as pandas calls it
    return table.with_frame(pd.DataFrame(columns, copy=False))


def _without_empty_rows(table: DataTable) -> DataTable:
    is_empty = np.ones(len(table), bool)
    for heading in table.headings:
        is_empty &= table.is_blank(heading)
        if not is_empty.any():
            return table
    return table.with_frame(table.frame[~is_empty])


def _cause(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
        return 'it is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, "CSV UTF-8"), or as .parquet or .xlsx.'
    reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0][:200]
    return f"{reason.rstrip('.')}. Check that it is whole, and that its suffix says what it is."
