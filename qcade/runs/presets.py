"""Reads presets. A preset is a TOML file of the settings that differ from the defaults or from another preset."""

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
    """Returns the first comment line of each preset's file, by the preset's name."""
    files = sorted(FOLDER.glob("*.toml"))
    return {file.stem: file.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for file in files}


def settings_in_presets() -> set[str]:
    """Returns the name of every setting that at least one preset changes."""
    presets = [read_toml(file) for file in FOLDER.glob("*.toml")]
    tables = presets + [preset.get(section, {}) for preset in presets for section in SECTIONS]
    return {name for table in tables for name in table}


def read_preset(name: str, task: Task | None = None) -> dict[str, Any]:
    """Returns a preset's settings, including those of the preset that it extends and of its sections for this task."""
    known = descriptions()
    if name not in known:
        hint = did_you_mean(name, known) or " See: qcade list presets. For a file of your own, use --config."
        raise UserError(f"Unknown preset {name!r}.{hint}")
    values = read_toml(FOLDER / f"{name}.toml")
    sections = {section: values.pop(section, {}) for section in SECTIONS}
    for section in (task.spaces.observation.kind, "atari" if task.atari else "") if task else ():
        values |= sections.get(section, {})
    return (read_preset(values.pop("extends"), task) if "extends" in values else {}) | values
