"""Plays a game's policy against an earlier self, since its score in self-play says nothing of its strength."""

import itertools
from collections.abc import Callable

import gymnasium as gym
import numpy as np

from qcade_core.evaluation import Episode, EvaluationEnvs, choose_actions
from qcade_core.policy import Policy
from qcade_core.two_players import TURN_PASSES

OPENINGS = 60  # each is played from both seats
LONGEST_OPENING = 5  # random moves, without which two greedy policies would repeat one game


class _Game(Episode):
    """One game of a match, which begins with random moves. `player` is the policy that moves next: 0 or 1."""

    def __init__(self, env: gym.Env, policy: Policy, seed: int, player: int) -> None:
        super().__init__(env, policy.spaces, seed, epsilon=1)
        self.player, self.result = player, 0.0  # the result is policy 0's
        self._opening = seed % (LONGEST_OPENING + 1)

    def explore(self, action: int) -> int:
        return super().explore(action) if self.length < self._opening else action + self._spaces.action.first

    def take(self, action: int) -> None:
        super().take(action)
        self.result += -self.reward if self.player else self.reward
        self.player ^= self.info[TURN_PASSES]


def match(policy: Policy, rival: Policy, envs: EvaluationEnvs, seed: int, callback: Callable[[], None]) -> float:
    """Returns the policy's mean result against the rival. `envs` are for self-play. Equal policies get exactly 0."""
    waiting = itertools.product(range(seed, seed + OPENINGS), (0, 1))
    results = []
    while games := [_Game(env, policy, *game) for env, game in zip(envs, waiting, strict=False)]:
        while playing := [game for game in games if not game.done]:
            callback()
            for mover, group in [
                (policy, [g for g in playing if not g.player]),
                (rival, [g for g in playing if g.player]),
            ]:
                for game, action in zip(group, choose_actions(mover, group) if group else (), strict=True):
                    game.step(action)
        results += [game.result for game in games]
    return float(np.mean(results))
