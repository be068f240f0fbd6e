"""Recognises a PettingZoo game, and tries it for the kinds of game that self-play would learn wrongly."""

from typing import Any

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import MaskInInfo
from qcade_core.spaces import Spaces
from qcade_core.two_players import game_in, random_opponent, refuse

TRIAL_MOVES = 1_000


def is_game(made: Any) -> bool:
    """Returns whether this has one of PettingZoo's interfaces. That package need not be installed to tell."""
    return not isinstance(made, gym.Env) and any(
        kind.__name__ in ("AECEnv", "ParallelEnv") for kind in type(made).__mro__
    )


def try_game(env: gym.Env, spaces: Spaces) -> None:
    """Plays at random, and refuses a game that is not zero-sum, or that hides something from a player.

    Where nothing is hidden, what one player saw before and after a move settles what the next mover sees.
    """
    game, masked, choose = game_in(env), MaskInInfo(env, spaces), random_opponent(spaces)
    random, outcomes = np.random.default_rng(0), dict[tuple[bytes, str, bytes], bytes]()

    def view(seat: int) -> bytes:
        return spaces.observation.encode(game.observe(seat)).tobytes()

    is_over, can_compare = True, env.observation_space == game.observation_space
    for move in range(TRIAL_MOVES):
        if is_over:
            observation, info = masked.reset(seed=move)
        seat, action = game.seat, choose(observation, info, random)
        before = view(seat) if can_compare else b""
        observation, _, terminated, truncated, info = masked.step(action)
        is_over = terminated or truncated
        if can_compare and not is_over and game.seat != seat:
            seen = view(game.seat)
            if outcomes.setdefault((before, str(action), view(seat)), seen) != seen:
                refuse("one player sees something that the other does not, such as a hand of cards")
