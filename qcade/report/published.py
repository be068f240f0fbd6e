"""Figures from the literature: others' scores, the human scale, and the standard sets of games."""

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
    name: str
    sticky_actions: float
    protocol: str
    source: str
    steps: int
    score: float
    measure: str = "evaluation"  # or "training returns", which include exploration


def suites() -> dict[str, list[str]]:
    return {"atari5": list(_atari5_weights()), "atari7": ATARI7, "atari57": list(random_and_human())}


def published_scores(env: str, sticky_actions: float) -> list[PublishedScore]:
    """Only those with the same stickiness: the rest were earned in a different game."""
    agents = tomllib.loads((DATA / "published_agents.toml").read_text(encoding="utf-8"))
    return [
        PublishedScore(**agents[row["agent"]], steps=int(row["steps"]), score=float(row["score"]))
        for row in _rows("published_scores.csv")
        if row["env"] == env and agents[row["agent"]]["sticky_actions"] == sticky_actions
    ]


def random_and_human() -> dict[str, tuple[float, float]]:
    return {row["game"]: (float(row["random"]), float(row["human"])) for row in _rows("atari57_random_human.csv")}


def human_normalised(game: str, score: float) -> float | None:
    """0 is random play and 1 the human; None outside the 57 games."""
    if not (ends := random_and_human().get(game)):
        return None
    return (score - ends[0]) / (ends[1] - ends[0])


def atari5_estimate(normalised: Mapping[str, float]) -> float | None:
    """The median of all 57 games, as predicted from five (Aitchison et al.), whose fit is in percent."""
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
