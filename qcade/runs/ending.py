"""Runs a session, and saves it first if a signal or an error ends it."""

import contextlib
from collections.abc import Callable
from typing import Any

from qcade.runs import announcements
from qcade_core.interrupts import Interrupted, Interrupts
from qcade_core.session import Session


def run_to_the_end(session: Session, close: Callable[[], None]) -> dict[str, Any]:
    """Runs the session, calls `close`, and returns the summary. An error gets a note on how to go on."""
    with Interrupts() as interrupts:  # round `close` too, where an environment can hang
        try:
            announcements.opening(session)
            summary = session.run(interrupts.check)
        except BaseException as error:
            outcome = _save(session, error)
            if isinstance(error, Exception) and not interrupts.received:
                error.add_note(outcome)
            else:
                session.display.log(outcome)
            with contextlib.suppress(Exception):  # a broken environment may fail to close; the first error counts
                close()
            if not isinstance(error, Interrupted):
                interrupts.check()  # the error may come of the signal, which ended the environment's own process
            raise
        announcements.closing(session, summary)
        close()
    return summary


def _save(session: Session, cause: BaseException) -> str:
    """Saves the unfinished run if that is possible, and returns a message that says whether it was saved."""
    if isinstance(cause, Interrupted) and not cause.can_save:
        return announcements.not_saved(session, "")
    try:
        session.save_unfinished()
    except (Exception, Interrupted) as failure:
        return announcements.not_saved(session, "" if str(failure) == str(cause) else str(failure))
    return announcements.saved(session)
