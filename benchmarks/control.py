"""Fitted Q-learning with default settings, each seed as a whole command, scored on 100 fresh episodes.

    python benchmarks/control.py [CartPole-v1 zoo Acrobot-v1 MountainCar-v0 LunarLander-v3]

`zoo` is Stable-Baselines3's DQN on CartPole with RL Zoo's settings; it needs the `peers` extra.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from results_file import keep

TARGETS = {
    "CartPole-v1": (475, 5),
    "Acrobot-v1": (-90, 3),
    "MountainCar-v0": (-120, 3),
    "LunarLander-v3": (200, 3),
}
ZOO = """
from stable_baselines3 import DQN
DQN("MlpPolicy", "CartPole-v1", learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
    target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
    exploration_final_eps=0.04, policy_kwargs={"net_arch": [256, 256]}, seed=0).learn(50_000)
"""


def timed(*arguments):
    began = time.perf_counter()
    output = subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True, text=True).stdout
    return output, round(time.perf_counter() - began, 1)


if __name__ == "__main__":
    for env in sys.argv[1:] or ["zoo", *TARGETS]:
        if env == "zoo":
            keep("control", {"env": "CartPole-v1", "learner": "RL Zoo", "seconds": timed("-c", ZOO)[1]})
            continue
        target, seeds = TARGETS[env]
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as out:
                _, seconds = timed("-m", "qcade", "train", "--env", env, "--seed", seed, "--out", out)
                steps = json.loads(Path(out, "summary.json").read_text())["steps"]
                score = json.loads(timed("-m", "qcade", "eval", out, "--episodes", 100, "--json")[0])["mean"]
            keep(
                "control",
                {
                    "env": env,
                    "seed": seed,
                    "score": score,
                    "target": target,
                    "steps": steps,
                    "seconds": seconds,
                },
            )
