"""New rows are matched by name to the columns of a policy's log."""

import numpy as np
import pandas as pd
import pytest

from qcade_core.columns import Column
from qcade_core.errors import UserError
from qcade_core.named_inputs import encode_row, table_numbers
from qcade_core.observation_space import ObservationSpace
from qcade_core.tables.reading import read_table

COLUMNS = Column("plan", ("basic", "pro")), Column("x"), Column("X"), Column("is vip", ("False", "True"))
SPACES = ObservationSpace("vector", (4,), "float32", columns=COLUMNS)
ROW = {"is_vip": True, "X": None, "x": 2, "id": 7, "Plan": "pro"}


@pytest.mark.parametrize("row", [ROW, pd.Series(ROW), pd.DataFrame([ROW]), ["pro", 2, np.nan, 1]], ids=type)
def test_a_labelled_row_goes_by_name_and_a_plain_one_by_position(row):
    np.testing.assert_equal(encode_row(SPACES, row), [1, 2, np.nan, 1])


def test_a_table_goes_by_name():
    table = read_table([ROW, ROW | {"Plan": "basic", "X": 3}], ())
    np.testing.assert_equal(table_numbers(SPACES, table), [[1, 2, np.nan, 1], [0, 2, 3, 1]])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"Plan": "prro"}, "no plan 'prro'. Did you mean pro"),
        (ROW | {"x": "many"}, "x 'many' is not a number"),
        ({name: cell for name, cell in ROW.items() if name != "X"}, "no (column )?'X'"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(row, message):
    with pytest.raises(UserError, match=message):
        encode_row(SPACES, row)
    with pytest.raises(UserError, match=message):
        table_numbers(SPACES, read_table([row], ()))
