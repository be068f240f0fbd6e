"""The program that holds one copy of an environment for `processes.RemoteEnv`.

Its input and output are pickles. It first reads a function that makes the environment. Then it answers each
request, a function, with what that returns for the environment, or with its error and traceback.
"""

import contextlib
import os
import pickle
import signal
import sys
import threading
import traceback

CLOSING_SECONDS = 3  # that a worker gets to exit by itself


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
    """Ends the worker and all that it has started, once it has finished or the run has died.

    This takes a process of its own, since a step that hangs in C code can stop every thread in the worker.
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
    if not hasattr(os, "fork"):  # Windows, where Ctrl-C reaches every process. The run saves first, then ends this
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    elif child := os.fork():
        guard(child, run=int(sys.argv[1]))
    serve()
