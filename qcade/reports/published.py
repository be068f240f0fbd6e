"""Reads figures from the literature: published scores, random and human scores, and the standard sets of games."""

import csv
import dataclasses
import functools
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"
ATARI7 = ["BeamRider", "Breakout", "Enduro", "Pong", "Qbert", "Seaquest", "SpaceInvaders"]  # Mnih et al. 2013


@dataclasses.dataclass(frozen=True)
class PublishedScore:
    """One published agent's score on one environment."""

    name: str
    sticky_actions: float
    protocol: str
    source: str
    steps: int
    score: float
    measure: str = "evaluation"  # or "training returns", which include exploration


def suites() -> dict[str, list[str]]:
    """Returns the games of each named suite, such as atari7."""
    return {"atari5": list(_atari5_weights()), "atari7": ATARI7, "atari57": list(random_and_human())}


def published_scores(env: str, sticky_actions: float) -> list[PublishedScore]:
    """Returns the published scores for an environment that were earned with the same chance of sticky actions."""
    agents = tomllib.loads((DATA / "published_agents.toml").read_text(encoding="utf-8"))
    return [
        PublishedScore(**agents[row["agent"]], steps=int(row["steps"]), score=float(row["score"]))
        for row in _rows("published_scores.csv")
        if row["env"] == env and agents[row["agent"]]["sticky_actions"] == sticky_actions
    ]


def random_and_human() -> dict[str, tuple[float, float]]:
    """Returns the scores of random play and of the human tester, for each of the 57 standard games."""
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in _rows("atari57_random_human.csv")}


def human_normalised(game: str, score: float) -> float | None:
    """Rescales a score so that random play is 0 and the human is 1. Returns None outside the 57 standard games."""
    if game not in random_and_human():
        return None
    random, human = random_and_human()[game]
    return (score - random) / (human - random)


def atari5_estimate(normalised: Mapping[str, float]) -> float | None:
    """Predicts the median over all 57 games from five of them (Aitchison et al.). Returns None if one is missing."""
    weights = _atari5_weights()
    if not weights.keys() <= normalised.keys():
        return None
    exponent = sum(weight * math.log10(1 + 100 * max(normalised[game], 0)) for game, weight in weights.items())
    return (10**exponent - 1) / 100


def _atari5_weights() -> dict[str, float]:
    return {row["game"]: float(row["weight"]) for row in _rows("atari5_weights.csv")}


@functools.cache
def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((DATA / name).read_text(encoding="utf-8").splitlines()))
