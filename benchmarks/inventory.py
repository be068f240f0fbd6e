"""A shop that reorders two products, with money in the thousands, a Dict observation, two levers and a mask.

    python benchmarks/inventory.py

prints the mean profit of the classic (s, S) rule, which a learner should match.
"""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LOT, WAREHOUSE, DAYS = 100, 1200, 56
PRICE, COST, DAILY_DEMAND = np.array([30, 50]), np.array([18, 30]), np.array([120, 60])
DELIVERY_FEE, HOLDING_COST, SHORTAGE_COST, WEEKEND_FACTOR = 400, 1.5, 8, 1.8


class Inventory(gym.Env):
    """Each day it orders 0 to 4 lots of each product, which arrive the next day and must fit the warehouse."""

    observation_space = spaces.Dict(
        stock=spaces.Box(0, 3000, (2,)), pipeline=spaces.Box(0, 400, (2,)), weekday=spaces.Discrete(7)
    )
    action_space = spaces.MultiDiscrete([5, 5])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.on_order = 0, np.full(2, 200), np.zeros(2, int)
        return self.look()

    def step(self, lots):
        self.stock, self.on_order = self.stock + self.on_order, LOT * np.asarray(lots)
        usual = DAILY_DEMAND * (WEEKEND_FACTOR if self.day % 7 >= 5 else 1)
        demand = self.np_random.poisson(usual * self.np_random.gamma(10, 0.1, 2))
        sales = np.minimum(demand, self.stock)
        self.stock -= sales
        self.day += 1
        profit = sales @ PRICE - self.on_order @ COST - DELIVERY_FEE * np.count_nonzero(self.on_order)
        profit -= HOLDING_COST * self.stock.sum() + SHORTAGE_COST * (demand - sales).sum()
        observation, info = self.look()
        return observation, profit, False, self.day == DAYS, info

    def look(self):
        room = max(0, WAREHOUSE - self.stock.sum() - self.on_order.sum())
        fits = LOT * np.add.outer(np.arange(5), np.arange(5)) <= room
        return {"stock": self.stock, "pipeline": self.on_order, "weekday": self.day % 7}, {"action_mask": fits}


def reorder_rule(observation, info):
    """Under s = (300, 160), fill up to S = (600, 360), cutting the larger order until both fit."""
    position = observation["stock"] + observation["pipeline"]
    lots = np.round(([600, 360] - position) / LOT).clip(0, 4).astype(int) * (position < [300, 160])
    while not info["action_mask"][lots[0], lots[1]]:
        lots[lots.argmax()] -= 1
    return lots


if __name__ == "__main__":
    import qcade

    print(f"{qcade.evaluate(reorder_rule, env=Inventory, episodes=200).mean:,.0f}")
