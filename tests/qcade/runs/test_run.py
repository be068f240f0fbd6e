"""A run in a notebook."""

from pathlib import Path

import pytest
from lever import Lever, contents, train

import qcade


def test_a_run_shows_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = train()
    assert repr(run).startswith("<run run: ") and repr(run).endswith("score 5, level>") and len(repr(run)) < 100
    steps, values = run.metrics["eval/mean_reward"]
    assert steps.tolist() == [400, 800, 1000] and values.tolist() == [5, 5, 5]
    assert [len(line.get_xdata()) for line in run.plot().axes[0].lines] == [10, 3, 2]  # the last is random play
    both = run.plot("time/fps", label="b", ax=run.plot("time/fps", label="a").axes[0])
    assert [text.get_text() for text in both.axes[0].get_legend().get_texts()] == ["a", "b"]
    with pytest.raises(qcade.UserError, match="Did you mean time/fps"):
        run.plot("time/fp")


def test_a_cell_can_be_run_twice(tmp_path, monkeypatch):
    monkeypatch.setattr("qcade.runs.training.in_notebook", lambda: True)
    before = contents(qcade.train(Lever, steps=10, out=tmp_path / "run"))
    with pytest.warns(UserWarning, match="keeps its earlier run"):
        assert Path(qcade.train(Lever, steps=20, out=tmp_path / "run")).name == "run-2"
    assert contents(tmp_path / "run") == before
