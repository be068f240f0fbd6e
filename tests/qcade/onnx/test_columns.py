"""The ONNX file of a policy that was learned from a table takes each column by its name."""

import json
import os
import re
from pathlib import Path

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


def test_a_network_decides_as_predict_does(cloning_run, firm, cli):
    run, rows = cloning_run, firm.customers(50)
    assert "plan [batch] string, zip [batch] string, member [batch] bool" in cli("export", run.path, "offers.onnx")[1]
    onnx.checker.check_model("offers.onnx", full_check=True)
    rows.loc[:9, "plan"] = ""
    assert decisions("offers.onnx", rows) == qcade.load(run).predict(rows).tolist()
    with pytest.raises(Exception, match="out of data bounds"):
        decisions("offers.onnx", rows.assign(plan="gold"))


def test_the_docs_samples_decide_alike(cli):
    docs = Path(__file__).parents[3] / "docs"
    decisions, export = ((docs / name).read_text(encoding="utf-8") for name in ("decisions.md", "export.md"))
    train, customers, predict, decided = re.findall(r"^```\w*\n(.*?)^```", decisions, re.DOTALL | re.MULTILINE)[:4]
    log = {"plan": ["plus", "basic"] * 3, "engagement": 0.5, "offer": ["none", "10% off", "25% off"] * 2, "revenue": 1}
    pd.DataFrame(log).to_csv("offers.csv"), Path("customers.csv").write_text(customers)
    assert cli(*train.split()[1:], "--steps", 256)[0] == cli(*predict.split()[1:])[0] == 0
    assert Path("decisions.csv").read_text().splitlines()[0] == decided.splitlines()[0]
    exec(re.findall(r"```python\n(.*?)```", decisions, re.DOTALL)[0], scope := {"np": np, "onnxruntime": onnxruntime})
    assert scope["customers"]["offer"].tolist() == pd.read_csv("decisions.csv")["action"].tolist()
    cli("export", "runs/offers", "offers.onnx")
    exec(re.findall(r"```python\n(.*?)```", export, re.DOTALL)[1], scope)
    assert scope["offers"] == scope["policy"].predict(scope["inputs"]).tolist()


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
