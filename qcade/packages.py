"""Keeps a user's own dqn.py or tabular.py, or a folder so named, from being taken for qcade's packages."""

import sys
import warnings
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

NAMES = ("dqn", "tabular")
_ROOT = Path(__file__).parents[1]  # they lie beside qcade, in a clone and when installed


class _Finder:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [str(_ROOT)]) if name in NAMES else None


def claim_names() -> None:
    """From now on, `NAMES` import qcade's packages. Raises ImportError if a user's code is imported as one already."""
    for name in NAMES:
        if name not in sys.modules:
            continue
        file = getattr(sys.modules[name], "__file__", None)
        if file is None:  # a plain folder, taken for an empty package
            del sys.modules[name]
        elif Path(file).resolve().parent != (_ROOT / name).resolve():
            raise ImportError(_clash(name, file), name=name)
    sys.meta_path.insert(0, _Finder)
    for name in NAMES:
        if message := clash(name):
            warnings.warn(message, stacklevel=3)


def clash(name: str) -> str | None:
    """A message, if the user has a module `name` that cannot be imported because qcade's package has that name."""
    if name not in NAMES:
        return None
    script = getattr(sys.modules.get("__main__"), "__file__", None)  # runs well under any name
    for folder in sys.path:
        spec = PathFinder.find_spec(name, [folder])
        beside_qcade = Path(folder, "qcade", "__init__.py").exists()
        if spec and spec.origin not in (None, script) and not beside_qcade:
            return _clash(name, str(spec.origin))
    return None


def _clash(name: str, file: str) -> str:
    return f"{file} has the same name as qcade's package {name}. To import both, rename yours, such as to my_{name}."
