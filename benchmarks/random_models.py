"""Small random MDPs, whose exact answers `tabular.solve` gives, and logs of random play in them in every form."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import tabular
from qcade_core.data.writer import DatasetWriter

GAMMA = 0.99  # the learners' default
SHAPES = ("stages", "long", "time limit", "many actions", "chain")
TRIES_OF_A_PAIR = 1_000  # on average, in a log
REWARD_NOISE = 0.3
NOISE_COLUMNS = 5
COLUMNS = {"episode": "case", "time": "day", "action": "choice", "done": "closed"}


class Problem(NamedTuple):
    mdp: tabular.MDP
    shape: str
    P: np.ndarray  # [S, A, S]
    R: np.ndarray  # [S, A], as rewards even where the model has costs
    ends: np.ndarray  # [S, A]: the chance that the episode ends
    legal: np.ndarray  # [S, A]
    start: np.ndarray  # [S]
    limit: int
    costs: bool


def draw(seed, idle=False, small=False):
    """A model of each shape in turn. Some have costs, and some have masks. In an `idle` one, actions do nothing."""
    random, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    actions = int(random.integers(10, 21) if shape == "many actions" and not small else random.integers(2, 5))
    width, depth = random.integers(2, 4 if small else 7), random.integers(3, 5 if small else 7)
    states = int(width * depth if shape != "many actions" else width + depth)
    P = random.dirichlet(np.full(states, 0.2), (states, actions))
    R = random.uniform(-1, 1, (states, actions))
    ends, start, limit = np.zeros((states, actions)), np.full(states, 1 / states), 1_000
    if shape == "stages":
        stage = np.arange(states) // width
        P = (P + 1e-9) * (stage == (stage[:, None, None] + 1) % depth)
        ends[stage == depth - 1], start = 1, (stage == 0) / width
    elif shape == "time limit":
        limit = int(random.integers(20, 60))
    elif shape == "chain":  # a prize at the far end, and small ones on the way that tempt a policy to stay
        onward = np.arange(states), random.integers(actions, size=states)
        P = 0.8 * np.eye(states)[:, None] + 0.2 * P * (np.arange(states) <= np.arange(states)[:, None, None])
        P[onward] = np.roll(np.eye(states), 1, axis=1)
        R, limit = 0.1 * R, 20 * states
        R[-1, onward[1][-1]], ends[-1, onward[1][-1]] = 20, 1
    else:
        ends[:] = random.uniform(0.01, 0.1, (states, actions))
    legal = np.ones((states, actions), bool)
    if seed % 3 == 0 and shape != "chain" and actions > 2:
        legal = random.random((states, actions)) < 0.7
        legal[np.arange(states), random.integers(actions, size=states)] = True
    if idle:
        P, R, ends = (
            np.repeat(each[:, :1], actions, axis=1) for each in (P, R, np.maximum(ends, ends.max(1)[:, None]))
        )
    costs = seed % 4 == 1
    P, R = P / P.sum(2, keepdims=True), (R - costs * (shape != "chain")) * 10.0 ** random.integers(-1, 3)
    # The last state stands for the ending.
    whole = np.zeros((states + 1, actions, states + 1))
    whole[:states, :, :states], whole[:, :, -1] = P * (1 - ends[..., None]), np.vstack([ends, np.ones(actions)])
    done = np.zeros(whole.shape, bool)
    done[..., -1] = True
    rewards, offered = np.vstack([R, np.zeros(actions)]), np.vstack([legal, np.ones(actions, bool)])
    mdp = tabular.MDP(whole, rewards, GAMMA, done=done, offered=offered, start=np.append(start, 0))
    return Problem(mdp, shape, P, R, ends, legal, start, limit, costs)


def random_play(problem, seed, tries=TRIES_OF_A_PAIR, favoured=None):
    """Whole episodes, as a frame with a row for each step. Half the steps take the `favoured` action [S], if given."""
    random, parts, played = np.random.default_rng([seed, 1]), [], 0
    noise, wanted = REWARD_NOISE * np.median(abs(problem.R)), tries * problem.legal.sum()
    while sum(map(len, parts)) < wanted:
        cases = played + np.arange(50)
        states, played = random.choice(len(problem.start), len(cases), p=problem.start), played + len(cases)
        steps = []
        for day in range(problem.limit):
            actions = (random.random(problem.legal[states].shape) * problem.legal[states]).argmax(1)
            if favoured is not None:
                actions = np.where(random.random(len(cases)) < 0.5, favoured[states], actions)
            rewards = problem.R[states, actions] + noise * random.standard_normal(len(cases))
            closed = random.random(len(cases)) < problem.ends[states, actions]
            after = (problem.P[states, actions].cumsum(1) > random.random((len(cases), 1)) * (1 - 1e-9)).argmax(1)
            cut = ~closed & (day == problem.limit - 1)
            steps.append(np.column_stack([cases, 0 * cases + day, states, actions, rewards, after, closed, cut]))
            cases, states = cases[~closed], after[~closed]
            if not len(cases):
                break
        parts.append(np.concatenate(steps))
    log = pd.DataFrame(np.concatenate(parts), columns=["case", "day", "s", "a", "r", "after", "closed", "cut"])
    return log.astype(dict.fromkeys(log.columns.drop("r"), int)).sort_values(["case", "day"], ignore_index=True)


class Given(NamedTuple):
    """A log in one form."""

    settings: dict  # for qcade.train
    observations: list  # each state as the policy takes it
    actions: list  # each action as the policy gives it


def as_arrays(problem, log, folder, observe=lambda states: states):
    path, states = Path(folder, "log.npz"), np.arange(len(problem.R))
    arrays = {"observations": observe(log.s.to_numpy()), "next_observations": observe(log.after.to_numpy())}
    arrays |= {"actions": log.a, "rewards": log.r, "terminals": log.closed, "timeouts": log.cut}
    np.savez(path, **arrays, action_masks=problem.legal[log.s])
    return Given({"data": path}, list(observe(states)), list(range(problem.R.shape[1])))


def as_vectors(problem, log, folder):
    """Each state is one number, in an order that means nothing."""
    codes = np.random.default_rng(0).permutation(len(problem.R)) / 2
    return as_arrays(problem, log, folder, lambda states: codes[states, None])


def as_recording(problem, log, folder):
    env = problem.mdp.make_env(problem.limit)
    env.action_space.seed(0)
    with DatasetWriter(Path(folder, "log")) as writer:
        recorded, over = writer.record(env), True
        for step in range(len(log)):
            if over:
                recorded.reset(seed=step)
            over = any(recorded.step(env.action_space.sample())[2:4])
    return Given({"data": Path(folder, "log")}, *(list(range(count)) for count in problem.R.shape))


def _as_table(problem, log, inputs):
    """With its owner's headings, no next states, and its rows in any order."""
    actions = [f"plan {action}" for action in range(problem.R.shape[1])]
    role, sign = ("cost", -1) if problem.costs else ("reward", 1)
    table = log[["case", "day", "closed"]].assign(choice=np.array(actions)[log.a], amount=sign * log.r)
    table = table.assign(**inputs.iloc[log.s].reset_index(drop=True)).sample(frac=1, random_state=0)
    return table, Given({"columns": COLUMNS | {role: "amount"}}, inputs.to_dict("records"), actions)


def as_csv(problem, log, folder):
    """Each state has a name."""
    table, given = _as_table(problem, log, pd.DataFrame({"state": [f"room {s}" for s in range(len(problem.R))]}))
    table.to_csv(Path(folder, "log.csv"), index=False)
    return given._replace(settings=given.settings | {"data": Path(folder, "log.csv")})


def as_frame(problem, log, folder):
    """Each state is a word and a number."""
    states = np.arange(len(problem.R))
    inputs = pd.DataFrame({"colour": np.array(["red", "green", "blue"])[states % 3], "size": states // 3})
    table, given = _as_table(problem, log, inputs)
    return given._replace(settings=given.settings | {"data": table})


def as_noisy_frame(problem, log, folder):
    """With further columns that mean nothing, so that no observation repeats."""
    given, names = as_frame(problem, log, folder), [f"noise {column}" for column in range(NOISE_COLUMNS)]
    table = given.settings["data"].copy()
    table[names] = np.random.default_rng(0).standard_normal((len(table), len(names)))
    observations = [each | dict.fromkeys(names, 0.0) for each in given.observations]
    return Given(given.settings | {"data": table}, observations, given.actions)


FORMS = {"arrays": as_arrays, "vectors": as_vectors, "recording": as_recording, "csv": as_csv, "frame": as_frame}


def chosen_actions(problem, policy, given):
    """[S], counted from 0. Only arrays and recordings hold masks, but a policy is always told what is legal."""
    masks = problem.legal[
        :, [given.actions.index(policy.spaces.action.decode(a)) for a in range(policy.spaces.action.count)]
    ]
    return np.array([given.actions.index(policy.act(*each)) for each in zip(given.observations, masks, strict=True)])


def share_of_gain(problem, actions):
    """0 for random play, and 1 for the best policy."""
    mdp = problem.mdp
    at_random = tabular.evaluate(mdp, mdp.action_mask / mdp.action_mask.sum(1, keepdims=True)).start_value
    worth = tabular.evaluate(mdp, np.append(actions, 0)).start_value
    return (worth - at_random) / (tabular.solve(mdp).start_value - at_random)


def true_score(problem, actions, horizon):
    """Undiscounted, as an estimate is. Without `actions`, that of random play."""
    mdp = problem.mdp.with_gamma(1)
    policy = mdp.action_mask / mdp.action_mask.sum(1, keepdims=True) if actions is None else np.append(actions, 0)
    return tabular.evaluate(mdp, policy, horizon=horizon).start_value
