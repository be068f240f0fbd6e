"""`qcade play` for a two-player game: the user plays against a run's policy, in the terminal."""

import contextlib
import itertools
from typing import Any

import gymnasium as gym
import numpy as np

from qcade.arcade.boards import MARKS, board_of, position_text
from qcade.runs.loading import TrainedPolicy
from qcade_core.evaluation import Episode
from qcade_core.progress import printable
from qcade_core.two_players import game_in, wins_draws_losses

MOST_TRIED = 100  # moves of a position that are tried out, to find their cells


class Quit(Exception):
    """Raised where the user types q, or the input ends."""


def play_against(policy: TrainedPolicy, *, episodes: int | None, seed: int) -> None:
    """Plays games until there have been `episodes`, or the user quits. The user moves first in every other one."""
    assert policy.task.against
    task, results = policy.task.against(None, ""), list[float]()
    print(printable(f"You against the agent at {task.name}. Type a move's number and Enter, or q to quit."))
    print("Each move is shown as NUMBER:VALUE. The value is the agent's estimate of the result for whoever moves.")
    with task.make() as env, task.make() as spare, contextlib.suppress(Quit):
        for number in itertools.islice(itertools.count(), episodes):
            print(f"\nGame {number + 1}: you are the {('first', 'second')[number % 2]} player.")
            scratch = None if task.parallelism.single_copy else spare
            results.append(_Game(policy, env, scratch, seed + number, seat=number % 2).play())
            print("You win." if results[-1] > 0 else "The agent wins." if results[-1] < 0 else "It is a draw.")
    print("You won {}, drew {} and lost {}.".format(*wins_draws_losses(results)))


class _Game:
    """One game, with the user in `seat`. Moves are tried out in the copy `scratch`, to see where their pieces land."""

    def __init__(self, policy: TrainedPolicy, env: gym.Env, scratch: gym.Env | None, seed: int, seat: int) -> None:
        self._policy, self._env, self._scratch, self._seed, self._seat = policy, env, scratch, seed, seat
        self._episode, self._moves = Episode(env, policy.spaces, seed, epsilon=0), list[int]()

    def play(self) -> float:
        """Plays to the end, and returns the user's result."""
        episode, first, result = self._episode, self._policy.spaces.action.first, 0.0
        while not episode.done:
            q = self._policy.ranking.q_batch(episode.observation[None])[0]
            legal = np.flatnonzero(episode.info.get("action_mask", np.ones(len(q))))
            values = {int(index) + first: float(q[index]) for index in legal}
            is_users_turn = game_in(self._env).seat == self._seat
            move = self._ask(values) if is_users_turn else max(values, key=values.__getitem__)
            if not is_users_turn:
                if board_of(view := self._users_view(self._env)) is None:  # dice, say, which would otherwise go unseen
                    print(position_text(view, {}, {}))
                print(f"The agent plays {move}, which it values at {values[move]:+z.2f}.")
            episode.take(move)
            self._moves.append(move)
            result += episode.reward if is_users_turn else -episode.reward
        print(f"\n{position_text(self._users_view(self._env), {}, {})}")
        return result

    def _ask(self, values: dict[int, float]) -> int:
        view = self._users_view(self._env)
        cells, mark = self._landing_cells(board_of(view), list(values))
        print(f"\n{position_text(view, values, cells)}")
        while True:
            try:
                typed = input(f"Your move{mark and f' as {mark}'}: ").strip().lower()
            except EOFError:
                print()
                raise Quit from None
            if typed in ("q", "quit"):
                raise Quit
            if typed in map(str, values):
                return int(typed)
            print(f"That is not a legal move. Type {', '.join(map(str, values))}, or q to quit.")

    def _landing_cells(self, board: np.ndarray | None, moves: list[int]) -> tuple[dict[int, tuple[int, int]], str]:
        """Returns the cell of each move that fills one empty cell which no other move does, and the user's mark."""
        cells, mark = {}, ""
        if board is None or self._scratch is None or len(moves) > MOST_TRIED:
            return {}, ""
        for move in moves:
            self._scratch.reset(seed=self._seed)
            for each in (*self._moves, move):
                self._scratch.step(each)
            after = board_of(self._users_view(self._scratch))
            if after is not None and len(filled := np.argwhere((board == 0) & (after != 0))) == 1:
                row, column = filled[0].tolist()
                cells[move], mark = (row, column), MARKS[after[row, column]]
        return cells if len(set(cells.values())) == len(cells) else {}, mark

    def _users_view(self, env: gym.Env) -> Any:
        return game_in(env).observe(self._seat)
