"""Finds the trained agents that come with qcade. Each is a run's folder, cut down to its policy and its scores."""

import os
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data" / "agents"


def agents() -> dict[str, Path]:
    """Returns each shipped agent's folder by its name."""
    return {file.parent.name: file.parent for file in sorted(FOLDER.glob("*/config.toml"))}


def find_run(run: str | os.PathLike[str]) -> Path:
    """Returns the folder of that name if it exists, or else the shipped agent of that name, in any letter case."""
    path = Path(run)
    if path.is_dir():
        return path
    return next((folder for name, folder in agents().items() if name.lower() == os.fspath(run).lower()), path)


def shipped_hint() -> str:
    """Returns a sentence that lists the shipped agents, with a space in front, or an empty string if there are none."""
    return f" Shipped agents: {', '.join(agents())}." if agents() else ""
