"""Every command in the docs pastes in bash, zsh, cmd.exe and PowerShell 5."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAM = r"(?:qcade|python|pip|pytest|tensorboard|ruff|mypy|lint-imports|git|ray|jupyter|wandb|cd|\w+=\S* \w+)"
PLAIN = r"--[\w-]+(?:=[\w./:+-]*)?|-\w+|[\w./][\w./:=+,…-]*|…"
WORD = rf'(?:{PLAIN}|(?:[\w-]+=)?"[^"$`!%\\]+")'
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def commands(page):
    """The lines of blocks in no other language, if one of them starts a program; and commands within the text."""
    for language, block in FENCED.findall(page):
        lines = [line.strip() for line in block.splitlines() if line.strip()]
        if language in ("sh", "bash", "console") or (not language and re.match(rf"{PROGRAM}( |$)", lines[0])):
            yield from lines
    for span in re.findall(r"`([^`]+)`", FENCED.sub("", page)):
        if re.match(r"(qcade|python|pip|pytest|tensorboard)\s", span):
            yield " ".join(span.split())


def pastes(command):
    return bool(re.fullmatch(rf"[\w-]+(?: +{WORD})*", command))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_paste_in_every_shell(page):
    assert [command for command in commands(page.read_text(encoding="utf-8")) if not pastes(command)] == []


def test_what_fails_in_some_shell_is_caught():
    failing = [
        "# why",
        "&& pytest",
        "\\",
        "'a b'",
        ".[video]",
        "runs/*",
        '"$HOME"',
        '"%a%"',
        "a;b",
        "~/a",
        "<RUN>",
        "-a.b",
    ]
    page = "```\n" + "".join(f"qcade {words}\n" for words in failing) + "A=1 qcade\n```\nor `pip install .[a]`"
    assert [pastes(command) for command in commands(page)] == [False] * (len(failing) + 2)
    assert pastes('pip install -e ".[video]" --grid lr=1e-4,3e-4')
