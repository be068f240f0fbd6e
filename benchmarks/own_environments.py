"""Small environments with default settings. Each run is a whole command, and is then scored on 100 fresh episodes.

    python benchmarks/own_environments.py [ROW ...] [--seeds 0 1 2]

The rows `zoo` and `sb3-minatar` need the `peers` extra, and MiniGrid and MinAtar their packages.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from commands import command, python
from results_file import keep

import qcade

HERE = Path(__file__).parent
MINATAR, MINATAR_SECONDS = "MinAtar/Breakout-v1", 180
ROWS = {  # the environment, its seeds, and further flags
    "cartpole": ("CartPole-v1", range(20, 40)),
    "acrobot": ("Acrobot-v1", range(3)),
    "mountaincar": ("MountainCar-v0", range(3)),
    "lunarlander": ("LunarLander-v3", range(3)),
    "inventory": (f"{HERE / 'inventory.py'}:Inventory", range(3)),
    "empty": ("MiniGrid-Empty-8x8-v0", range(3)),
    "doorkey": ("MiniGrid-DoorKey-5x5-v0", range(3)),
    "minatar": (MINATAR, [0], "--minutes", 0.95 * MINATAR_SECONDS / 60),
}
ZOO = """
from stable_baselines3 import DQN
DQN("MlpPolicy", "CartPole-v1", learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
    target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
    exploration_final_eps=0.04, policy_kwargs={"net_arch": [256, 256]}, seed=0).learn(50_000)
"""


def train_and_score(row, seeds):
    env, usual, *flags = ROWS[row]
    for seed in seeds or usual:
        with tempfile.TemporaryDirectory() as out:
            seconds = command("train", "--env", env, "--seed", seed, "--out", out, *flags).wall
            steps = json.loads(Path(out, "summary.json").read_text())["steps"]
            score = round(qcade.evaluate(out, 100, env=env).mean, 3)
        keep("own_environments", {"row": row, "seed": seed, "score": score, "steps": steps, "seconds": seconds})


def zoo():
    """Stable-Baselines3's DQN on CartPole, with RL Zoo's settings."""
    keep("own_environments", {"row": "zoo", "seconds": python("-c", ZOO).wall})


def sb3_minatar():
    """Its DQN with default settings, but for ε, which falls over the first 20,000 steps."""
    from minatar.gym import register_envs
    from stable_baselines3 import DQN
    from stable_baselines3.common.callbacks import ConvertCallback

    register_envs()
    deadline = time.perf_counter() + MINATAR_SECONDS
    model = DQN("MlpPolicy", gym.make(MINATAR), exploration_fraction=0.002, seed=0)
    model.learn(10**7, ConvertCallback(lambda *_: time.perf_counter() < deadline))
    played = qcade.evaluate(lambda seen, _: model.predict(seen, deterministic=True)[0], 100, env=MINATAR)
    keep("own_environments", {"row": "sb3-minatar", "score": played.mean, "steps": model.num_timesteps})


def units():
    """Whether rewards × 1,000 and × 0.001 give the very same weights, over 5,000 steps."""
    for env in ("Acrobot-v1", "MountainCar-v0", "LunarLander-v3"):
        weights = []
        for factor in (1, 1000, 0.001):

            def make(env=env, factor=factor):
                return gym.wrappers.TransformReward(gym.make(env), lambda reward: factor * reward)

            with tempfile.TemporaryDirectory() as out:
                run = qcade.train(make, steps=5000, eval_episodes=0, out=out, quiet=True)
                weights.append(qcade.load(run).arrays()["hidden.weight"])
        same = all(np.array_equal(weights[0], other) for other in weights[1:])
        keep("own_environments", {"row": "units", "env": env, "same_weights": same})


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(0.005)
        return self.env.step(action)


def waiting():
    """A step that waits 5 ms allows one process 200 steps a second."""
    with tempfile.TemporaryDirectory() as out:
        run = qcade.train(lambda: Waiting(gym.make("Acrobot-v1")), steps=10_000, eval_episodes=0, out=out, quiet=True)
    keep("own_environments", {"row": "waiting", "steps_per_second": round(run.summary["steps_per_second"])})


if __name__ == "__main__":
    others = {"zoo": zoo, "sb3-minatar": sb3_minatar, "units": units, "waiting": waiting}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", help=", ".join([*ROWS, *others]))
    parser.add_argument("--seeds", type=int, nargs="+")
    args = parser.parse_args()
    for name in args.rows or [*ROWS, *others]:
        if name in others:
            others[name]()
        else:
            train_and_score(name, args.seeds)
