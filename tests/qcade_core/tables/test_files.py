"""From a file's bytes to cells, numbers and times."""

import json
import math

import pandas as pd
import pytest

from qcade_core.data.to_table import SUFFIXES, write_table
from qcade_core.errors import UserError
from qcade_core.tables.reading import read_table
from qcade_core.tables.times import holds_dates, time_ranks


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, ["name", "unit price"])

    return read


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("name,unit price\ntea,1.5\ncake,2", [2, 3]),
        ("\ufeffname|unit price\rtea|1.5\rcake|2\r", [2, 3]),
        ('"Prices, 2025",,\r\n\r\nname,unit price,\r\ntea,1.5\r\n,,\r\n\r\ncake,2,,,\r\n', [4, 7]),
        ('"name", "unit price"\n"tea", 1.5\n"cake", 2\n', [2, 3]),
        ('name;"unit\nprice";note\ntea;1,5;"hot,\nor iced"\ncake;2 €;5" wide\n', [3, 5]),
    ],
)
def test_cells_keep_their_lines(read, text, lines):
    table = read(text)
    assert (table.cells("name"), table.numbers("unit price").tolist()) == (["tea", "cake"], [1.5, 2])
    assert table.frame.index.tolist() == lines


@pytest.mark.parametrize("row", ['"tea,1,ok', 'tea,1,"see the manual'])
@pytest.mark.parametrize(("after", "ending"), [("", "\n"), ('tea,1,"fine"\n', "\r\n"), ("", "\r")])
def test_an_unclosed_quote_is_refused_with_its_line(read, row, after, ending):
    text = "name,unit price,note\n" + "tea,1,ok\n" * 49 + f"{row}\n" + "tea,9,ok\n" * 20_000 + after
    with pytest.raises(UserError, match="line 51: a quote opens"):
        read(text.replace("\n", ending))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "name\ncafé".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", b"name\n" + b"tea\n" * 9000 + "café".encode("cp1252"), "Save it as UTF-8"),
        ("a.csv", "name,unit price\ntea,1,5", "line 2: there are more cells"),
        ("a.csv", "name,name\ntea,1", "two columns are called name"),
        *[
            (f"a.{suffix}", "name\ntea", "its suffix says what it is")
            for suffix in ("parquet", "xlsx", "jsonl", "csv.gz")
        ],
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, name, content, message):
    with pytest.raises(UserError, match=message):
        read(content, name)


@pytest.mark.parametrize("form", ["{}\n\n{}\n", "\ufeff[{},\n{}]"])
def test_json_as_python_writes_it(read, form):
    records = {"name": "007", "at": {"xy": [1, 2]}, "price": 0.1}, {"name": 8, "price": math.nan}
    table = read(form.format(*map(json.dumps, records)), "table.json")
    cells = {"name": ["007", "8"], "at_xy_0": ["1", ""], "at_xy_1": ["2", ""], "price": ["0.1", ""]}
    assert {heading: table.cells(heading) for heading in table.headings} == cells


def test_a_dataframe_keeps_every_row():
    assert read_table(pd.DataFrame({"name": ["tea", None, "cake"]}), ()).cells("name") == ["tea", "", "cake"]


def test_a_workbook_is_read_from_the_sheet_that_has_the_headings(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"name": ["About this file"]}).to_excel(book, sheet_name="Notes", index=False)
        pd.DataFrame({"name": ["007"], "unit price": [1.234]}).to_excel(book, sheet_name="Prices", index=False)
    table = read_table(tmp_path / "book.xlsx", ["name", "unit price"])
    assert (table.cells("name"), table.numbers("unit price").tolist()) == (["007"], [1.234])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ("1.250 0.5", [1.25, 0.5]),
        ("1.250 0,5", [1250, 0.5]),
        ("1,250 1,250.5", [1250, 1250.5]),
        ("80% 4/5 $5 (3) 1e3 1'000", [0.8, 0.8, 5, -3, 1000, 1000]),
    ],
)
def test_a_number_is_read_as_its_neighbours_are(read, cells, numbers):
    table = read("name;unit price\n" + "".join(f"tea;{cell}\n" for cell in cells.split()))
    assert table.numbers("unit price").tolist() == numbers


def times(cells):
    return read_table({"when": cells.split("|")}, ())


@pytest.mark.parametrize(
    "cells",
    [
        "2025-01-02|2024-12-31|2025-01-10 08:00",
        "2025-03-30T01:00Z|2025-03-30T02:30+02:00|2025-03-30T01:30Z",
        "2/1/2025|31/12/2024|10/1/2025",
        "1/2/2025 9:00 AM|12/31/2024 9:00 PM|1/2/2025 1:00 PM",
        "02.01.25 10:00:00|31.12.24 10:00:00|10.01.25 10:00:00",
        "2025/01/02|2024/12/31|2025/02/01",
        "May 2, 2025|Dec 31, 2024|Jun 10, 2025",
        "2 May 2025|31 December 2024|10 June 2025",
        "02-Jan-25|31-Dec-24|10-Jan-25",
        "01.2025|12.2024|02.2025",
        "01/2025|12/2024|02/2025",
        "Jan 2025|Dec 2024|Feb 2025",
        "2025-Q1|2024-Q4|2025-Q2",
    ],
)
def test_dates_of_many_kinds_are_put_in_order(cells):
    assert holds_dates(times(cells), "when") and time_ranks(times(cells), "when", "auto").tolist() == [1, 0, 2]


def test_numbers_are_ordered_as_numbers():
    assert time_ranks(times("9|-1|10.5"), "when", "auto").tolist() == [1, 0, 2]


def test_a_date_that_can_be_read_in_two_ways_needs_a_flag_where_the_order_depends_on_it():
    assert time_ranks(times("01/02/2025|01/01/2025"), "when", "auto").tolist() == [1, 0]
    table = times("01/02/2025|02/01/2025")
    with pytest.raises(UserError, match="--date-order"):
        time_ranks(table, "when", "auto")
    assert [time_ranks(table, "when", order).tolist() for order in ("day-first", "month-first")] == [[1, 0], [0, 1]]


def test_a_word_among_dates_is_refused_with_its_row():
    with pytest.raises(UserError, match="row 1: the when 'soon' is not a time"):
        time_ranks(times("2025-01-02|soon"), "when", "auto")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_what_is_written_is_read_back_and_holds_no_formula(suffix, tmp_path):
    path = tmp_path / f"table{suffix}"
    write_table(pd.DataFrame({"name": ["007", "=1+1", "-5%"], "unit price": [1.5, 2, -3]}), path)
    table = read_table(path, ["name"])
    assert table.cells("name") == ["007", "'=1+1" if suffix.endswith("sv") else "=1+1", "-5%"]
    assert table.numbers("unit price").tolist() == [1.5, 2, -3]
