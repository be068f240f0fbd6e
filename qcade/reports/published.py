"""Reads figures from the literature: published scores, random and human scores, and the standard sets of games."""

import csv
import dataclasses
import functools
import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

DATA = Path(__file__).parents[1] / "data"
ATARI7 = ["BeamRider", "Breakout", "Enduro", "Pong", "Qbert", "Seaquest", "SpaceInvaders"]  # Mnih et al. 2013
NATURE_STEPS = 50_000_000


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


class NatureScores(NamedTuple):
    """One game's row in the table of Mnih et al. 2015, whose random and human scores differ from later papers'."""

    random: float
    human: float
    dqn: float

    def normalised(self, score: float) -> float:
        return (score - self.random) / (self.human - self.random)


@functools.cache
def nature_table() -> dict[str, NatureScores]:
    """Returns the row of each of the 2015 paper's 49 games."""
    rows = _rows("nature2015.csv")
    return {row["game"]: NatureScores(*(float(row[name]) for name in NatureScores._fields)) for row in rows}


def suites() -> dict[str, list[str]]:
    """Returns the games of each named suite, such as atari7."""
    return {
        "atari5": list(_atari5_weights()),
        "atari7": ATARI7,
        "atari49": list(nature_table()),
        "atari57": list(random_and_human()),
    }


def published_scores(env: str, sticky_actions: float) -> list[PublishedScore]:
    """Returns the published scores for an environment that were earned with the same chance of sticky actions."""
    agents = tomllib.loads((DATA / "published_agents.toml").read_text(encoding="utf-8"))
    found = [
        (row["agent"], int(row["steps"]), float(row["score"]))
        for row in _rows("published_scores.csv")
        if row["env"] == env
    ]
    if env in nature_table():
        found.append(("dqn2015", NATURE_STEPS, nature_table()[env].dqn))
    return [
        PublishedScore(**agents[agent], steps=steps, score=score)
        for agent, steps, score in sorted(found, key=lambda row: list(agents).index(row[0]))
        if agents[agent]["sticky_actions"] == sticky_actions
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
