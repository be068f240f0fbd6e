"""Defines `Dataset`, a checked log in the arrays that offline learners use."""

import dataclasses
import functools
import hashlib
import math
from pathlib import Path
from typing import Any, Self

import numpy as np

from qcade_core.spaces import Spaces

FEWEST_EPISODES_TO_SPLIT = 10
STRETCHES = 50  # a log of fewer episodes is cut into this many equal parts
MOST_NUMBERS_HASHED = 256  # of a frame
SAMPLED_STEPS = 32  # a run keeps the hashes of about this many steps, to recognise its log later


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """Holds a checked log as R rows, one episode after another. A row's next observation is in the next row.

    The fields have the same meanings as in `RawLog`.
    """

    path: Path
    spaces: Spaces
    frames: np.ndarray  # [R, …]: the newest frame, or the whole observation where nothing is stacked
    actions: np.ndarray  # counted from 0
    rewards: np.ndarray
    has_action: np.ndarray
    terminated: np.ndarray
    is_final: np.ndarray
    action_masks: np.ndarray | None  # [R, A]
    has_rewards: bool = True
    has_gaps: bool = False  # whole episodes are not known, as in a log of shuffled steps
    remarks: tuple[str, ...] = ()
    copied_from: np.ndarray | None = None  # [R], where rows have been added or left out: see `origins`

    @property
    def steps(self) -> int:
        return int(self.has_action.sum())

    @property
    def is_transition(self) -> np.ndarray:
        """A mask [R] of the rows that have both an action and a next observation."""
        return ~self.is_final

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.is_final, 1))

    @functools.cached_property
    def episodes(self) -> np.ndarray:
        """The number of each row's episode [R], counted from 0."""
        return np.cumsum(self.is_final) - self.is_final

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The step number of each row within its episode [R], counted from 0."""
        return np.arange(len(self.actions)) - self.first_rows[self.episodes]

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """A 64-bit hash of each row's observation [R]."""
        frames = self.frames.reshape(len(self.actions), -1)
        keys = np.zeros(len(frames), np.uint64)
        for column in frames.T[:: 1 + frames.shape[1] // MOST_NUMBERS_HASHED]:
            keys = _mixed(keys + (column + 0.0).astype(float).view(np.uint64))  # adding 0 turns −0 into 0
        stacked = keys
        for back in range(1, self.spaces.observation.frames):
            stacked = _mixed(stacked) + keys[np.arange(len(keys)) - np.minimum(back, self.times)]
        return stacked

    @functools.cached_property
    def state_numbers(self) -> np.ndarray:
        """A number from 0 for each row [R], which is equal in rows that have equal observations."""
        return np.unique(self.keys, return_inverse=True)[1]

    @functools.cached_property
    def origins(self) -> np.ndarray:
        """Each row's number in the log as it was first read [R], before any rows were added or removed."""
        return np.arange(len(self.actions)) if self.copied_from is None else self.copied_from

    def select(self, rows: np.ndarray) -> Self:
        """Returns the rows that the mask `rows` [R] marks. An episode that loses its later rows counts as truncated."""
        is_final = self.is_final | ~np.roll(rows, -1)
        changed = {"is_final": is_final, "terminated": self.terminated & ~is_final, "copied_from": self.origins}
        arrays = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)} | changed
        return dataclasses.replace(self, **{name: a[rows] for name, a in arrays.items() if isinstance(a, np.ndarray)})

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.episodes, self.has_action).astype(int)

    def scores(self, horizon: float = np.inf) -> np.ndarray:
        """Returns each episode's sum of rewards over its first `horizon` steps."""
        return np.bincount(self.episodes, self.rewards * (self.times < horizon))

    def observations(self, rows: np.ndarray) -> np.ndarray:
        """Returns the observations of `rows`, with frames stacked. An episode's first frame pads its first stacks."""
        back = np.minimum(np.arange(self.spaces.observation.frames)[::-1], self.times[rows, None])
        return self.frames[rows[:, None] - back].reshape(len(rows), *self.spaces.observation.shape)

    def legal_actions(self, rows: np.ndarray) -> np.ndarray:
        return (
            np.ones((len(rows), self.spaces.action.count), bool)
            if self.action_masks is None
            else self.action_masks[rows]
        )

    def typical_observations(self) -> np.ndarray:
        """Returns a fixed random sample of the observations, for normalising a network's inputs."""
        count = 256 if self.spaces.observation.kind == "image" else 50_000
        return self.observations(np.random.default_rng(0).permutation(len(self.actions))[:count])

    def shuffled_positions(self, random: np.random.Generator) -> np.ndarray:
        """Returns a random number in [0, 1) for each row, for splitting the log into folds.

        All rows of an episode get the same number, because they resemble each other. A log of very few episodes is cut
        into stretches of rows instead.
        """
        groups = self.episodes
        if len(self.first_rows) < FEWEST_EPISODES_TO_SPLIT:
            groups = np.arange(len(groups)) * STRETCHES // len(groups)
        return random.permutation(groups[-1] + 1)[groups] / (groups[-1] + 1)

    @functools.cached_property
    def digest(self) -> str:
        """A SHA-256 hash of the log's content, which stays the same if the file is moved or saved again."""
        digest = hashlib.sha256(repr((self.spaces.observation.state_names, self.spaces.action.names)).encode())
        for array in self.frames, self.actions, self.rewards, self.has_action, self.terminated, self.is_final:
            digest.update(np.ascontiguousarray(array).data)
        digest.update(b"" if self.action_masks is None else self.action_masks.tobytes())
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        """Returns the log's counts and hashes, which a run keeps under "data" in summary.json."""
        scores = self.scores()
        counts = {"steps": self.steps, "episodes": len(scores), "log_score": float(scores.mean())}
        threshold = np.uint64(2**64 * min(0.99, SAMPLED_STEPS / self.steps))
        sample = np.unique(self._step_hashes[self._step_hashes <= threshold])
        return {
            "sha256": self.digest,
            **counts,
            "remarks": list(self.remarks),
            "checksum": f"{self._step_hashes.sum():x}",  # of the steps in any order
            "sample": sample[: 2 * SAMPLED_STEPS].tobytes().hex(),
        }

    def shares_steps_with(self, summary: dict[str, Any]) -> bool:
        """Returns whether this log overlaps the log that `summary` describes, by more steps than chance explains."""
        if summary.get("sha256") == self.digest or summary.get("checksum") == f"{self._step_hashes.sum():x}":
            return True
        sample = np.frombuffer(bytes.fromhex(summary.get("sample", "")), np.uint64)
        hashes, counts = np.unique(self._step_hashes, return_counts=True)
        chance = 1 - np.count_nonzero(counts == 1) / self.steps  # that a new step equals a logged one
        margin = max(0.1, 3 * math.sqrt(chance * (1 - chance) / max(len(sample), 1)))
        return bool(len(sample) and np.isin(sample, hashes).mean() > chance + margin)

    @functools.cached_property
    def _step_hashes(self) -> np.ndarray:
        hashes = _mixed(_mixed(self.keys + self.actions.astype(np.uint64)) + self.rewards.view(np.uint64))
        return hashes[self.has_action]

    def describe(self) -> dict[str, str]:
        """Returns the lines about the log that a run prints when it starts, keyed by their labels."""
        scores, endings = self.scores(), int(self.terminated.sum())
        counts = f"{self.steps:,} steps in {len(scores):,} episodes, with {endings:,} true endings"
        lines = {"Data": f"{self.path}: {counts}" + (f"; mean score {scores.mean():,.6g}" if self.has_rewards else "")}
        inputs = [column.describe() for column in self.spaces.observation.columns if column.name]
        return lines | ({"Inputs": ", ".join(inputs)} if inputs else {})


def _mixed(keys: np.ndarray) -> np.ndarray:
    """Scrambles 64-bit integers with the SplitMix64 finaliser, so that every input bit affects every output bit."""
    keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> 31
