"""Measures cloning, offline Q and the policy gradient, and compares them with d3rlpy and Stable-Baselines3.

    python benchmarks/lectures.py inventory cartpole-offline cartpole-gradient sb3-ppo d3rlpy-cql
    python benchmarks/lectures.py pong-cloning --teacher RUN
    python benchmarks/lectures.py pong-gradient --minutes 14

With no rows, it prints the published table. Each run is a whole command, timed in CPU seconds,
start-up included. Offline learners never see the environment: it only scores them afterwards, on fresh episodes.
sb3-ppo needs the `peers` extra. d3rlpy pins an older Gymnasium, so --d3rlpy names the Python of a venv that has it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from commands import command
from inventory import Inventory, reorder_rule
from results_file import PUBLISHED, kept, rewrite

import qcade
from qcade.runs.configuration import plan_run
from qcade_core.data.writer import DatasetWriter

SB3_PPO = """
import sys, time
import gymnasium as gym
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.monitor import Monitor
stop = StopTrainingOnRewardThreshold(475)
check = EvalCallback(Monitor(gym.make("CartPole-v1")), stop, n_eval_episodes=10, eval_freq=int(sys.argv[2]), verbose=0)
model = PPO("MlpPolicy", "CartPole-v1", seed=int(sys.argv[1])).learn(200_000, check)
seconds, act = time.process_time(), lambda observations: model.predict(observations, deterministic=True)[0]
"""
D3RLPY_CQL = """
import sys, time
import d3rlpy, numpy as np
d3rlpy.seed(int(sys.argv[1]))
log = np.load(sys.argv[2])
data = d3rlpy.dataset.MDPDataset(**log)
model = d3rlpy.algos.DiscreteCQLConfig().create(device="cpu:0")
updates, silence = int(sys.argv[3]), d3rlpy.logging.NoopAdapterFactory()
model.fit(data, updates, updates, logger_adapter=silence, show_progress=False)
seconds, act = time.process_time(), model.predict
"""
SCORE_PEER = """
import gymnasium as gym, numpy as np
envs = gym.make_vec("CartPole-v1", 100, vectorization_mode="sync")
observations, scores, playing = envs.reset(seed=0)[0], np.zeros(100), np.ones(100, bool)
while playing.any():
    observations, rewards, terminated, truncated, _ = envs.step(act(observations))
    scores += rewards * playing
    playing &= ~(terminated | truncated)
print(scores.mean(), seconds)
"""


def train(folder, env, episodes, *arguments):
    out = Path(tempfile.mkdtemp(dir=folder))
    seconds = command("train", "--out", out, *arguments).cpu
    summary = json.loads((out / "summary.json").read_text())
    score = qcade.evaluate(qcade.load(out, env=env), episodes).mean
    figures = {
        name: value for name, value in summary.get("data", {}).items() if "score" in name and "horizon" not in name
    }
    return {"score": score, "cpu_seconds": seconds, "steps": summary["steps"], **figures}


def peer(python, code, *arguments):
    output = subprocess.run([python, "-c", code + SCORE_PEER, *map(str, arguments)], check=True, capture_output=True)
    score, seconds = map(float, output.stdout.splitlines()[-1].split())
    return {"score": score, "cpu_seconds": round(seconds, 1)}


def random_cartpole_log(folder, seed, steps=50_000):
    env, random, rows = gym.make("CartPole-v1"), np.random.default_rng(seed), []
    observation, _ = env.reset(seed=1_000 + seed)
    for action in random.integers(2, size=steps).tolist():
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "terminals", "timeouts"
    np.savez(folder / "log.npz", **dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True)))
    return folder / "log.npz"


def inventory_log(folder, seed, steps=20_000, random_share=0.3):
    random, done = np.random.default_rng(seed), True
    with DatasetWriter(folder / "log") as writer:
        env = writer.record(Inventory())
        for _ in range(steps):
            if done:
                observation, info = env.reset(seed=int(random.integers(10**6, 10**9)))
            legal = np.argwhere(info["action_mask"])
            action = random.choice(legal) if random.random() < random_share else reorder_rule(observation, info)
            observation, _, _, done, info = env.step(action)
    return folder / "log"


def inventory(folder, seed, args):
    log = inventory_log(folder, seed)
    offline, cloned = (
        train(folder, Inventory, 200, "--algo", algo, "--data", log, "--seed", seed)
        for algo in ("offline-q", "cloning")
    )
    return offline | {
        "cloning_score": cloned["score"],
        "rule_score": qcade.evaluate(reorder_rule, 200, env=Inventory).mean,
    }


def cartpole_offline(folder, seed, args):
    log = random_cartpole_log(folder, seed)
    return train(folder, "CartPole-v1", 100, "--algo", "offline-q", "--data", log, "--seed", seed)


def d3rlpy_cql(folder, seed, args):
    return peer(args.d3rlpy, D3RLPY_CQL, seed, random_cartpole_log(folder, seed), args.d3rlpy_updates) | {
        "updates": args.d3rlpy_updates
    }


def cartpole_gradient(folder, seed, args):
    """Trains the policy gradient on CartPole until an evaluation, made every 10,000 steps, first scores 475."""
    flags = "--env", "CartPole-v1", "--algo", "policy-gradient", "--seed", seed, "--stop-at-score", 475
    return train(folder, None, 100, *flags)


def sb3_ppo(folder, seed, args):
    return peer(sys.executable, SB3_PPO, seed, 10_000)


def pong_cloning(folder, seed, args):
    command("record", args.teacher, folder / "games", "--episodes", 50, "--seed", 1_000)
    return train(folder, "Pong", 30, "--algo", "cloning", "--data", folder / "games", "--seed", seed)


def pong_gradient(folder, seed, args):
    flags = "--env", "Pong", "--algo", "policy-gradient", "--seed", seed, "--minutes", args.minutes
    return train(folder, None, 30, *flags) | {"minutes": args.minutes}


def million_steps(folder, seed, args):
    """Returns the CPU seconds needed to read and check a log of a million steps, from .npz and from CSV.

    Each step has an observation of four numbers, and each episode has 1,000 steps.
    """
    count, random = 10**6, np.random.default_rng(seed)
    observations, actions = random.normal(size=(count, 4)).astype(np.float32), random.integers(2, size=count)
    rewards, ends = random.random(count), np.arange(1, count + 1) % 1_000 == 0
    np.savez(folder / "log.npz", observations=observations, actions=actions, rewards=rewards, terminals=ends)
    table = np.column_stack([observations, actions, rewards, ends])
    np.savetxt(folder / "log.csv", table, "%.5g", ",", header="a,b,c,d,action,reward,done", comments="")
    seconds = {}
    for form in ("npz", "csv"):
        began = time.process_time()
        assert plan_run(None, {"algo": "offline-q", "data": str(folder / f"log.{form}")}).task.dataset.has_action.any()
        seconds[f"{form}_cpu_seconds"] = round(time.process_time() - began, 1)
    return seconds


ROWS = {
    row.__name__.replace("_", "-"): row
    for row in (
        pong_cloning,
        inventory,
        cartpole_offline,
        d3rlpy_cql,
        cartpole_gradient,
        sb3_ppo,
        pong_gradient,
        million_steps,
    )
}


def show(measured):
    for name in ROWS:
        rows = [row for row in measured if row["row"] == name]
        print(name if rows else f"{name}: not measured")
        for key in list(rows[0])[1:] if rows else ():
            print(f"  {key:<24}" + "".join(f"{row[key]:>12,.6g}" for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--teacher", default="Pong", help="the run whose games are cloned")
    parser.add_argument("--minutes", type=float, default=14)
    parser.add_argument("--d3rlpy", default=sys.executable, metavar="PYTHON")
    parser.add_argument("--d3rlpy-updates", type=int, default=10_000)
    args = parser.parse_args()
    for name in args.rows:
        for seed in args.seeds[:1] if name.startswith(("pong", "million")) else args.seeds:
            with tempfile.TemporaryDirectory() as folder:
                row = {"row": name, "seed": seed} | ROWS[name](Path(folder), seed, args)
            others = [old for old in kept("lectures") if (old["row"], old["seed"]) != (name, seed)]
            rewrite("lectures", [*others, row])
    show(kept("lectures") if args.rows else kept("lectures", PUBLISHED))
