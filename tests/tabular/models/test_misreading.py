"""Input that would be misread in silence."""

import numpy as np
import pytest

import tabular
from qcade import UserError

HEADER, LOOP = "state,action,next_state,probability,reward", "a,go,a,1,1"


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([HEADER, "# a,stay,a,1,100", LOOP], "line 2.*commented out"),
        ([HEADER, LOOP, "#a,stay,a,1,100"], "line 3.*commented out"),
        ([f"{HEADER},note", "a,go,a,1,1,000"], "without its comma"),
        ([f"{HEADER},note", LOOP, "a,stay,a,1,2,500"], "without its comma"),
    ],
)
def test_a_row_that_would_be_misread_is_refused(lines, message, tmp_path):
    (file := tmp_path / "model.csv").write_text("\n".join(lines))
    with pytest.raises(UserError, match=message):
        tabular.load_model(file)


def test_states_may_be_called_by_number_signs_and_a_discount_in_a_title_is_named(tmp_path, caplog):
    (file := tmp_path / "model.csv").write_text(f"gamma = 0.5\n{HEADER}\n#1,go,#2,1,1\n#2,go,#1,1,1")
    assert tabular.load_model(file).states == ["#1", "#2"]
    assert "discount above the header is not read" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"states": {"a"}}, "no order"),
        ({"costs": "False"}, "True or False"),
        ({"R": np.ma.masked_all((1, 1))}, "masked"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        tabular.MDP(**{"P": [[[1]]], "R": [[1]]} | options)
