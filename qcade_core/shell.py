"""Quotes the commands that qcade prints, so that they can be pasted into bash, zsh, cmd.exe or PowerShell."""

import os
import re
import shlex
import subprocess

_PLAIN_EVERYWHERE = re.compile(r"(--|[\w./])[\w./:=+-]*|-\w+")
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'[$`!%"“”„]|\\\\|\\$')  # to any of the shells


def command_line(words: list[str]) -> str:
    """Returns the line that runs the program `words[0]` with exactly the arguments `words[1:]`.

    The line is the same for every shell, unless a word holds a character such as $ that each shell quotes differently.
    """
    quoted = [_quote(word) for word in words]
    if quoted[0] != words[0] and users_shell() == "powershell":
        quoted.insert(0, "&")  # or a quoted program is taken for a string
    return " ".join(quoted)


def users_shell() -> str:
    """Returns "bash", "cmd" or "powershell". On Windows, Git Bash sets SHELL and cmd.exe sets PROMPT."""
    if os.name != "nt" or "SHELL" in os.environ:
        return "bash"
    return "cmd" if "PROMPT" in os.environ else "powershell"


def _quote(word: str) -> str:
    if _PLAIN_EVERYWHERE.fullmatch(word):
        return word
    if not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    if users_shell() == "bash":
        return shlex.quote(word)
    escaped = subprocess.list2cmdline([word])
    if users_shell() == "cmd":  # a caret acts only outside quotes, so the quotes get one too
        return re.sub(r'[()%!^"<>&|]', r"^\g<0>", escaped)
    if escaped.startswith('"'):  # PowerShell 5 adds these quotes itself, and escapes nothing within them
        escaped = escaped[1:-1]
    return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", escaped) + "'"
