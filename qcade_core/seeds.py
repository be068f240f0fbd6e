"""Independent seeds for each use of randomness, all fixed by the run's seed."""

import contextlib
import random
import sys
import zlib
from collections.abc import Iterator

import numpy as np


def derive_seed(seed: int, purpose: str, *counters: int) -> int:
    """Below 2³⁰, which leaves room to count up from it within the 2³¹ that ALE accepts."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), *counters])
    return int(sequence.generate_state(1)[0]) >> 2


@contextlib.contextmanager
def global_generators_kept() -> Iterator[None]:
    """For work that must leave no trace on a run: a user's environment may draw from these."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield
