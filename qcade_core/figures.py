"""Matplotlib figures that need no pyplot, and so no window and no global state."""

import io

from matplotlib.figure import Figure

from qcade_core.progress import printable


class NotebookFigure(Figure):
    """Shows itself as the last line of a notebook's cell, which a plain one does only once pyplot has drawn."""

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png")
        return file.getvalue()


def literal(text: str) -> str:
    """A user's text, which Matplotlib will not take for mathematics: a state may be called $5."""
    return printable(text).replace("$", r"\$")
