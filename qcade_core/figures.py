"""Makes Matplotlib figures without pyplot, so that they open no window and share no global state."""

import io

from matplotlib.figure import Figure

from qcade_core.progress import printable


class NotebookFigure(Figure):
    """A figure that a notebook shows when it is the last line of a cell, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def literal(text: str) -> str:
    """Escapes a user's text, so that Matplotlib does not read a $ in it as the start of a formula."""
    return printable(text).replace("$", r"\$")
