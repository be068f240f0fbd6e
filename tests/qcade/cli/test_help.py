"""--help leads with the common flags, and shows no default that a run would not use."""

import re
import tomllib

import pytest

from qcade.cli import main


@pytest.fixture
def help_text(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    return capsys.readouterr().out


def test_the_first_flags_are_the_common_ones(help_text):
    first = re.findall(r"^  (--[\w-]+)", help_text, re.MULTILINE)[:13]
    assert first[0] == "--env" and {"--steps", "--seed", "--out", "--resume", "--preset"} <= set(first)


@pytest.mark.parametrize(
    "command",
    [
        "--env ALE/Pong-v5",
        "--env Pong --preset rainbow",
        "--env Acrobot-v1",
        "--env FrozenLake-v1",
        "--env mario --algo model-based",
        "--env CartPole-v1 --algo policy-gradient",
    ],
)
def test_each_default_shown_is_the_one_that_a_run_uses(command, help_text, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *command.split(), "--dry-run"]) == 0 and not list(tmp_path.iterdir())
    used = tomllib.loads(capsys.readouterr().out)
    entries = [" ".join(entry.split()) for entry in re.split(r"^  --", help_text, flags=re.MULTILINE)]
    found = (re.match(r"([\w-]+).*\(default: (\S+)\)", entry) for entry in entries)
    shown = {match[1].replace("-", "_"): match[2] for match in found if match}
    words = {name: {"True": "on", "False": "off"}.get(str(value), str(value)) for name, value in used.items()}
    assert len(shown.keys() & used.keys()) > 5
    assert {name: text for name, text in shown.items() if words.get(name, text) != text} == {}
