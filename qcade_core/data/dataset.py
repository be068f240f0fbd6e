"""A checked log, in the arrays that learners take."""

import dataclasses
import functools
import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from qcade_core.spaces import Spaces

FEWEST_EPISODES_TO_SPLIT = 10
STRETCHES = 50  # that a log of fewer episodes is cut into


@dataclasses.dataclass(frozen=True, eq=False)
class Dataset:
    """R rows, laid out as `Rows` says. Each frame is held once: a row's next observation is the next row's."""

    path: Path
    spaces: Spaces
    frames: np.ndarray  # [R, …]: the newest frame, or the whole observation where nothing is stacked
    actions: np.ndarray  # counted from 0
    rewards: np.ndarray
    has_action: np.ndarray
    terminated: np.ndarray
    is_final: np.ndarray
    action_masks: np.ndarray | None  # [R, A]
    columns: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    @property
    def steps(self) -> int:
        return int(self.has_action.sum())

    @property
    def is_transition(self) -> np.ndarray:
        """The rows with an action whose outcome the log shows."""
        return ~self.is_final

    @functools.cached_property
    def first_rows(self) -> np.ndarray:
        return np.flatnonzero(np.roll(self.is_final, 1))

    @functools.cached_property
    def episodes(self) -> np.ndarray:
        """[R]: each row's episode."""
        return np.cumsum(self.is_final) - self.is_final

    @functools.cached_property
    def times(self) -> np.ndarray:
        """[R]: how many steps of its episode came before each row."""
        return np.arange(len(self.actions)) - self.first_rows[self.episodes]

    @property
    def lengths(self) -> np.ndarray:
        return np.bincount(self.episodes, self.has_action).astype(int)

    def scores(self, horizon: float = np.inf) -> np.ndarray:
        """Each episode's sum of rewards, over its first `horizon` steps."""
        return np.bincount(self.episodes, self.rewards * (self.times < horizon))

    def observations(self, rows: np.ndarray) -> np.ndarray:
        """[B, *spaces.shape]. An episode's first frame stands in for those before it."""
        back = np.minimum(np.arange(self.spaces.frames)[::-1], self.times[rows, None])
        return self.frames[rows[:, None] - back].reshape(len(rows), *self.spaces.shape)

    def legal_actions(self, rows: np.ndarray) -> np.ndarray:
        return np.ones((len(rows), self.spaces.actions), bool) if self.action_masks is None else self.action_masks[rows]

    def typical_observations(self) -> np.ndarray:
        """A fixed sample of them, to centre a network's inputs on."""
        count = 256 if self.spaces.kind == "image" else 50_000
        return self.observations(np.random.default_rng(0).permutation(len(self.actions))[:count])

    def shuffled_positions(self, random: np.random.Generator) -> np.ndarray:
        """[R] in [0, 1), to split the log by. An episode stays together, as its steps resemble each other."""
        groups = self.episodes
        if len(self.first_rows) < FEWEST_EPISODES_TO_SPLIT:
            groups = np.arange(len(groups)) * STRETCHES // len(groups)
        return random.permutation(groups[-1] + 1)[groups] / (groups[-1] + 1)

    @functools.cached_property
    def digest(self) -> str:
        """Of the content, so that a file may be moved or saved again."""
        digest = hashlib.sha256(repr((self.spaces.state_names, self.spaces.action_names)).encode())
        for array in self.frames, self.actions, self.rewards, self.has_action, self.terminated, self.is_final:
            digest.update(np.ascontiguousarray(array).data)
        digest.update(b"" if self.action_masks is None else self.action_masks.tobytes())
        return digest.hexdigest()

    def summary(self) -> dict[str, Any]:
        scores = self.scores()
        counts = {"steps": self.steps, "episodes": len(scores), "log_score": float(scores.mean())}
        return {"sha256": self.digest, **counts, "remarks": list(self.remarks)}

    def describe(self) -> dict[str, str]:
        """Lines for the opening banner, by label."""
        scores, endings = self.scores(), int(self.terminated.sum())
        counts = f"{self.steps:,} steps in {len(scores):,} episodes, with {endings:,} true endings"
        lines = {"Data": f"{self.path}: {counts}; mean score {scores.mean():,.6g}"}
        return lines | ({"Columns": ", ".join(self.columns)} if self.columns else {})
