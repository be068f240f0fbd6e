"""gymnasium-2048's game, with a mask that allows only the moves that change the board."""

import gymnasium as gym
import numpy as np
from gymnasium_2048.envs import TwentyFortyEightEnv


class Masked2048(gym.Wrapper):
    def __init__(self):
        super().__init__(TwentyFortyEightEnv())

    def action_masks(self):
        board = self.unwrapped.board
        up, down, left, right = board[:-1], board[1:], board[:, :-1], board[:, 1:]
        moves = (up, down), (right, left), (down, up), (left, right)  # the cells that are moved into, and out of
        return np.array([((source > 0) & ((goal == 0) | (goal == source))).any() for goal, source in moves])
