"""Compares Atari scores with the DQN of Mnih et al. 2015, on that paper's own scale from random play to its human."""

import dataclasses
import functools
import statistics

from qcade.reports import published
from qcade.reports.groups import Group, by_method
from qcade_core.evaluation import cut_text

HUMAN_LEVEL = 0.75  # of the human's score, as the paper counts it
PAPER = "DQN (Mnih et al. 2015)"


@dataclasses.dataclass(frozen=True)
class GameScores:
    """One method's raw score in each of some of the paper's 49 games."""

    label: str
    rules: str  # its budget and protocol, in words
    scores: dict[str, float]

    @functools.cached_property
    def normalised(self) -> dict[str, float]:
        table = published.nature_table()
        return {game: table[game].normalised(score) for game, score in self.scores.items()}

    @property
    def median(self) -> float:
        return statistics.median(self.normalised.values())

    @property
    def human_level_games(self) -> int:
        return sum(share >= HUMAN_LEVEL for share in self.normalised.values())


def papers_scores(*methods: GameScores) -> GameScores:
    """Returns the scores of the paper's DQN in the games that any of these methods played."""
    played = {game for method in methods for game in method.scores}
    scores = {game: row.dqn for game, row in published.nature_table().items() if game in played}
    return GameScores(PAPER, papers_rules(published.NATURE_STEPS), scores)


def papers_rules(steps: int) -> str:
    """Describes the paper's protocol, for a run of this length."""
    return f"{steps:,} steps; no sticky actions, up to 30 no-ops, ε = 0.05{cut_text(4_500)}"


def game_scores(groups: list[Group]) -> list[GameScores]:
    """Returns each method's mean scores in the paper's games. A game with changed rules or wrappers is left out."""
    table = published.nature_table()
    comparable = [group for group in groups if group.env in table and all(r.standard_env for r in group.records)]
    return [
        GameScores(games[0].label, _rules(games), {group.env: group.mean for group in games if group.mean is not None})
        for games in by_method(comparable)
    ]


def _rules(games: list[Group]) -> str:
    """Describes one method's budget and protocol. Its groups, one for each game, share their settings."""
    settings = games[0].settings
    limits = [f"{settings[limit]:,.10g} {limit}" for limit in ("steps", "minutes") if limit in settings]
    scoring = f"ε = {settings['eval_epsilon']:g}{cut_text(settings['eval_episode_steps'])}"
    return f"{' or '.join(limits)}; {games[0].protocol}, {scoring}"
