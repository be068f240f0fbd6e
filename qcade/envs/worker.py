"""Runs one copy of an environment in a worker process, for `processes.RemoteEnv`.

The worker reads pickled functions from standard input. The first function makes the environment. Each later one is
called with the environment, and its result, or its error and traceback, is pickled to standard output.
"""

import contextlib
import os
import pickle
import signal
import sys
import threading
import traceback

CLOSING_SECONDS = 3  # how long a worker has to exit before it is killed


def serve() -> None:
    requests, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what the environment prints must stay out of the answers
    env = None
    with contextlib.suppress(BrokenPipeError, EOFError), answers, contextlib.ExitStack() as opened:
        make = pickle.load(requests)
        while True:
            request = pickle.load(requests)
            try:
                if env is None:
                    env = opened.enter_context(pickle.loads(make)())
                answer = pickle.dumps((request(env), ""))
            except Exception as error:
                import cloudpickle  # for an error whose class was defined in the user's script

                answer = cloudpickle.dumps((error, traceback.format_exc()))
            answers.write(answer)
            answers.flush()


def guard(worker: int, run: int) -> None:
    """Kills the worker process and its children, once the worker has finished or the training process has died.

    This runs in a process of its own, because a step that hangs in C code can block every thread in the worker.
    """
    os.close(0)
    os.close(1)
    waiting = threading.Thread(target=os.waitpid, args=(worker, 0))
    waiting.start()
    while waiting.is_alive() and os.getppid() == run:
        waiting.join(0.2)
    waiting.join(CLOSING_SECONDS)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    if not hasattr(os, "fork"):  # on Windows, Ctrl-C reaches every process, and the run must save before workers end
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    else:
        child = os.fork()
        if child:
            guard(child, run=int(sys.argv[1]))
    serve()
