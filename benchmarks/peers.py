"""Times other libraries to the targets of own_environments.py, on the same Gymnasium environments.

    python benchmarks/peers.py run [ROW ...] [--peers SB3 SBX] [--seeds 200 201 202]
    python benchmarks/peers.py table [ROW ...] [--published]

Install the peers with pip install -e ".[peers]". Each has the settings that RL Zoo 2.9.2 lists for the task.
A peer plays 10 episodes every 5,000 steps, and its time is that of the first mean to meet the target.
The time includes its imports. Unlike qcade's, it leaves out those episodes.
"""

import argparse
import functools
import importlib
import sys
import time
from typing import NamedTuple

from commands import python
from results_file import PUBLISHED, YOURS, keep, kept

EVERY, EPISODES = 5_000, 10


class Zoo(NamedTuple):
    """RL Zoo's settings for a DQN, under Stable-Baselines3's names. Its network has two layers of 256."""

    total_timesteps: int
    learning_rate: float
    batch_size: int
    buffer_size: int
    learning_starts: int
    gamma: float
    target_update_interval: int
    train_freq: int
    gradient_steps: int
    exploration_fraction: float
    exploration_final_eps: float


class Row(NamedTuple):
    env: str
    target: float
    most_seconds: int
    zoo: Zoo | None = None  # None where the task needs memory


ROWS = {
    "CartPole": Row("CartPole-v1", 475, 90, Zoo(50_000, 2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04)),
    "Acrobot": Row("Acrobot-v1", -100, 90, Zoo(100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1)),
    "MountainCar": Row("MountainCar-v0", -110, 90, Zoo(120_000, 4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07)),
    "LunarLander": Row("LunarLander-v3", 200, 180, Zoo(100_000, 6.3e-4, 128, 50_000, 0, 0.99, 250, 4, 4, 0.12, 0.1)),
    "RepeatPrevious": Row("popgym:popgym-RepeatPreviousEasy-v0", 0.95, 120),
    "PositionOnly": Row("popgym:popgym-PositionOnlyCartPoleMedium-v0", 0.95, 120),
}


def baselines_dqn(package, make_env, zoo, seed):
    """Returns a function that trains, and one that makes a player for one episode. So does each peer below."""
    settings = zoo._asdict()
    steps, network = settings.pop("total_timesteps"), {"net_arch": [256, 256]}
    model = importlib.import_module(package).DQN("MlpPolicy", make_env(), seed=seed, policy_kwargs=network, **settings)
    return lambda: model.learn(steps), lambda: lambda seen: int(model.predict(seen, deterministic=True)[0])


def rlox_dqn(make_env, zoo, seed):
    import numpy as np
    import torch
    from rlox.algorithms.dqn import DQN

    settings, env = zoo._asdict(), make_env()
    steps, settings["target_update_freq"] = settings.pop("total_timesteps"), settings.pop("target_update_interval")
    for seed_with in (torch.manual_seed, np.random.seed, env.action_space.seed, lambda seed: env.reset(seed=seed)):
        seed_with(seed)  # its own `seed` reaches none of these
    model = DQN(env, double_dqn=False, **settings)
    return lambda: model.train(steps), lambda: lambda seen: int(model.q_network(torch.tensor(seen[None])).argmax())


def recurrent_ppo(make_env, zoo, seed):
    """Has RL Zoo's settings for CartPole without velocities, which is the nearest task that it lists."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    envs = DummyVecEnv([make_env] * 8)
    envs = VecNormalize(envs, norm_obs=bool(envs.observation_space.shape), gamma=0.98)
    network = {"ortho_init": False, "activation_fn": torch.nn.ReLU, "lstm_hidden_size": 64, "net_arch": [64]}
    model = RecurrentPPO(
        "MlpLstmPolicy", envs, lambda left: 1e-3 * left, n_steps=32, batch_size=256, n_epochs=20, gamma=0.98,
        gae_lambda=0.8, clip_range=lambda left: 0.2 * left, policy_kwargs=network, seed=seed,
    )  # fmt: skip

    def player():
        state = None

        def act(seen):
            nonlocal state
            action, state = model.predict(envs.normalize_obs(seen), state, deterministic=True)
            return int(action)

        return act

    return lambda: model.learn(100_000), player


PEERS = {
    "SB3": functools.partial(baselines_dqn, "stable_baselines3"),
    "SBX": functools.partial(baselines_dqn, "sbx"),
    "rlox": rlox_dqn,
    "RecurrentPPO": recurrent_ppo,
}


def time_one(peer, name, seed):
    """Trains a peer in this process, which must be new, and ends it when the target is met or the time is up."""
    row, began, steps, best = ROWS[name], time.perf_counter(), 0, float("-inf")
    import gymnasium as gym

    def finish(reached):
        seconds = round(time.perf_counter() - began, 1)
        result = {"reached_in": seconds if reached else None, "seconds": seconds, "steps": steps, "best": best}
        keep("peers", {"row": name, "peer": peer, "seed": seed} | result)
        sys.exit()

    def score(env, seed):
        (seen, _), act, total, over = env.reset(seed=seed), player(), 0.0, False
        while not over:
            seen, reward, terminated, truncated, _ = env.step(act(seen))
            total, over = total + float(reward), terminated or truncated
        return total

    class Watched(gym.Wrapper):
        def step(self, action):
            nonlocal began, steps, best
            steps += 1
            if time.perf_counter() - began > row.most_seconds:
                finish(reached=False)
            if steps % EVERY == 0:
                paused, env = time.perf_counter(), gym.make(row.env)
                best = max(best, round(sum(score(env, steps + i) for i in range(EPISODES)) / EPISODES, 3))
                began += time.perf_counter() - paused
                if best >= row.target:
                    finish(reached=True)
            return super().step(action)

    train, player = PEERS[peer](lambda: Watched(gym.make(row.env)), row.zoo, seed)
    train()
    finish(reached=False)


def peers_for(name):
    return [peer for peer in PEERS if (peer == "RecurrentPPO") == (ROWS[name].zoo is None)]


def table(names, folder):
    """Prints the seconds to each target, seed by seed."""
    peers = list(dict.fromkeys(peer for name in names for peer in peers_for(name)))
    results = kept("peers", folder) + [row | {"peer": "qcade"} for row in kept("own_environments", folder)]
    print(f"| Row | qcade | {' | '.join(peers)} |\n" + "|---" * (len(peers) + 2) + "|")
    for name in names:
        runs = sorted((run for run in results if run["row"] == name), key=lambda run: run["seed"])
        seeds = {run["seed"] for run in runs if run["peer"] != "qcade"}
        cells = [
            ", ".join(
                f"{run['reached_in']:.0f}" if run["reached_in"] else f"over {run['seconds']:.0f}"
                for run in runs
                if run["peer"] == peer and run["seed"] in seeds
            )
            for peer in ["qcade", *peers]
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["run", "table", "one"], help="one: a single run, in this process")
    parser.add_argument("rows", nargs="*", help=", ".join(ROWS))
    parser.add_argument("--peers", nargs="+", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[200, 201, 202])
    parser.add_argument("--published", action="store_true", help="for table: the rows in benchmarks/results/")
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"{unknown[0]} is not one of the rows: {', '.join(ROWS)}")
    names = args.rows or list(ROWS)
    if args.what == "table":
        table(names, PUBLISHED if args.published else YOURS)
    elif args.what == "one":
        time_one(args.peers[0], names[0], args.seeds[0])
    else:
        for name in names:
            for peer in (peer for peer in peers_for(name) if peer in args.peers):
                for seed in args.seeds:
                    python(__file__, "one", name, "--peers", peer, "--seeds", seed)
