"""Keeps a run's counters and recent scores, and tests the limits that end the run."""

import dataclasses
import math
from typing import Any

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.learner import Episodes
from qcade_core.two_players import TURN_PASSES

RECENT_EPISODES = 100  # as in Stable-Baselines3, so that the curves overlay
MOST_INFO_NAMES = 100


@dataclasses.dataclass
class TrainState:
    """Holds the counters that every run has, whatever its learner. A checkpoint stores them as "tally"."""

    seconds: float = 0.0
    episodes: int = 0
    logged_step: int = -1
    evaluated_step: int = 0
    evaluated_score: float | None = None
    best_step: int = 0
    is_level: bool = False  # at the latest evaluation, by the rule of --stop-if-level-after
    draws: bool = False  # the latest evaluation found that the policy does better by drawing its actions
    learning_steps: int = 0  # after the warm-up,
    learning_seconds: float = 0.0  # and without evaluation
    lowest_score: float | None = None  # of all the episodes so far
    highest_score: float | None = None
    shortest_length: int | None = None
    recent_scores: list[float] = dataclasses.field(default_factory=list)
    recent_lengths: list[int] = dataclasses.field(default_factory=list)
    recent_infos: list[dict[str, float]] = dataclasses.field(default_factory=list)

    @property
    def steps_per_second(self) -> float | None:
        return self.learning_steps / self.learning_seconds if self.learning_seconds else None

    def mean_score(self, episodes: int = RECENT_EPISODES) -> float | None:
        return float(np.mean(self.recent_scores[-episodes:])) if self.recent_scores else None

    def add(self, episodes: Episodes) -> None:
        newest = slice(-RECENT_EPISODES, None)
        self.episodes += len(episodes.scores)
        if len(episodes.scores):
            scores = [episodes.scores.min(), episodes.scores.max(), self.lowest_score, self.highest_score]
            known = [float(score) for score in scores if score is not None]
            self.lowest_score, self.highest_score = min(known), max(known)
            self.shortest_length = int(min(episodes.lengths.min(), self.shortest_length or math.inf))
        self.recent_scores = (self.recent_scores + episodes.scores[newest].tolist())[newest]
        self.recent_lengths = (self.recent_lengths + episodes.lengths[newest].tolist())[newest]
        self.recent_infos = (self.recent_infos + [_numbers(info) for info in episodes.infos[newest]])[newest]

    def metrics(self) -> dict[str, float]:
        """Returns the mean score, length and `info` values of the recent episodes, by TensorBoard tag."""
        series: dict[str, list[Any]] = {
            "rollout/ep_rew_mean": self.recent_scores,
            "rollout/ep_len_mean": self.recent_lengths,
        }
        for name in sorted({name for info in self.recent_infos for name in info} - {TURN_PASSES})[:MOST_INFO_NAMES]:
            series[f"info/{name}"] = [info[name] for info in self.recent_infos if name in info]
        if any("is_success" in info for info in self.recent_infos):  # some environments set it only on success
            series.pop("info/is_success", None)
            series["rollout/success_rate"] = [info.get("is_success", 0) for info in self.recent_infos]
        return {tag: float(np.mean(values)) for tag, values in series.items() if values}


def limits_reached(config: RunConfig, steps: int, state: TrainState) -> list[str]:
    """Returns the names of the limits, such as `steps`, that the run has reached."""
    used = {"steps": steps, "minutes": state.seconds / 60, "stop_at_score": state.evaluated_score}
    limits = {name: getattr(config, name) for name in used}
    reached = [name for name, value in used.items() if None not in (value, limits[name]) and value >= limits[name]]
    return [*reached, "stop_if_level_after"] if config.stop_if_level_after and state.is_level else reached


def _numbers(info: dict[str, Any]) -> dict[str, float]:
    scalar = int | float | np.integer | np.floating | np.bool_
    values = {str(name): v.item() if isinstance(v, np.ndarray) and v.size == 1 else v for name, v in info.items()}
    return {name: float(v) for name, v in values.items() if isinstance(v, scalar) and math.isfinite(v)}
