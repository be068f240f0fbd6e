"""Runs docs/lectures.ipynb as Jupyter would, but in this process."""

import ast
import json
from pathlib import Path

import matplotlib
import pytest

NOTEBOOK = Path(__file__).parents[1] / "docs" / "lectures.ipynb"


def run_cell(source, names):
    """What Jupyter would show for the cell's last expression."""
    *statements, last = ast.parse(source).body
    shows = isinstance(last, ast.Expr)
    exec(compile(ast.Module(statements if shows else [*statements, last], []), "cell", "exec"), names)
    value = eval(compile(ast.Expression(last.value), "cell", "eval"), names) if shows else None
    richest = next(form for form in ("_repr_png_", "_repr_html_", "__repr__") if hasattr(type(value), form))
    return getattr(value, richest)()


def test_the_lectures_run_and_what_they_say_is_true(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    cells = [cell["source"] for cell in json.loads(NOTEBOOK.read_text("utf-8"))["cells"] if cell["cell_type"] == "code"]
    names = {}
    shown = [run_cell("".join(lines), names) for lines in cells]
    assert sum(isinstance(output, bytes) for output in shown) >= 14
    assert float(shown[-1]) > 0  # the shipped agent wins its game of Pong
    assert "[0.7, -6.56, -8.97, -9.25, -9.77]" in shown

    def last(run, tag, points=1):
        return names[run].metrics[tag].values[-points:].mean()

    assert last("run", "exact/q_distance") < 0.1
    assert last("counted", "exact/q_distance_mean") < last("stepwise", "exact/q_distance_mean")
    assert last("q_learning", "exact/policy_value") == pytest.approx(-13) and last("sarsa", "exact/policy_value") < -14
    assert last("sarsa", "rollout/ep_rew_mean", 50) > last("q_learning", "rollout/ep_rew_mean", 50) + 10
