"""Calls a Python function in a new process, and turns its outcome into an exit status."""

import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from typing import IO

import cloudpickle

from qcade_core.errors import RunError, UserError
from qcade_core.progress import ERROR_PREFIX, print_error, printable


def start_process(
    function: Callable[[], object], variables: dict[str, str], output: IO[bytes] | None = None, *, errors: IO[bytes]
) -> subprocess.Popen[bytes]:
    """Starts a Python process that calls `function`, with these added environment variables."""
    # With -P and this path, the process imports the same modules as its parent.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": "1"} | variables
    command = [sys.executable, "-P", "-c", f"from {__name__} import main; main()"]
    with tempfile.TemporaryFile() as pickled:  # a pipe would block until the new process read it
        cloudpickle.dump(function, pickled)
        pickled.seek(0)
        return subprocess.Popen(command, stdin=pickled, stdout=output, stderr=errors, env=environment)


def stop_processes(processes: list[subprocess.Popen[bytes]]) -> None:
    """Asks the processes to save and stop, and waits until they have."""
    if os.name == "posix":  # on Windows, Ctrl-C has reached them, and terminate() would kill them before they save
        for process in processes:
            process.terminate()
    for process in processes:
        process.wait()


def exit_status_of(function: Callable[[], object]) -> int:
    """Calls `function` and returns an exit status. A failure is printed, with its cause after `ERROR_PREFIX`."""
    try:
        function()
    except KeyboardInterrupt as interrupt:
        return getattr(interrupt, "exit_status", 130)
    except (UserError, RunError) as error:
        return print_error(error)
    except Exception as error:
        print(printable(f"{traceback.format_exc()}{ERROR_PREFIX}{type(error).__name__}: {error}"), file=sys.stderr)
        return 1
    return 0


def main() -> None:
    """Calls the function that `start_process` has put on standard input, and exits."""
    sys.exit(exit_status_of(lambda: pickle.load(sys.stdin.buffer)()))
