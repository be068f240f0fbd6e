"""Encodes new rows as a policy's observations, by matching their columns to the columns of the policy's log."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qcade_core.columns import Column
from qcade_core.errors import UserError
from qcade_core.observation_space import ObservationSpace
from qcade_core.parts import split_into_parts
from qcade_core.tables.names import heading_key

if TYPE_CHECKING:
    from qcade_core.tables.table import DataTable


def encode_row(space: ObservationSpace, row: Any) -> np.ndarray:
    """Encodes one row as an observation. A dict or a labelled row is read by name, and a plain list by position."""
    if not space.headings or (space.frames > 1 and space.kind != "vector"):
        return space.encode(row)
    if space.frames > 1:
        return np.stack([encode_row(space.unstacked(), frame) for frame in row]).reshape(space.shape)
    labelled = _labelled(row)
    labels = [_label_of(heading, labelled, space.headings) for heading in space.headings] if labelled else [None]
    is_the_environments = space.parts and None in labels
    if is_the_environments or not (labelled or space.kind == "vector" or len(space.columns) > 1):
        return space.encode(row)
    cells = np.array(row, object).ravel().tolist()
    if labelled:
        if None in labels:
            heading = space.headings[labels.index(None)]
            raise UserError(f"The row has no {heading!r}. This policy takes: {', '.join(space.headings)}.")
        cells = [labelled[label] for label in labels]
    if len(cells) != len(space.columns):
        raise UserError(
            f"The row has {len(cells)} values. This policy takes {len(space.columns)}: {', '.join(space.headings)}. "
            "For many rows, use policy.predict."
        )
    try:
        numbers = [_number(space, column, cell) for column, cell in zip(space.columns, cells, strict=True)]
    except UserError as error:
        raise UserError(f"{str(error)[:1].upper()}{str(error)[1:]}") from None
    return encode_numbers(space, np.array([numbers]))[0]


def table_numbers(space: ObservationSpace, table: "DataTable") -> np.ndarray:
    """Returns the policy's columns of a table as an array [rows, columns], with each category as its position."""
    numbers = np.empty((len(table), len(space.columns)))
    for place, column in enumerate(space.columns):
        heading = table.require(column.name)
        if heading != column.name and heading in space.headings:
            raise UserError(f"{table.source} has no column {column.name!r}. {table.list_headings()}")
        if not (column.categories or space.state_names or {"True", "False"} & {*table.sample(heading)}):
            numbers[:, place] = table.numbers(heading, may_be_missing=space.kind == "vector")
            continue
        codes, names = table.names(heading)
        known = np.empty(len(names))
        for code, name in enumerate(names):
            try:
                known[code] = _number(space, column, name)
            except UserError as error:
                raise table.error_at(int(np.argmax(codes == code)), str(error)) from None
        numbers[:, place] = known[codes]
    return numbers


def encode_numbers(space: ObservationSpace, numbers: np.ndarray) -> np.ndarray:
    """Converts the array [rows, columns] that `table_numbers` returns to a batch of encoded observations."""
    if space.kind == "vector":
        return numbers.astype(np.float32).reshape(len(numbers), *space.shape)
    if space.state_names:
        return numbers[:, 0].astype(np.int64)
    whole = split_into_parts(numbers, space, space.headings, "The table", print) if space.parts else numbers
    return space.encode(whole, (len(numbers),))


def _number(space: ObservationSpace, column: Column, cell: Any) -> float:
    return float(space.encode(cell)) if space.state_names else column.encode(cell)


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
