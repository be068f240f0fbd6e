"""Two tasks that need memory, and whose best scores are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import tabular

LISTEN, HEARS_RIGHT = 2, 0.85
COST, TREASURE, TIGER = -1.0, 10.0, -100.0


class Tiger(gym.Env):
    """Kaelbling, Littman and Cassandra's problem. Opening a door (0 or 1) ends it, and listening (2) gives a hint."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)  # the side heard, or nothing yet

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return 2, {}

    def step(self, action):
        if action == LISTEN:
            heard = self.side if self.np_random.random() < HEARS_RIGHT else 1 - self.side
            return heard, COST, False, False, {}
        return 2, TIGER if action == self.side else TREASURE, True, False, {}


def chance_of_side_1(lead):
    """The belief after side 1 has been heard `lead` more times than side 0."""
    return 1 / (1 + ((1 - HEARS_RIGHT) / HEARS_RIGHT) ** lead)


def best_tiger_score(deepest=12):
    """Solves the belief MDP, whose state is that lead. Its last state follows an opened door."""
    states = 2 * deepest + 2
    moves, rewards = np.zeros((states, 3, states)), np.zeros((states, 3))
    moves[:, :LISTEN, -1] = moves[-1, LISTEN, -1] = 1
    for state in range(states - 1):
        one = chance_of_side_1(state - deepest)
        up = one * HEARS_RIGHT + (1 - one) * (1 - HEARS_RIGHT)
        moves[state, LISTEN, min(state + 1, states - 2)] += up
        moves[state, LISTEN, max(state - 1, 0)] += 1 - up
        rewards[state] = one * TREASURE + (1 - one) * TIGER, one * TIGER + (1 - one) * TREASURE, COST
    return float(tabular.solve(tabular.MDP(moves, rewards, gamma=1)).values[deepest])


def exact_tiger_score(policy, longest=40, most_paths=100_000):
    """The policy's expected score over every sequence of hints. Those beyond either limit count as the tiger.

    For the best policy, they have a chance of 1 in 6,000, and cost it 0.02.
    """
    score, chances, leads, seen, recalls = 0.0, np.ones(1), np.zeros(1), np.array([2]), [None]
    for _ in range(longest):
        if not 0 < len(seen) <= most_paths:
            break
        actions, recalls = policy.step_batch(seen.reshape(-1, *policy.spaces.observation.shape), None, recalls, None)
        one, listens = chance_of_side_1(leads), actions == LISTEN
        meets = np.where(actions == 1, one, 1 - one)
        score += chances @ np.where(listens, COST, meets * TIGER + (1 - meets) * TREASURE)
        up = one * HEARS_RIGHT + (1 - one) * (1 - HEARS_RIGHT)
        chances = np.concatenate([(chances * (1 - up))[listens], (chances * up)[listens]])
        seen = np.repeat([0, 1], listens.sum())
        leads = np.tile(leads[listens], 2) + 2 * seen - 1
        recalls = [recalls[path]._replace(reward=COST) for path in np.flatnonzero(listens)] * 2
    return float(score + TIGER * chances.sum())


class CueUnderMasks(gym.Env):
    """Shows one of four cues, and pays 1 for naming it `delay` steps later. Until then a random mask allows a few."""

    observation_space = spaces.Dict(cue=spaces.Box(0, 1, (4,)), is_asked=spaces.Discrete(2))
    action_space = spaces.Discrete(4)

    def __init__(self, delay=30):
        self.delay = delay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.cue = 0, int(self.np_random.integers(4))
        return self.observe()

    def step(self, action):
        assert self.mask[action]
        is_asked = self.time == self.delay
        self.time += 1
        observation, info = self.observe()
        return observation, float(is_asked and action == self.cue), is_asked, False, info

    def observe(self):
        is_asked = self.time == self.delay
        self.mask = (self.np_random.random(4) < 0.5) | is_asked
        self.mask[self.np_random.integers(4)] = True
        cue = np.eye(4, dtype=np.float32)[self.cue] * (self.time == 0)
        return {"cue": cue, "is_asked": int(is_asked)}, {"action_mask": self.mask}
