"""The ONNX file of a policy that was learned from a table takes each column by its name."""

import json
import os

import numpy as np
import pandas as pd
import pytest

import qcade

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


def decisions(file, rows):
    session = onnxruntime.InferenceSession(file)
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(bool)": bool, "tensor(string)": object}
    inputs = {each.name: rows[each.name].to_numpy(types[each.type]) for each in session.get_inputs()}
    names = json.loads(session.get_modelmeta().custom_metadata_map["action_names"])
    return [names[place] for place in session.run(None, inputs)[0].argmax(1)]


@pytest.mark.parametrize("run", ["offline_q_run", "cloning_run"])
def test_a_network_decides_as_predict_does(run, request, firm, cli):
    run, rows = request.getfixturevalue(run), firm.customers(50)
    assert "plan [batch] string, zip [batch] string, member [batch] bool" in cli("export", run.path, "offers.onnx")[1]
    onnx.checker.check_model("offers.onnx", full_check=True)
    rows.loc[:9, "plan"] = ""
    assert decisions("offers.onnx", rows) == qcade.load(run).predict(rows).tolist()
    with pytest.raises(Exception, match="out of data bounds"):
        decisions("offers.onnx", rows.assign(plan="gold"))


def test_a_table_takes_a_state_by_its_name(model_based_run, tmp_path):
    qcade.export(qcade.load(model_based_run), tmp_path / "a.onnx")
    assert decisions(tmp_path / "a.onnx", pd.DataFrame({"state": ["worn", "007", "new"]})) == ["repair", "=sell", "run"]


@pytest.mark.parametrize(
    "inputs",
    [
        {"state": [3, 4, 5, 6]},
        {"state": [7, 1_000, 50_000, 2**40]},
        {"stock": [-1, -1, 2, 2], "plan": list("abab"), "member": [True, False, False, True]},
        {"observations": [1, 1, 2, 2], "q_values": [0, 1, 0, 1]},
    ],
    ids=["numbered states", "numbers as names", "features", "the model's own names"],
)
def test_a_table_takes_whole_numbers_and_words(inputs, tmp_path):
    rows, actions = pd.DataFrame(inputs), ["x", "y", "y", "x"]
    run = qcade.train(data=rows.assign(action=actions, reward=1), algo="model-based", out=tmp_path / "run", quiet=True)
    qcade.export(qcade.load(run), tmp_path / "a.onnx")
    assert decisions(tmp_path / "a.onnx", rows.rename(columns={"q_values": "q_values_"})) == actions
