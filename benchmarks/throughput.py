"""Steps a second on Pong, while learning. Run nothing else meanwhile.

python benchmarks/throughput.py sb3 same-work   # needs the `peers` extra
python benchmarks/throughput.py limits presets settings
"""

import argparse
import contextlib
import time

import numpy as np
import torch
from results_file import keep

from dqn.envs.atari import STEP_LIMIT, Cartridge
from dqn.fast.devices import choose_device
from dqn.fast.path import FastPath
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run
from qcade_core.machine import usable_cores

ZOO_WORK = {"optimizer": "adam", "lr": 1e-4, "target_every": 1000, "max_grad_norm": 10, "epsilon_steps": 0}
TURN_SECONDS = 0.25
PRESETS = ["laptop", "gpu", "dqn2013", "dqn2015", "c51", "qrdqn", "iqn", "rainbow", "btr"]
SETTINGS = [  # each on top of the default preset
    {},
    {"double": True},
    {"munchausen": True},
    {"prioritized": False},
    {"noisy": True},
    {"returns": "c51"},
    {"returns": "scalar"},
    {"returns": "iqn", "quantiles": 8},
    {"n_step": 1},
    {"dueling": False},
    {"layer_norm": False},
    {"target_tau": 0.01},
    {"lr_schedule": "constant"},
    {"average_steps": 0},
    {"frame_size": 84},
    {"torso": "nature"},
    {"torso": "impala"},
    {"torso": "impala", "spectral_norm": True},
    {"torso": "impala", "pool": 3},
    {"torso": "impala", "width": 2},
    {"precision": "float32"},
    {"sparse_pixels": False},
]


def per_second(work, seconds):
    """`work` does a little, and returns how much."""
    work()
    done, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        done += work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return done / (time.perf_counter() - began)


@contextlib.contextmanager
def learning(settings):
    """A learner past its warm-up and its first updates."""
    plan = plan_run("Pong", {"warmup_steps": 200, "replay_size": 50_000} | settings)
    with contextlib.closing(DQNLearner(plan.config, plan.task, log=lambda text: None)) as learner:
        while learner.updates < 2:
            learner.advance(learner.steps + 1)
        yield plan, learner


def in_turns(works, seconds):
    """Rates [turn, work]. The turns are short, since a machine's speed drifts."""
    turns = range(max(1, round(seconds / TURN_SECONDS)))
    return np.array([[per_second(work, TURN_SECONDS) for work in works] for _ in turns])


def training(learner):
    def work():
        before = learner.steps
        learner.advance(before + 1)
        return learner.steps - before

    return work


def measure(name, settings, seconds):
    with learning(settings) as (_, learner):
        row = {"name": name, "settings": settings, "device": choose_device("auto").type}
        keep("throughput", row | {"steps_per_second": round(per_second(training(learner), seconds), 1)})


def beside_default(seconds):
    """Each setting's rate as a share of the default's."""
    with learning({}) as (_, default):
        for settings in SETTINGS:
            with learning(settings) as (_, changed):
                rates, usual = in_turns([training(changed), training(default)], seconds).T
            keep("throughput", {"name": "setting", "settings": settings, "share": round(np.median(rates / usual), 2)})


def sb3(seconds):
    """RL Zoo's Atari settings, but for a short warm-up: the rate is taken after it."""
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4"), 4)
    zoo = {"learning_rate": 1e-4, "buffer_size": 100_000, "batch_size": 32, "train_freq": 4}
    exploring = {"exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    model = DQN("CnnPolicy", env, learning_starts=200, target_update_interval=1000, **zoo, **exploring)
    model.learn(300)
    rate = per_second(lambda: model.learn(100, reset_num_timesteps=False) and 100, seconds)
    keep("throughput", {"name": "sb3", "device": model.device.type, "steps_per_second": round(rate, 1)})


def limits(seconds):
    """The default preset, beside each of its parts alone, in steps a second."""
    with learning({}) as (plan, learner):
        config, agent, device = plan.config, learner.agent, choose_device("auto")
        games = Cartridge("pong", config, STEP_LIMIT).emulator(
            config.num_envs, FastPath.choose(config, plan.task, device).emulator_threads
        )
        games.reset(seed=0)
        actions = np.random.default_rng(0).integers

        def update():
            for _ in range(4):
                agent.learn_from(learner.replay)
            agent.metrics.sums.cpu()  # or a GPU's queue would grow far past the turn
            return 4 * config.update_every

        parts = {
            "emulator": lambda: len(games.step(actions(6, size=config.num_envs))[0]),
            "update": update,
            "acting": lambda: len(learner.action_values()),
            "together": training(learner),
        }
        rates = np.median(in_turns(parts.values(), seconds), axis=0)
        keep("throughput", {"name": "limits"} | {name: round(rate) for name, rate in zip(parts, rates, strict=True)})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=["sb3", "same-work", "limits", "presets", "settings"])
    parser.add_argument("--seconds", type=float, default=20, help="for each measurement")
    args = parser.parse_args()
    for row in args.rows:
        if row == "same-work":  # the 2015 network, and a batch of 32 every 4 steps
            measure(row, {"preset": "dqn2015", "num_envs": max(16, 4 * usable_cores()), **ZOO_WORK}, args.seconds)
        elif row == "presets":
            for preset in PRESETS:
                measure(preset, {"preset": preset}, args.seconds)
        else:
            {"sb3": sb3, "limits": limits, "settings": beside_default}[row](args.seconds)


if __name__ == "__main__":
    main()
