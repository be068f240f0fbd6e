"""Carries the user's functions and objects to the process that trains a run."""

import dataclasses
import pickle
import sys
from typing import Any, Self

import cloudpickle
import gymnasium as gym

from qcade.envs.registry import portable_spec
from qcade.runs.fingerprints import fingerprint
from qcade_core.errors import UserError


@dataclasses.dataclass(frozen=True)
class PackedCode:
    """The keywords of `qcade.train` that a settings file cannot hold, such as `loss_fn` and `callback`.

    They are pickled together, so a callback that refers to the loss still refers to the run's own copy of it.
    """

    pickled: bytes = dataclasses.field(repr=False)
    fingerprints: dict[str, str]  # by keyword
    import_path: list[str]

    @classmethod
    def pack(cls, keywords: dict[str, Any], env_id: str) -> Self:
        """Pickles the keywords as they are now, with Gymnasium's registration of `env_id` if there is one."""
        spec = gym.registry.get(env_id)
        spec = portable_spec(spec) if spec else None
        try:
            pickled = cloudpickle.dumps((keywords, spec))
        except Exception as error:  # a user's object may raise anything
            raise UserError(
                f"Each run gets a copy of {', '.join(keywords) or env_id}, but copying failed: {error}. "
                "Open files, locks and connections inside your function, so that each run opens its own."
            ) from None
        fingerprints = {name: fingerprint(value) for name, value in keywords.items() if name != "data"}
        return cls(pickled, fingerprints, list(sys.path))

    def unpack(self) -> dict[str, Any]:
        """Returns a fresh copy of the keywords, and registers the environment if this process does not know it."""
        sys.path.extend(folder for folder in self.import_path if folder not in sys.path)
        keywords, spec = pickle.loads(self.pickled)
        if spec:
            gym.registry.setdefault(spec.id, spec)
        return keywords
