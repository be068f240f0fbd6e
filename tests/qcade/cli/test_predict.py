"""`qcade predict` writes the rows as they came, with the decisions beside them."""

import datetime
import decimal
import io
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qcade

VALUES = ["value_10% off", "value_call", "value_none"]


@pytest.fixture
def rows(firm):
    rows = firm.customers(12).iloc[:, ::-1]
    return rows.assign(note="=1+1", account="12345678901234567890", visits=range(12), since=pd.Timestamp("2025-03-01"))


def read(file):
    if file.endswith(".xlsx"):
        return pd.read_excel(file, dtype=object, engine="calamine").infer_objects()
    return pd.read_parquet(file)


def test_a_csv_file_keeps_its_rows_and_its_dialect(cli, offline_q_run, firm, rows):
    rows.to_csv("in.csv", sep=";", decimal=",", index=False)
    status, out, _ = cli("predict", offline_q_run.path, "in.csv", "--out", "out.csv")
    assert status == 0 and "12 rows" in out
    text = Path("out.csv").read_text()
    assert text == cli("predict", offline_q_run.path, "in.csv")[1]
    came = Path("in.csv").read_text().replace("=1+1", "'=1+1").splitlines()
    assert [line.rsplit(";", 4)[0] for line in text.splitlines()] == came
    decided = pd.read_csv("out.csv", sep=";", decimal=",")
    assert decided["action"].tolist() == firm.best(rows).tolist()
    assert decided[VALUES].to_numpy()[0] == pytest.approx(qcade.load(offline_q_run).q_values(rows.iloc[0]), abs=1e-4)
    assert decided[VALUES].max(axis=1).to_numpy() == pytest.approx(10, abs=2)


@pytest.mark.parametrize("source", ["in.csv", "in.xlsx", "in.parquet"])
@pytest.mark.parametrize("out", ["out.xlsx", "out.parquet"])
def test_numbers_stay_numbers_and_text_stays_text(source, out, cli, cloning_run, firm, rows):
    rows.to_csv("in.csv", index=False), rows.to_parquet("in.parquet")
    rows.to_excel("in.xlsx", index=False, startrow=2, engine_kwargs={"options": {"strings_to_formulas": False}})
    assert cli("predict", cloning_run.path, source, "--out", out)[0] == 0
    decided = read(out)
    came, went = (frame[rows.columns].fillna({"usage": -1}).to_dict("list") for frame in (rows, decided))
    assert went == came and decided["action"].tolist() == firm.best(rows).tolist()
    assert decided.filter(like="probability_").sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-4)


def test_a_file_of_the_same_kind_keeps_every_type(cli, model_based_run):
    columns = {"state": ["new", "worn"], "code": ["10001", " 7"], "day": [datetime.date(2025, 3, 1), None]}
    pd.DataFrame(columns).to_excel("in.xlsx", index=False)
    columns |= {"id": [2**60 + 1, None], "tags": [["a"], ["b"]], "price": [decimal.Decimal("1.10"), None]}
    pq.write_table(came := pa.table(columns), "in.parquet")
    for kind in ("xlsx", "parquet"):
        assert cli("predict", model_based_run.path, f"in.{kind}", "--out", f"out.{kind}")[0] == 0
    assert pq.read_table("out.parquet", columns=list(columns)).to_pydict() == came.to_pydict()
    assert "new,10001,2025-03-01,run" in cli("predict", model_based_run.path, "in.xlsx")[1]
    assert read("out.xlsx").iloc[:, :3].equals(read("in.xlsx"))


def test_what_the_log_never_tried_is_left_blank(cli, model_based_run):
    Path("in.csv").write_text("state,Action\n007,a\nsold,b\nnew,c\n")
    status, out, errors = cli("predict", model_based_run.path, "in.csv")
    assert status == 0 and "1 of the rows" in errors
    assert out.replace(".0", "").splitlines() == [
        "state,Action,new_action,new_value_=sell,new_value_repair,new_value_run",
        "007,a,'=sell,1,,",
        "sold,b,,,,",
        "new,c,run,,0,8",
    ]


def test_a_table_without_rows_gives_its_header(cli, offline_q_run, rows):
    rows[:0].to_csv("in.csv", index=False)
    out = cli("predict", offline_q_run.path, "in.csv")[1]
    assert pd.read_csv(io.StringIO(out)).columns.tolist() == [*rows.columns, "action", *VALUES]


def test_a_mistake_writes_nothing(cli, offline_q_run, rows):
    rows.to_csv("in.csv", index=False), rows.drop(columns="plan").to_csv("lacking.csv", index=False)
    rows.assign(plan=["pro"] * 11 + ["gold"]).to_csv("unseen.csv", index=False)
    log = offline_q_run.path.parent / "log.csv"
    before = {file: file.read_bytes() for file in [log, *Path().iterdir()]}
    for table, out, said in [
        ("in.csv", Path("in.csv").absolute(), "is the table itself"),
        ("in.csv", log, "is the run's log itself"),
        ("in.csv", "out.txt", "ends in .csv"),
        ("absent.csv", "out.csv", "no file"),
        ("lacking.csv", "out.csv", "no column 'plan'"),
        ("unseen.csv", "out.csv", "line 13: the log had no plan 'gold'"),
    ]:
        status, _, errors = cli("predict", offline_q_run.path, table, "--out", out)
        assert status == 2 and said in errors
    assert {file: file.read_bytes() for file in [log, *Path().iterdir()]} == before
