"""Makes sure that `dqn` and `tabular` are qcade's packages, even beside a user's own dqn.py or tabular.py."""

import importlib.util
import sys
import warnings
from importlib.machinery import PathFinder
from pathlib import Path

NAMES = ("dqn", "tabular")
_ROOT = Path(__file__).parents[1]  # the packages lie beside qcade, in a clone and when installed


def import_own_packages() -> None:
    """Imports `dqn` and `tabular` from beside qcade. Raises ImportError if a user's module has taken either name."""
    for name in NAMES:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and Path(file).resolve().parent != (_ROOT / name).resolve():
            raise ImportError(_clash_message(name, file), name=name)
        if message := clash(name):
            warnings.warn(message, stacklevel=3)
        if not file:
            spec = PathFinder.find_spec(name, [str(_ROOT)])
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])


def clash(name: str) -> str | None:
    """Returns a message if the user has a module `name` that qcade's package of that name hides, or else None."""
    if name not in NAMES:
        return None
    script = getattr(sys.modules.get("__main__"), "__file__", None)  # a script runs well under any name
    for folder in sys.path:
        spec = PathFinder.find_spec(name, [folder])
        beside_qcade = Path(folder, "qcade", "__init__.py").exists()
        if spec and spec.origin not in (None, script) and not beside_qcade:
            return _clash_message(name, str(spec.origin))
    return None


def _clash_message(name: str, file: str) -> str:
    return f"{file} has the same name as qcade's package {name}. To import both, rename yours, such as to my_{name}."
