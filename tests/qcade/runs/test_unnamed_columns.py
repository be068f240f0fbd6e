"""Runs that 0.3 learned from logs, before a run stored the names of its columns, open whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import qcade

STORED = Path(__file__).parents[2] / "stored_runs/from-logs"


@pytest.mark.parametrize(
    ("log", "inputs"),
    [("next.csv", ["x", "stock"]), ("numbers.csv", ["time", "cost"]), ("states.csv", ["s"]), ("arrays.npz", [])],
)
def test_it_acts_resumes_and_starts_anew_as_it_did(log, inputs, cli):
    run = shutil.copytree(STORED / Path(log).stem, "run")
    expected, policy = json.loads(Path(run, "expected.json").read_text()), qcade.load(run)
    figures = policy.probabilities if policy.can_draw else policy.q_values
    assert policy.predict(expected["observations"]).tolist() == expected["actions"]
    np.testing.assert_allclose(list(map(figures, expected["observations"])), expected["figures"], atol=1e-5)
    assert cli("report", run)[0] == 0
    if log == "states.csv":
        assert "observations [batch] int64" in cli("export", run, "a.onnx")[1]
    status, out, _ = cli("train", "--resume", run, "--steps", 24, "--data", STORED / log)
    assert status == 0 and "Resuming at step 16" in out and "altered" not in out
    again = qcade.train(config=STORED / Path(log).stem / "config.toml", data=STORED / log, quiet=True)
    assert qcade.load(again).spaces.headings == inputs
