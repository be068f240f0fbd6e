"""Encodes new rows as a policy's observations, by matching their columns to the columns of the policy's log."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qcade_core.columns import Column
from qcade_core.errors import UserError
from qcade_core.parts import split_into_parts
from qcade_core.spaces import Spaces
from qcade_core.tables.names import heading_key

if TYPE_CHECKING:
    from qcade_core.tables.table import DataTable


def encode_row(spaces: Spaces, row: Any) -> np.ndarray:
    """Encodes one row as an observation. A dict or a labelled row is read by name, and a plain list by position."""
    if not spaces.headings or (spaces.frames > 1 and spaces.kind != "vector"):
        return spaces.encode(row)
    if spaces.frames > 1:
        return np.stack([encode_row(spaces.unstacked(), frame) for frame in row]).reshape(spaces.shape)
    labelled = _labelled(row)
    labels = [_label_of(heading, labelled, spaces.headings) for heading in spaces.headings] if labelled else [None]
    is_the_environments = spaces.parts and None in labels
    if is_the_environments or not (labelled or spaces.kind == "vector" or len(spaces.columns) > 1):
        return spaces.encode(row)
    cells = np.array(row, object).ravel().tolist()
    if labelled:
        if None in labels:
            heading = spaces.headings[labels.index(None)]
            raise UserError(f"The row has no {heading!r}. This policy takes: {', '.join(spaces.headings)}.")
        cells = [labelled[label] for label in labels]
    if len(cells) != len(spaces.columns):
        raise UserError(
            f"The row has {len(cells)} values. This policy takes {len(spaces.columns)}: {', '.join(spaces.headings)}. "
            "For many rows, use policy.predict."
        )
    try:
        numbers = [_number(spaces, column, cell) for column, cell in zip(spaces.columns, cells, strict=True)]
    except UserError as error:
        raise UserError(f"{str(error)[:1].upper()}{str(error)[1:]}") from None
    return encode_numbers(spaces, np.array([numbers]))[0]


def table_numbers(spaces: Spaces, table: "DataTable") -> np.ndarray:
    """Returns the policy's columns of a table as an array [rows, columns], with each category as its position."""
    numbers = np.empty((len(table), len(spaces.columns)))
    for place, column in enumerate(spaces.columns):
        heading = table.require(column.name)
        if heading != column.name and heading in spaces.headings:
            raise UserError(f"{table.source} has no column {column.name!r}. {table.list_headings()}")
        if not (column.categories or spaces.state_names or {"True", "False"} & {*table.sample(heading)}):
            numbers[:, place] = table.numbers(heading, may_be_missing=spaces.kind == "vector")
            continue
        codes, names = table.names(heading)
        known = np.empty(len(names))
        for code, name in enumerate(names):
            try:
                known[code] = _number(spaces, column, name)
            except UserError as error:
                raise table.error_at(int(np.argmax(codes == code)), str(error)) from None
        numbers[:, place] = known[codes]
    return numbers


def encode_numbers(spaces: Spaces, numbers: np.ndarray) -> np.ndarray:
    """Converts the array [rows, columns] that `table_numbers` returns to a batch of encoded observations."""
    if spaces.kind == "vector":
        return numbers.astype(np.float32).reshape(len(numbers), *spaces.shape)
    if spaces.state_names:
        return numbers[:, 0].astype(np.int64)
    whole = split_into_parts(numbers, spaces, spaces.headings, "The table", print) if spaces.parts else numbers
    return spaces.encode(whole, (len(numbers),))


def _number(spaces: Spaces, column: Column, cell: Any) -> float:
    return float(spaces.encode(cell)) if spaces.state_names else column.encode(cell)


def _label_of(heading: str, labels: Collection[str], headings: list[str]) -> str | None:
    """Returns the row's label for `heading`: the same text, or else another spelling of it, or else None.

    A label that is itself one of the policy's `headings` does not count as another spelling, so x and X stay apart.
    """
    if heading in labels:
        return heading
    return next(
        (label for label in labels if label not in headings and heading_key(label) == heading_key(heading)), None
    )


def _labelled(row: Any) -> dict[Any, Any]:
    """Returns a dict, a pandas row or a named tuple as a dict with text keys. Other rows give an empty dict."""
    if hasattr(row, "_asdict"):
        row = row._asdict()
    elif hasattr(row, "to_dict") and np.ndim(row) == 1:
        row = row.to_dict()
    elif hasattr(row, "to_dict") and len(row) == 1:
        row = row.to_dict("records")[0]
    items = row.items() if isinstance(row, Mapping) else ()
    return {label: cell for label, cell in items if isinstance(label, str)}
