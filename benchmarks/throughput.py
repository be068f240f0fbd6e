"""Steps a second while learning, on Pong or a run's game. Run nothing else meanwhile.

python benchmarks/throughput.py sb3 same-work   # needs the `peers` extra
python benchmarks/throughput.py presets settings
python benchmarks/throughput.py limits evaluation --run RUN
"""

import argparse
import contextlib
import time

import numpy as np
import torch
from results_file import keep

import qcade
from dqn.envs.atari import STEP_LIMIT, GameRules, find_game
from dqn.fast.devices import choose_device
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run
from qcade_core.evaluation import evaluate
from qcade_core.machine import usable_cores

ZOO_WORK = {"optimizer": "adam", "lr": 1e-4, "target_every": 1000, "max_grad_norm": 10, "epsilon_steps": 0}
TURN_SECONDS = 0.25
PRESETS = ["laptop", "gpu", "dqn2013", "dqn2015", "c51", "qrdqn", "iqn", "rainbow", "btr"]
SETTINGS = [  # each on top of the default preset
    {},
    {"optimizer": "adam"},
    {"double": True},
    {"munchausen": False},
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
    {"colour": False},
    {"inhibition": 0},
    {"width": 2},
    {"torso": "nature"},
    {"torso": "impala"},
    {"torso": "impala", "spectral_norm": True},
    {"torso": "impala", "pool": 3},
    {"torso": "impala", "width": 2},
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
def learning(settings, game="Pong"):
    """A learner past its warm-up and its first updates."""
    plan = plan_run(game, {"warmup_steps": 200, "replay_size": 50_000} | settings)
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


@contextlib.contextmanager
def learning_as(run):
    """`learning` with a finished run's weights and ε, since the sparse kernels' speed depends on what was learned."""
    policy = qcade.load(run)
    config = policy.config
    settings = {"epsilon_start": config.epsilon_end, "sticky_actions": config.sticky_actions, "lr": config.lr / 10}
    with learning(settings, config.env) as (plan, learner):
        for network in (learner.trainer.online_network, learner.trainer.target_network):
            network.load_state_dict(policy.network.state_dict())
        yield plan, learner


def rate_of(run, seconds):
    with learning_as(run) as (_, learner):
        return per_second(training(learner), seconds)


def evaluation(run, seconds):
    """From the first step to the last, so without loading the games."""
    policy, times = qcade.load(run), []
    task = plan_run(policy.config.env, {"max_episode_steps": round(200 * seconds)}).task
    result = evaluate(
        policy, task, task.parallelism.evaluation_copies, 0, 0.05, callback=lambda: times.append(time.perf_counter())
    )
    keep("throughput", {"name": "evaluation", "steps_per_second": round(sum(result.lengths) / (times[-1] - times[0]))})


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


def limits(run, seconds):
    """The default preset, beside each of its parts alone, in steps a second."""
    with learning_as(run) as (plan, learner):
        config, trainer = plan.config, learner.trainer
        games = GameRules(find_game(config.env).rom, config, STEP_LIMIT).emulator(
            config.num_envs, trainer.fast.emulator_threads
        )
        games.reset(seed=0)
        actions = np.random.default_rng(0).integers

        def update():
            for _ in range(4):
                learner.update()
            trainer.require_finite(learner.steps)  # which waits, or a GPU's queue would grow far past the turn
            return 4 * config.update_every

        parts = {
            "emulator": lambda: len(games.step(actions(plan.task.spaces.action.count, size=config.num_envs))[0]),
            "update": update,
            "acting": lambda: len(learner.action_values()),
            "together": training(learner),
        }
        rates = np.median(in_turns(parts.values(), seconds), axis=0)
        row = {name: round(rate) for name, rate in zip(parts, rates, strict=True)}
        keep("throughput", {"name": "limits", "game": config.env} | row)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=["sb3", "same-work", "limits", "presets", "settings", "evaluation"])
    parser.add_argument("--run", help="a run folder or a shipped agent, for limits and evaluation")
    parser.add_argument("--presets", nargs="+", default=PRESETS)
    parser.add_argument("--seconds", type=float, default=20, help="for each measurement")
    parser.add_argument("--epsilon", type=float, help="for presets; default: as at the start of a run")
    args = parser.parse_args()
    exploring = {} if args.epsilon is None else {"epsilon_start": args.epsilon}
    for row in args.rows:
        if row == "same-work":  # the 2015 network, and a batch of 32 every 4 steps
            measure(row, {"preset": "dqn2015", "num_envs": max(16, 4 * usable_cores()), **ZOO_WORK}, args.seconds)
        elif row == "presets":
            for preset in args.presets:
                measure(preset, {"preset": preset} | exploring, args.seconds)
        elif row in ("limits", "evaluation"):
            {"limits": limits, "evaluation": evaluation}[row](args.run or parser.error("give --run"), args.seconds)
        else:
            {"sb3": sb3, "settings": beside_default}[row](args.seconds)


if __name__ == "__main__":
    main()
