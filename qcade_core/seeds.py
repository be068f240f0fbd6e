"""Independent seeds for each use of randomness, all fixed by the run's seed."""

import zlib

import numpy as np


def derive_seed(seed: int, purpose: str, *counters: int) -> int:
    """Below 2³⁰, which leaves room to count up from it within the 2³¹ that ALE accepts."""
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode()), *counters])
    return int(sequence.generate_state(1)[0]) >> 2
