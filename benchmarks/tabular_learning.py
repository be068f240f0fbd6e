"""Tabular learning with default settings: its speed beside a plain Python loop, and its policies' worth.

python benchmarks/tabular_learning.py [--seeds 5]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))
import qcade
import tabular

ENVIRONMENTS = ("mario", "machine", "FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4", "CliffWalking-v1")


def plain_python_speed(steps: int = 200_000) -> float:
    """The loop of any tutorial."""
    env, q = gym.make("FrozenLake-v1"), np.zeros((16, 4))
    state, _ = env.reset(seed=0)
    began = time.perf_counter()
    for _ in range(steps):
        action = random.randrange(4) if random.random() < 0.2 else int(q[state].argmax())
        next_state, reward, terminated, truncated, _ = env.step(action)
        future = 0 if terminated else q[next_state].max()
        q[state, action] += 0.1 * (float(reward) + 0.99 * future - q[state, action])
        state = env.reset()[0] if terminated or truncated else next_state
    return steps / (time.perf_counter() - began)


def train(name: str, **settings: Any) -> tuple[float, float, float]:
    """Steps a second, the run's seconds, and the loaded policy's shortfall as a share of the optimum."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = qcade.train(name, out=folder, quiet=True, **settings)
        seconds, policy = time.perf_counter() - began, qcade.load(run)
    mdp = tabular.load_model(name) if name in tabular.BUILT_IN else tabular.MDP.from_env(gym.make(name))
    value = tabular.evaluate(mdp, [policy.act(state) for state in range(mdp.n_states)]).start_value
    optimum = tabular.solve(mdp).start_value
    return run.summary["steps_per_second"], seconds, (optimum - value) / abs(optimum)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(parser.parse_args().seeds)

    print("Steps a second on FrozenLake-v1")
    for seed in seeds:
        plain, ours = plain_python_speed(), train("FrozenLake-v1", seed=seed)[0]
        stepped = train("FrozenLake-v1", seed=seed, compiled=False, steps=100_000)[0]
        print(f"  Python {plain:,.0f}, qcade {ours:,.0f} ({ours / plain:.0f}×), --no-compiled {stepped:,.0f}")
    for algo in ("q-learning", "model-based"):
        print(f"{algo}: each seed's shortfall from the optimal value, and the longest run")
        for name in ENVIRONMENTS:
            _, seconds, shortfalls = zip(*(train(name, algo=algo, seed=seed) for seed in seeds), strict=True)
            print(f"  {name:17}", *(f"{shortfall:z7.3%}" for shortfall in shortfalls), f"{max(seconds):5.1f} s")


if __name__ == "__main__":
    main()
