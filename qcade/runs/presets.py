"""Named settings: one TOML file each, stating what differs from the defaults or from the preset it extends."""

from pathlib import Path
from typing import Any

from qcade_core.errors import UserError, did_you_mean
from qcade_core.storage.run_folder import read_toml
from qcade_core.task import Task

SECTIONS = ("discrete", "image", "atari")
_PACKAGE = Path(__file__).parents[1]
# A wheel holds them inside the package; a checkout, beside it.
FOLDER = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def descriptions() -> dict[str, str]:
    """Each preset's opening comment, by name."""
    files = sorted(FOLDER.glob("*.toml"))
    return {file.stem: file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for file in files}


def read_preset(name: str, task: Task | None = None) -> dict[str, Any]:
    """With the values of its sections for this task's kind of observation and, over those, for its family."""
    if name not in (known := descriptions()):
        hint = did_you_mean(name, known) or " See: qcade list presets. For a file of your own, use --config."
        raise UserError(f"Unknown preset {name!r}.{hint}")
    values = read_toml(FOLDER / f"{name}.toml")
    sections = {section: values.pop(section, {}) for section in SECTIONS}
    for section in (task.spaces.kind, task.family) if task else ():
        values |= sections.get(section, {})
    return (read_preset(values.pop("extends"), task) if "extends" in values else {}) | values
