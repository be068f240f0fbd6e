"""Jobs are sent to machines, one at a time. Each job costs its weight times the hour at which it is finished."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

JOBS, MACHINES = 8, 5


class Dispatch(gym.Env):
    """Some machines cannot do some jobs, and each machine runs up to 30% slower than its listed hours, unseen."""

    action_space = spaces.MultiDiscrete([JOBS, MACHINES])
    observation_space = spaces.Dict(
        hours=spaces.Box(0, 20, (JOBS, MACHINES)),
        weight=spaces.Box(0, 5, (JOBS,)),
        load=spaces.Box(0, 500, (MACHINES,)),
        waiting=spaces.MultiBinary(JOBS),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        draw = self.np_random
        self.hours, self.weights = draw.uniform(1, 20, (JOBS, MACHINES)), draw.uniform(1, 5, JOBS)
        self.open_pairs = draw.random((JOBS, MACHINES)) < 0.7
        self.open_pairs[range(JOBS), draw.integers(MACHINES, size=JOBS)] = True
        self.slowdowns, self.busy_until = draw.uniform(1, 1.3, MACHINES), np.zeros(MACHINES)
        return self.view(), {"action_mask": self.open_pairs.copy()}

    def step(self, action):
        job, machine = action
        self.busy_until[machine] += self.slowdowns[machine] * self.hours[job, machine]
        self.open_pairs[job] = False
        cost = self.weights[job] * self.busy_until[machine]
        return self.view(), -cost, not self.open_pairs.any(), False, {"action_mask": self.open_pairs.copy()}

    def view(self):
        waiting = self.open_pairs.any(1)
        hours, weights = self.hours * self.open_pairs, self.weights * waiting
        return {"hours": hours, "weight": weights, "load": self.busy_until.copy(), "waiting": waiting}


def rule(observation, info):
    """Picks the pair with the earliest finish for its weight."""
    pairs = np.argwhere(np.reshape(info["action_mask"], (JOBS, MACHINES)))
    jobs, machines = pairs.T
    finishes = observation["load"][machines] + observation["hours"][jobs, machines]
    return pairs[(finishes / observation["weight"][jobs]).argmin()]
