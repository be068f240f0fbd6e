"""Trains variants of the DQN on a small stochastic MDP, and compares each with its exact answer.

    python benchmarks/exact_q.py [--seed S] [--recipe-only]

runs the default Atari recipe, then enough combinations to cover every pair of choices in AXES.
The tests run a few of them.
"""

import argparse
import contextlib
import dataclasses
import itertools
import sys

import gymnasium as gym
import numpy as np
import torch

import tabular
from dqn.config import DQNConfig
from dqn.learner import DQNLearner
from qcade.runs.configuration import plan_run
from qcade.runs.environments import make_task
from qcade_core.config import RunConfig
from qcade_core.task import Task

GAMMA, TIME_LIMIT, STATES, ACTIONS = 0.7, 4, 3, 2
Q_TOLERANCE = 0.05  # of the range of Q*
HASTE = 30  # the recipe's schedules pass so many times sooner here
SPREAD_TOLERANCE = 0.15  # of the largest true standard deviation

# Rewards are skewed, so that a loss that seeks the median misses. The best action differs by state.
OUTCOMES = {  # (state, action): [(probability, next state, reward, ends)]
    (0, 0): [(0.8, 1, 0.0, False), (0.2, 2, 2.0, False)],
    (0, 1): [(0.7, 0, -1.5, False), (0.3, 0, 0.5, True)],
    (1, 0): [(0.5, 0, -1.0, False), (0.5, 1, 0.0, False)],
    (1, 1): [(0.75, 2, 0.5, False), (0.25, 0, 3.0, False)],
    (2, 0): [(0.8, 2, 1.0, False), (0.2, 1, 4.0, False)],
    (2, 1): [(0.6, 0, 0.0, True), (0.4, 1, -1.0, False)],
}

BASE = {
    "gamma": GAMMA, "device": "cpu", "cores": 1, "precision": "float32",
    "steps": 24_000, "num_envs": 32, "warmup_steps": 4_000, "epsilon_end": 1.0,  # a uniform behaviour policy
    "update_every": 20, "batch_size": 128, "target_every": 400, "mlp_layers": (32,), "hidden": 32,
    "lr": 3e-3, "lr_schedule": "linear", "lr_steps": 24_000, "lr_final_share": 0.02, "quantiles": 32,
    "loss": "squared", "kappa": 0.0, "priority_beta": 1.0,  # the unbiased choices
}  # fmt: skip

AXES = {
    "returns": {kind: {"returns": kind} for kind in ("scalar", "c51", "qr", "iqn")},
    "torso": {
        "mlp": {},
        "small": {"torso": "small", "centre_inputs": True},
        "impala": {"torso": "impala"},
        "impala-wide-spectral-pooled": {"torso": "impala", "width": 2, "spectral_norm": True, "pool": 1},
    },
    "next action": {"greedy": {}, "double": {"double": True}, "munchausen": {"munchausen": True}},
    "schedule": {
        "linear": {},
        "cosine": {"lr_schedule": "cosine"},
        "constant-averaged": {"lr_schedule": "constant", "lr": 1.5e-3, "average_steps": 4_000},
    },
    "optimizer": {kind: {"optimizer": kind} for kind in ("adam", "soap", "rmsprop", "centred-rmsprop")},
    "horizon": {"1-step": {}, "3-step": {"n_step": 3}},
    "sampling": {"uniform": {}, "prioritized": {"prioritized": True}},
    "head": {"plain": {}, "dueling": {"dueling": True}},
    "noise": {"quiet": {}, "noisy": {"noisy": True}},
    "norm": {"unnormed": {}, "layer-norm": {"layer_norm": True}},
    "target": {"hard": {}, "soft": {"target_tau": 0.05}},
}


class SmallMDP(gym.Env):
    """Shows its state as a number or, given a `side`, as a bright stripe in an image."""

    action_space = gym.spaces.Discrete(ACTIONS)

    def __init__(self, side=0):
        self.observation_space = gym.spaces.Discrete(STATES)
        self.observations = np.arange(STATES)
        if side:
            self.observation_space = gym.spaces.Box(0, 255, (side, side), np.uint8)
            stripes = np.arange(side) * STATES // side == self.observations[:, None]
            self.observations = (255 * stripes[:, None].repeat(side, 1)).astype(np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(STATES))
        return self.observations[self.state], {}

    def step(self, action):
        first, second = OUTCOMES[self.state, action]
        _, self.state, reward, ends = first if self.np_random.random() < first[0] else second
        return self.observations[self.state], reward, ends, False, {}


class SmallGame(SmallMDP):
    """Shows its state as Atari would: in a stack of frames, a ball that flies along one of three lanes."""

    def __init__(self, shape):
        super().__init__()
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.observations = np.zeros((STATES, *shape), np.uint8)
        for state, frame in np.ndindex(STATES, shape[0]):
            self.observations[state, frame, 8 + 15 * state :, 20 + 2 * frame :][:2, :2] = 200, 120, 40


def optimum():
    """From the planner, with endings as an absorbing fourth state."""
    P, R = np.zeros((STATES + 1, ACTIONS, STATES + 1)), np.zeros((STATES + 1, ACTIONS))
    P[STATES, :, STATES] = 1
    for (state, action), outcomes in OUTCOMES.items():
        for probability, following, reward, ends in outcomes:
            P[state, action, STATES if ends else following] += probability
            R[state, action] += probability * reward
    return tabular.solve(tabular.MDP(P, R, gamma=GAMMA), tol=1e-9).q[:STATES]


def backup(moments):
    """The first two moments [2, S] of next states' returns → those of each pair's return [2, S, A]."""
    result = np.zeros((2, STATES, ACTIONS))
    for (state, action), outcomes in OUTCOMES.items():
        for probability, following, reward, ends in outcomes:
            mean, square = moments[:, following] * [GAMMA, GAMMA**2] * (not ends)
            result[:, state, action] += probability * np.array([reward + mean, reward**2 + 2 * reward * mean + square])
    return result


def window_shares(n):
    """[n, S]: how often a state's window has each length, since the time limit cuts some short."""
    shares, visits = np.zeros((n, STATES)), np.full(STATES, 1 / STATES)
    for time in range(TIME_LIMIT):
        shares[min(n, TIME_LIMIT - time) - 1] += visits
        before, visits = visits, np.zeros(STATES)
        for (state, _), outcomes in OUTCOMES.items():
            for probability, following, _, ends in outcomes:
                visits[following] += before[state] * probability * (not ends) / ACTIONS
    return shares / shares.sum(0)


def soft_policy(config, q):
    """The next state's policy, its entropy bonus, and the bonus that joins the reward; all [S, A]."""
    if not config.munchausen:
        return np.eye(ACTIONS)[q.argmax(1)], np.zeros_like(q), np.zeros_like(q)
    scaled = q / config.munchausen_tau
    log_policy = scaled - np.logaddexp.reduce(scaled, 1, keepdims=True)
    entropy_bonus = -config.munchausen_tau * log_policy
    bonus = config.munchausen_alpha * np.maximum(-entropy_bonus, config.munchausen_floor)
    return np.exp(log_policy), entropy_bonus, bonus


def predicted(config):
    """The mean and standard deviation that these settings should reach.

    Without Munchausen and with 1 step, the mean is Q*. Longer windows follow the uniform behaviour policy
    before they bootstrap; Munchausen adds its log-policy bonus, and bootstraps from a soft policy.
    """
    if config.returns == "qr" and config.kappa:
        quantiles = huber_quantiles(config)
        return quantiles.mean(2), quantiles.std(2)
    moments = np.zeros((2, STATES, ACTIONS))
    for _ in range(100):
        q, square = moments
        policy, entropy_bonus, bonus = soft_policy(config, q)
        window = backup((policy * shifted(q, square, entropy_bonus)).sum(2))
        moments = np.zeros_like(moments)
        for share in window_shares(config.n_step):
            moments += share[:, None] * shifted(*window, bonus)
            window = backup(window.mean(2))
    return moments[0], np.sqrt(moments[1] - moments[0] ** 2)


def huber_quantiles(config):
    """[S, A, K]: the fixed point of the quantile Huber loss, which lies between the quantiles and the expectiles."""
    fractions, shares = (np.arange(config.quantiles) + 0.5) / config.quantiles, window_shares(config.n_step)
    quantiles = np.zeros((STATES, ACTIONS, config.quantiles))

    def returns(state, action, steps):
        """[2, M]: the points and probabilities of so many steps' rewards, and then the bootstrap."""
        parts = []
        for probability, following, reward, ends in OUTCOMES[state, action]:
            if ends:
                later = np.array([[0.0], [1.0]])
            elif steps == 1:
                later = bootstraps[:, following].reshape(2, -1)
            else:
                later = np.hstack([returns(following, a, steps - 1) for a in range(ACTIONS)]) / [[1], [ACTIONS]]
            parts.append(later * [[GAMMA], [probability]] + [[reward], [0]])
        return np.hstack(parts)

    for _ in range(25):
        policy, entropy_bonus, bonus = soft_policy(config, quantiles.mean(2))
        bootstraps = np.array(np.broadcast_arrays(quantiles + entropy_bonus[..., None], policy[..., None]))
        bootstraps[1] /= config.quantiles
        for pair in OUTCOMES:
            windows = [returns(*pair, steps) * [[1], [share[pair[0]]]] for steps, share in enumerate(shares, 1)]
            points, probabilities = np.hstack(windows) + np.array([[bonus[pair]], [0]])
            low, high = np.full_like(fractions, points.min()), np.full_like(fractions, points.max())
            for _ in range(20):  # bisects to where the loss's gradient vanishes
                middle = (low + high) / 2
                errors = np.clip(points - middle[:, None], -config.kappa, config.kappa)
                too_low = (abs(fractions[:, None] - (errors < 0)) * errors) @ probabilities > 0
                low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
            quantiles[pair] = middle
    return quantiles


def shifted(mean, square, by):
    return np.array([mean + by, square + 2 * by * mean + by**2])


@dataclasses.dataclass
class Verdict:
    q_error: float
    spread_error: float
    optimal: bool

    @property
    def passed(self):
        return self.optimal and self.q_error <= Q_TOLERANCE and self.spread_error <= SPREAD_TOLERANCE


def settings_of(labels):
    choices = {label: settings for axis in AXES.values() for label, settings in axis.items()}
    return {name: value for label in labels for name, value in choices[label].items()}


def small_task(settings):
    side = {"small": 16, "impala": 6 + 3 * ("pool" in settings)}.get(settings.get("torso"), 0)
    return SmallMDP(side), make_task(lambda: SmallMDP(side), RunConfig(max_episode_steps=TIME_LIMIT))


def default_recipe(seed=0):
    """The `laptop` preset as it ships, but for the task's γ, uniform play, and schedules that pass sooner."""
    plan = plan_run("Pong", {"preset": "laptop", "device": "cpu", "cores": 1, "seed": seed})
    schedules = "steps early_n_steps early_gamma_steps priority_beta_from priority_beta_steps exploration_run_steps"
    schedules += " optimism_steps munchausen_steps lr_steps lr_tail_from"
    sooner = {name: getattr(plan.config, name) // HASTE for name in schedules.split()}
    own = {"gamma": GAMMA, "early_gamma": GAMMA - 0.1, "epsilon_end": 1.0, "replay_size": sooner["steps"]}
    shape = (
        plan.task.spaces.observation.shape
    )  # the game gives whole stacks: real ones would show the past and the time
    spaces = plan.task.spaces.with_observation(shape=shape, frames=1).with_action(count=ACTIONS)
    task = Task("SmallGame", "", spaces, lambda: gym.wrappers.TimeLimit(SmallGame(shape), TIME_LIMIT))
    return dataclasses.replace(plan.config, **sooner, **own), SmallGame(shape), task


def check(settings, seed=0):
    return compare(DQNConfig.from_dict(BASE | settings | {"seed": seed}), *small_task(settings))


def compare(config, env, task):
    """Trains, and compares the policy with what theory predicts."""
    with contextlib.closing(DQNLearner(config, task, log=lambda text: None)) as learner:
        while learner.steps < config.steps:
            learner.advance(config.steps)
    policy, q_star = learner.policy(), optimum()
    q = policy.q_batch(env.observations)
    unit = policy.reward_unit or 1  # τ, its floor and κ are in the unit that rewards were divided by
    in_unit = {name: getattr(config, name) * unit for name in ("munchausen_tau", "munchausen_floor", "kappa")}
    wanted_q, wanted_spread = predicted(dataclasses.replace(config, **in_unit))
    if config.n_step == 1 and not config.munchausen and not config.kappa:
        wanted_q = q_star
    spread_error = 0.0
    if config.returns != "scalar":
        with torch.no_grad():
            spread = policy.network(torch.from_numpy(env.observations)).distribution().std().numpy() * unit
        spread_error = float(abs(spread - wanted_spread).max() / wanted_spread.max())
    q_error = float(abs(q - wanted_q).max() / np.ptp(q_star))
    return Verdict(q_error, spread_error, bool((q.argmax(1) == q_star.argmax(1)).all()))


def covering_combinations():
    """Few combinations, chosen greedily, in which every two choices from different axes meet."""
    missing = {pair for a, b in itertools.combinations(AXES.values(), 2) for pair in itertools.product(a, b)}
    everything, combinations = list(itertools.product(*AXES.values())), []
    while missing:
        first = min(missing)
        candidates = [labels for labels in everything if first[0] in labels and first[1] in labels]
        best = max(candidates, key=lambda labels: len(missing.intersection(itertools.combinations(labels, 2))))
        missing -= set(itertools.combinations(best, 2))
        combinations.append(best)
    return combinations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recipe-only", action="store_true")
    args, failures = parser.parse_args(), 0
    print("verdict  Q error  spread error  settings")
    for labels in [("laptop",), *([] if args.recipe_only else covering_combinations())]:
        recipe = labels == ("laptop",)
        verdict = compare(*default_recipe(args.seed)) if recipe else check(settings_of(labels), args.seed)
        failures += not verdict.passed
        word = "ok" if verdict.passed else "FAILED"
        print(f"{word:7}  {verdict.q_error:7.1%}  {verdict.spread_error:12.1%}  {' '.join(labels)}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
