"""Commands that qcade prints for the user to paste, in bash, zsh, cmd.exe or PowerShell."""

import contextlib
import re
import subprocess
from pathlib import PurePath

import psutil

SHELLS = ("bash", "zsh", "cmd", "powershell", "pwsh")
_PLAIN_EVERYWHERE = re.compile(r"(--|[\w./])[\w./:=+-]*|-\w+")
_SPECIAL_IN_DOUBLE_QUOTES = re.compile(r'[$`!%"“”„]|\\\\|\\$')  # to any of the shells


def command_line(words: list[str]) -> str:
    """The line that runs the program `words[0]` with exactly the arguments `words[1:]`.

    It is the same for every shell, unless a word leaves no such spelling. Then it is for the shell that started us.
    """
    quoted = [_quote(word) for word in words]
    if quoted[0] != words[0] and users_shell() in ("powershell", "pwsh"):
        quoted.insert(0, "&")  # or a quoted program is taken for a string
    return " ".join(quoted)


def users_shell() -> str:
    """The nearest of `SHELLS` among this process's ancestors, or else the system's usual one."""
    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if (name := PurePath(parent.name()).stem.lower()) in SHELLS:
                return name
    return "powershell" if psutil.WINDOWS else "bash"


def _quote(word: str) -> str:
    if _PLAIN_EVERYWHERE.fullmatch(word):
        return word
    if not _SPECIAL_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    shell = users_shell()
    if shell == "cmd":  # a caret acts only outside quotes, so the quotes get one too
        return re.sub(r'[()%!^"<>&|]', r"^\g<0>", subprocess.list2cmdline([word]))
    if shell == "powershell":  # version 5 puts quotes round a word with spaces, and escapes nothing within it
        escaped = subprocess.list2cmdline([word])
        word = escaped[1:-1] if escaped.startswith('"') else escaped
    if shell in ("powershell", "pwsh"):
        return "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", word) + "'"
    return "'" + word.replace("'", r"'\''") + "'"
