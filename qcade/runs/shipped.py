"""The trained agents that come with qcade. Each is a run's folder, cut down to its policy and its scores."""

import os
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "data" / "agents"


def agents() -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(FOLDER.glob("*/config.toml"))}


def find_run(run: str | os.PathLike[str]) -> Path:
    """The folder of that name or, where there is none, the shipped agent of that name, in any letter case."""
    path = Path(run)
    if path.is_dir():
        return path
    return next((folder for name, folder in agents().items() if name.lower() == os.fspath(run).lower()), path)


def shipped_hint() -> str:
    """A sentence with a space before it, or nothing."""
    return f" Shipped agents: {', '.join(names)}." if (names := list(agents())) else ""
