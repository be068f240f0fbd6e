"""Presents a two-player, turn-based, zero-sum game as a Gymnasium environment, for self-play or against an opponent."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np

from qcade_core.action_masks import MaskInInfo
from qcade_core.adapter import EnvironmentFault
from qcade_core.errors import UserError
from qcade_core.policy import masked_argmax
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces

TURN_PASSES = "turn_passes"  # in `info`: the other player moves next

Opponent = Callable[[Any, dict[str, Any], np.random.Generator], Any]
"""Chooses a move from the game's own observation and info, as the mover sees them."""


class SelfPlayEnv(gym.Env):
    """Wraps a game with PettingZoo's AEC interface. Each observation, action and reward is that of whoever moves."""

    def __init__(self, game: Any) -> None:
        self.game, self.players = game, list(getattr(game, "possible_agents", ()))
        self.metadata = dict(getattr(game, "metadata", {}))
        self.render_mode = getattr(game, "render_mode", None)
        if not hasattr(game, "agent_iter") or self.metadata.get("is_parallelizable"):
            refuse("its players move at the same time")
        if len(self.players) != 2:
            refuse(f"it has {len(self.players)} players")
        first, second = ((game.observation_space(player), game.action_space(player)) for player in self.players)
        if first != second:
            refuse("its players have different observation or action spaces, so one network cannot play both")
        self.observation_space, self.action_space = first

    @property
    def seat(self) -> int:
        """The player who moves next: 0 or 1."""
        return self.players.index(self.game.agent_selection)

    def observe(self, seat: int) -> Any:
        return self.game.observe(self.players[seat])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.game.reset(seed=seed, options=options)
        return self._view()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        game, seat = self.game, self.seat
        game.step(action)
        rewards = game.rewards
        own, others = (float(rewards.get(self.players[each], 0)) for each in (seat, 1 - seat))
        if not math.isclose(own, -others, abs_tol=1e-9):
            refuse(f"it is not zero-sum: one move paid {own:g} to the mover and {others:g} to the other player")
        observation, info = self._view()
        info[TURN_PASSES] = self.seat != seat
        return observation, own, any(game.terminations.values()), any(game.truncations.values()), info

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _view(self) -> tuple[Any, dict[str, Any]]:
        mover = self.game.agent_selection
        if mover not in self.players:
            raise EnvironmentFault(f"agent_selection is {mover!r}. It must always name one of the two players.")
        return self.game.observe(mover), dict(self.game.infos.get(mover, {}))


class VersusEnv(gym.Wrapper):
    """Lets an opponent make one player's moves. With an even seed the agent has the first seat, and else the second."""

    def __init__(self, env: gym.Env, spaces: Spaces, opponent: Opponent) -> None:
        super().__init__(MaskInInfo(env, spaces))
        self._spaces, self._opponent, self._game = spaces, opponent, game_in(env)
        self._seat, self._random = 1, np.random.default_rng()

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._seat = 1 - self._seat if seed is None else seed % 2
        if seed is not None:
            self._random = np.random.default_rng(derive_seed(seed, "opponent"))
        opening = self.env.reset(seed=seed, options=options)
        self._latest = self._answered(opening[0], 0, False, False, opening[1])
        observation, self._owed, terminated, truncated, info = self._latest
        # A game may end before the agent's first move. That move then only collects the result.
        return opening if terminated or truncated else (observation, info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not any(self._latest[2:4]):
            observation, reward, *rest = self.env.step(action)
            self._latest, self._owed = self._answered(observation, self._owed + float(reward), *rest), 0
        return self._latest

    def _answered(self, *step: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Lets the opponent move for as long as it is its turn, and returns the step as the agent sees it."""
        observation, reward, terminated, truncated, info = step
        while self._game.seat != self._seat and not (terminated or truncated):
            action = self._opponent(observation, info, self._random)
            mask = info.get("action_mask")
            if mask is not None and not np.ravel(mask)[self._spaces.action.encode(action)]:
                raise UserError(f'The opponent chose {action}, which is illegal there. See info["action_mask"].')
            observation, lost, terminated, truncated, info = self.env.step(action)
            reward -= float(lost)
        return observation, reward, terminated, truncated, {key: info[key] for key in info if key != TURN_PASSES}


def random_opponent(spaces: Spaces) -> Opponent:
    def move(observation: Any, info: dict[str, Any], random: np.random.Generator) -> Any:
        mask = np.ravel(info["action_mask"]) > 0 if "action_mask" in info else None
        return spaces.action.decode(int(masked_argmax(random.random(spaces.action.count), mask)))

    return move


def wins_draws_losses(results: Sequence[float]) -> tuple[int, int, int]:
    won, lost = sum(result > 0 for result in results), sum(result < 0 for result in results)
    return won, len(results) - won - lost, lost


def game_in(env: gym.Env) -> SelfPlayEnv:
    assert isinstance(env.unwrapped, SelfPlayEnv)
    return env.unwrapped


def refuse(reason: str) -> NoReturn:
    raise UserError(
        f"qcade cannot learn this game by self-play, since {reason}. It takes zero-sum games in which two players move "
        "in turn and see everything. For any other, write a gymnasium.Env that plays the other players itself."
    )
