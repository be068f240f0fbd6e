"""The manual's way from a file to a deployed policy, as it is printed."""

import re
import sys

import pytest
from toys import ROOT


def test_from_a_file_to_a_deployed_policy(cli, tmp_path, capsys, monkeypatch):
    pytest.importorskip("onnxruntime")
    page = (ROOT / "docs/environments.md").read_text(encoding="utf-8")
    source, commands, use = re.findall(r"```\w*\n(.*?)```", page, re.DOTALL)[:3]
    (tmp_path / "shop.py").write_text(source)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for command in commands.splitlines():
        assert cli(*re.sub(r"--steps \d+", "--steps 1200", command).split()[1:])[0] == 0
    exec(use, names := {})
    del sys.modules["shop"]
    assert names["policy"].q_values(names["observation"]).shape == (5,) and (tmp_path / "shop.onnx").exists()
    assert float(capsys.readouterr().out.split()[1]) > 0  # the rule makes a profit
