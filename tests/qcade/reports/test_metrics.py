"""Any metric over seeds, against values worked by hand."""

import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import qcade
from qcade.reports.curves import normalised_area, steps_to_threshold
from qcade.reports.statistics import band
from qcade.runs.run import Curve
from tests.qcade.reports.test_report import Page, write_run


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def curve(*values):
    return Curve(100 * np.arange(1, len(values) + 1), np.array(values, float))


def write_curves(label, *seeds, env="Acrobot-v1", tag="train/loss", **summary):
    """A run for each list of values, which are logged at steps 100, 200, and so on."""
    for values in seeds:
        seed = len(list(Path("runs").glob("*")))
        folder = write_run(f"runs/{seed}", env, seed, seed, "mlp", summary, label=label)
        rows = [{"step": 100 * i, "seconds": i, tag: value} for i, value in enumerate(values, 1)]
        folder.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_the_area_is_by_trapezoids_and_divided_by_the_steps():
    uneven = Curve(np.array([0, 10, 40]), np.array([0, 10, 4]))
    assert normalised_area(uneven, 0, 40) == (50 + 210) / 40  # the mean of the points would be 4.67
    assert normalised_area(uneven, 5, 25) == (37.5 + 127.5) / 20


@pytest.mark.parametrize(
    ("curves", "expected"),
    [
        ([(5, 0, 0), (0, 5, 0), (0, 0, 5)], (3, 200, True)),
        ([(5, 0, 0), (0, 0, 5), (0, 0, 0)], (2, 300, True)),  # of the two that reach it, the median would be 200
        ([(5, 0, 0), (0, 0, 0), (0, 0, 0)], (1, 300, False)),
        ([(5, 0, 0), (0, 0, 0)], (1, 200, False)),
        ([(5, 0, 0, 0), (0, 0, 0, 5), (0, 0)], (2, 200, False)),  # the short run might have reached it at 300
        ([(0, 0)], (0, 200, False)),
    ],
)
def test_seeds_that_never_reach_the_threshold_count(curves, expected):
    assert steps_to_threshold([curve(*values) for values in curves], 5, False) == expected
    assert steps_to_threshold([curve(*np.negative(values)) for values in curves], -5, True) == expected


def test_bands():
    curves = [curve(0), curve(0), curve(0), curve(4)]
    edges = {spread: np.ravel(band(curves, spread)[1:]).tolist() for spread in ("range", "std", "sem")}
    assert edges == {"range": [1, 0, 4], "std": [1, -1, 3], "sem": [1, 0, 2]}


def test_the_table_compares_areas_over_the_same_steps():
    write_curves("base", (8, 4, 2), (8, 6, 6))
    write_curves("base", (0, 0), finished=False)
    write_curves("mine", (4, 2, 0, 100), (2, 0, 0))
    write_curves("other", (1, 2), tag="train/other")
    write_curves("base", (1, 3), env="MountainCar-v0")
    qcade.report("runs", out="table.csv", metric="train/loss", threshold=2, better="lower")
    base, mine, other, car = csv.DictReader(Path("table.csv").read_text(encoding="utf-8").splitlines())

    def numbers(row, names):
        return [float(row[name]) if row[name] else None for name in names.split()]

    assert numbers(base, "runs last_mean last_std auc_mean auc_std") == pytest.approx([2, 4, 8**0.5, 5.5, 2**0.5])
    assert numbers(base, "reached steps_to_threshold steps_to_threshold_at_least") == [1, None, 300]
    assert numbers(mine, "auc_mean auc_from_step auc_to_step reached steps_to_threshold") == [1.25, 100, 300, 2, 150]
    assert numbers(car, "auc_mean auc_std auc_to_step") == [2, None, 200]
    assert numbers(other, "runs auc_mean reached") == [0, None, None]
    notes = [row["notes"] for row in (base, mine, other)]
    assert notes == ["1 unfinished, left out", "runs end at steps 300 to 400", "1 did not log it"]


def test_figures_have_a_panel_for_each_environment_and_explain_their_marks():
    write_curves("base", (8, 4, 2), (8, 6, 6, 6))
    write_curves("_mine $\\x{$", (4, 2, 0))
    write_curves("base", (1, 3), (2, 3), env="MountainCar-v0")
    report = qcade.report("runs", out="figure.pdf", metric="train/loss")
    acrobot, car = report.figure.axes
    assert (acrobot.get_title(), car.get_title(), acrobot.get_ylabel()) == (
        "Acrobot-v1",
        "MountainCar-v0",
        "train/loss",
    )
    assert [line.get_ydata().tolist() for line in acrobot.lines] == [[4, 2, 0], [8, 5, 4], [6, 6]]
    assert acrobot.lines[1].get_color() == car.lines[0].get_color() != acrobot.lines[0].get_color()
    pdf = Path("figure.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf
    report.save("figure.png")
    assert Path("figure.png").read_bytes().startswith(b"\x89PNG")
    report.save("figure.svg")
    legend = {
        "Mean of n seeds",
        "base (n = 2)",
        "_mine $\\x{$ (n = 1)",
        "lowest to highest seed",
        "a seed that ran longer",
    }
    assert legend <= {*ElementTree.parse("figure.svg").getroot().itertext()}


def test_labels_stay_text_in_latex_and_spreadsheets():
    write_curves("=a_b & 5% \\input{x}", (-1, -3), (-1, -5))
    report = qcade.report("runs", out="table.tex", metric="train/loss", threshold=0, better="higher")
    row = r"=a\_b \& 5\% \textbackslash{}input\{x\} & 2 & $-$4.0 $\pm$ 1.4 & $-$2.50 $\pm$ 0.71 & 100 to 200 & 0 of 2"
    assert rf"Acrobot-v1 & {row} & $\geq$ 200 \\" in Path("table.tex").read_text(encoding="utf-8")
    report.save("table.csv")
    assert ",'=a_b" in Path("table.csv").read_text(encoding="utf-8") and report.table["auc_mean"][0] == -2.5


def test_the_command_prints_the_metric_and_puts_it_on_the_page(cli):
    write_curves("base", (1, 3), (3, 5), tag="rollout/ep_rew_mean")
    out = cli("report", "runs", "--threshold", 3)[1]
    for text in (out, Page("report.html").text):
        assert "3.0 ± 1.4" in text and "2 of 2" in text
    (row,) = json.loads(cli("report", "runs", "--json", "--metric", "rollout/ep_rew_mean")[1])["metric"]
    assert row["auc_mean"] == 3


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"metric": "train/los"}, "Did you mean train/loss"),
        ({}, "any of seconds, train/loss"),
        ({"metric": "train/loss", "threshold": 1}, "needs a direction"),
        ({"metric": "train/loss", "threshold": float("nan")}, "finite"),
        ({"band": "wide"}, "range, std, sem"),
    ],
)
def test_mistakes_write_nothing(keywords, words):
    write_curves("base", (1, 3))
    with pytest.raises(qcade.UserError, match=words):
        qcade.report("runs", out="figure.pdf", **keywords)
    assert [path.name for path in Path().iterdir()] == ["runs"]
