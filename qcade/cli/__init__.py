"""Runs the `qcade` command: finds the subcommand, and turns failures into a short message and an exit status."""

import argparse
import importlib
import io
import os
import re
import select
import sys
import time
import traceback
from typing import NoReturn

import qcade
from qcade_core.errors import RunError, UserError, did_you_mean
from qcade_core.progress import print_error, printable

COMMANDS = {
    "train": "learn an environment, or resume a run",
    "eval": "score a run's policy, or film it",
    "predict": "decide for each row of a table",
    "watch": "see an agent play, beside its Q-values",
    "play": "play a game yourself, against the agent's score",
    "solve": "compute the exact values of a known model",
    "sweep": "train many environments, seeds and settings",
    "report": "compare runs in a table and a web page",
    "export": "write a run's policy as ONNX",
    "record": "store a policy's episodes, to learn from",
    "list": "show the games, presets or models",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[:1].upper()}{message[1:]}. See: {self.prog} --help")


def main(argv: list[str] | None = None) -> int:
    """Runs a command, and returns its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # ε and γ must not crash a run that is piped on Windows
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()  # a closed pipe must show here, not when Python exits
        return status
    except (UserError, RunError) as error:
        return print_error(error)
    except KeyboardInterrupt as interrupt:
        return getattr(interrupt, "exit_status", 130)
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _output_is_closed():  # as in `qcade list games | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return 1


def _run(argv: list[str]) -> int:
    started = time.monotonic()
    if not argv or argv[0] in ("-h", "--help"):
        commands = "\n".join(f"  {name:<8}{purpose}" for name, purpose in COMMANDS.items())
        print(f"usage: qcade COMMAND [--help] | --version\n\nQ-learning from a 3×3 grid to Atari pixels.\n\n{commands}")
        return 0
    if "--version" in argv:
        print(f"qcade {qcade.__version__}")
        return 0
    name = argv[0]
    if name not in COMMANDS:
        raise UserError(f"Unknown command {name!r}.{did_you_mean(name, COMMANDS) or ' See: qcade --help'}")
    command = importlib.import_module(f"qcade.cli.{name}")
    parser = Parser(prog=f"qcade {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    args, unknown = parser.parse_known_args(argv[1:], argparse.Namespace(started=started))
    if unknown:
        raise UserError(f"Unknown argument {unknown[0]}.{_hint(unknown[0].partition('=')[0], parser)}")
    return command.run(args)


def _hint(unknown: str, parser: Parser) -> str:
    from qcade.runs.spelling import CLEANRL, STABLE_BASELINES3, setting_hint  # slow to import

    flags = set(re.findall(r"--\w[\w-]*\w(?![\w-])", parser.format_help())) - {unknown}
    if (
        "--config" in flags and unknown.lstrip("-").replace("-", "_") in STABLE_BASELINES3 | CLEANRL
    ):  # a command that trains
        return setting_hint(unknown)
    return did_you_mean(unknown, flags) or f" See: {parser.prog} --help"


def _output_is_closed() -> bool:
    """Returns whether standard output is closed, as opposed to some pipe that an environment uses."""
    try:
        poll = select.poll()
        poll.register(sys.stdout, select.POLLERR)
    except (AttributeError, OSError):  # Windows has no poll, and redirected output may be no file
        return False
    return bool(poll.poll(0))
