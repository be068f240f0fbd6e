"""Derives a separate seed for each use of randomness from the run's one seed."""

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator

import numpy as np


def derive_seed(seed: int, purpose: str, *counters: int) -> int:
    """Returns a seed that is fixed by the run's `seed`, a `purpose` and any counters.

    It is below 2³⁰, so a caller can count up from it and stay below the 2³¹ that ALE accepts.
    """
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), *counters])
    return int(sequence.generate_state(1)[0]) >> 2


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """Restores the global random generators of Python, NumPy and torch on exit, so the block cannot affect a run."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield
