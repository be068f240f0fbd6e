"""Q-learning, Double Q-learning and SARSA, compiled by Numba.

`choose` and `learn` serve every loop: `play` and `pull_arms`, below, and the one that steps through Gymnasium.
They share this file because Numba's cache notices changes to a function's own file only.
"""

from typing import NamedTuple

import numpy as np

from qcade_core.jit import jit
from qcade_core.schedules import linear

NO_ACTION = -1
_linear = jit(inline="always")(linear)


class Hyperparameters(NamedTuple):
    gamma: float
    lr: float
    lr_halving: float
    epsilon_start: float
    epsilon_end: float
    epsilon_steps: int
    sarsa: bool
    learns: bool  # a model-based agent only acts on its table
    ucb: float = 0.0  # above 0, the weight of UCB's bonus, which takes ε's place


class Agent(NamedTuple):
    q: np.ndarray  # [tables, states, actions]; Double Q-learning has two tables
    visits: np.ndarray  # of the same shape
    action_mask: np.ndarray  # [states, actions]
    random: np.ndarray  # one uint64


class Simulator(NamedTuple):
    """A model to draw from; the fields are those of `MDP` and its `transitions`."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    start_states: np.ndarray
    start_cumulative: np.ndarray
    time_limit: int
    random: np.ndarray


@jit(inline="always")
def uniform(random: np.ndarray) -> float:
    """SplitMix64. Its whole state is one number, which a checkpoint holds as it is."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@jit()
def choose_by_ucb(agent: Agent, weight: float, state: int) -> int:
    """The legal action with the highest Q + c √(ln N / n), after one try of each. Ties are broken at random."""
    q, visits, action_mask, random = agent
    total = 0
    for table in range(len(q)):
        for action in range(q.shape[2]):
            total += visits[table, state, action]
    log_total, last, best, ties, chosen = np.log(total + 1.0), len(q) - 1, -np.inf, 0, 0
    for action in range(q.shape[2]):
        if action_mask[state, action]:
            tries = visits[0, state, action] + last * visits[last, state, action]
            mean = (q[0, state, action] + q[last, state, action]) / 2
            value = mean + weight * np.sqrt(log_total / tries) if tries else np.inf
            ties = 1 if value > best else ties + (value == best)
            if value > best or (value == best and uniform(random) * ties < 1):
                best, chosen = value, action
    return chosen


@jit(inline="always")
def choose(agent: Agent, settings: Hyperparameters, state: int, step: int) -> int:
    """ε-greedy among the legal actions, with ties broken at random."""
    if settings.ucb:
        return choose_by_ucb(agent, settings.ucb, state)
    q, _, action_mask, random = agent
    epsilon = _linear(settings.epsilon_start, settings.epsilon_end, settings.epsilon_steps, step)
    at = np.uint64(state)  # unsigned, which spares each lookup a test for a negative index
    first, second, legal = q[0, at], q[len(q) - 1, at], action_mask[at]
    explore, best, ties, chosen = uniform(random) < epsilon, -np.inf, 0, 0
    if not explore:
        for action in range(len(legal)):  # selects, as branches on the values would be mispredicted
            value = first[action] + second[action] if legal[action] else -np.inf
            ties = 1 if value > best else ties + (value == best)
            best, chosen = (value if value > best else best), (action if value > best else chosen)
    while ties != 1:  # draw until the action is legal and as good as any
        chosen = int(uniform(random) * len(legal))
        ties = int(legal[chosen] and not first[chosen] + second[chosen] < best)
    return chosen


@jit(inline="always")
def learn(
    agent: Agent,
    settings: Hyperparameters,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step: int,
) -> int:
    """Q(s, a) ← Q(s, a) + α (r + γ future − Q(s, a)). Returns the next action, if SARSA has had to choose it."""
    q, visits, action_mask, random = agent
    updated = other = 0
    if len(q) == 2:
        updated = int(uniform(random) < 0.5)
        other = 1 - updated
    next_action, future, next_at = NO_ACTION, 0.0, np.uint64(next_state)
    if settings.sarsa and not terminated:
        next_action = choose(agent, settings, next_state, step + 1)
        future = q[other, next_at, next_action]
    elif not terminated:
        best, choosing, valuing, legal = -np.inf, q[updated, next_at], q[other, next_at], action_mask[next_at]
        for candidate in range(len(legal)):
            value, future_value = choosing[candidate] if legal[candidate] else -np.inf, valuing[candidate]
            best, future = (value if value > best else best), (future_value if value > best else future)
    entry = updated, np.uint64(state), np.uint64(action)
    alpha = (
        settings.lr * settings.lr_halving / (settings.lr_halving + visits[entry])
        if settings.lr_halving
        else settings.lr
    )
    visits[entry] += 1
    q[entry] += alpha * (reward + settings.gamma * future - q[entry])
    return next_action


@jit(inline="always")
def draw_start(simulator: Simulator) -> int:
    chance, low, high = uniform(simulator.random), 0, len(simulator.start_states) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if chance >= simulator.start_cumulative[middle] else (low, middle)
    return simulator.start_states[low]


# `_nrt=False` is private to Numba, whose version is bounded for it. Nothing here allocates, and counting
# references to each array makes a whole run take over twice as long.
@jit(error_model="numpy", _nrt=False)
def play(
    agent: Agent,
    settings: Hyperparameters,
    simulator: Simulator,
    position: tuple[int, int, int, float],
    first_step: int,
    outcomes: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
) -> tuple[tuple[int, int, int, float], int]:
    """Take one step for each slot in `outcomes`, and note there which transition it was.

    `position` is the state, the action already chosen, and the episode's length and score so far. Returns the
    new one, and how many episodes ended and were written to `scores` and `lengths`.
    """
    state, action, length, score = position
    episodes = 0
    for offset in range(len(outcomes)):
        step = first_step + offset
        if length == 0:
            state = draw_start(simulator)
        if action == NO_ACTION:
            action = choose(agent, settings, state, step)

        pair, chance = np.uint64(state * agent.action_mask.shape[1] + action), uniform(simulator.random)
        outcome, last = np.uint64(simulator.offsets[pair]), np.uint64(simulator.offsets[pair + np.uint64(1)] - 1)
        for candidate in range(outcome, last):
            chance -= simulator.probability[candidate]
            outcome += np.uint64(chance >= 0)
        next_state, reward, terminated = (
            simulator.next_state[outcome],
            simulator.reward[outcome],
            simulator.terminated[outcome],
        )
        outcomes[offset] = outcome

        action = (
            learn(agent, settings, state, action, reward, next_state, terminated, step)
            if settings.learns
            else NO_ACTION
        )
        state, length, score = next_state, length + 1, score + reward
        if terminated or length == simulator.time_limit:
            scores[episodes], lengths[episodes] = score, length
            episodes += 1
            action, length, score = NO_ACTION, 0, 0.0
    return (state, action, length, score), episodes


@jit(error_model="numpy")
def pull_arms(
    agent: Agent, settings: Hyperparameters, means: np.ndarray, noise: np.ndarray, pulled: np.ndarray
) -> None:
    """A bandit whose arm a pays means[a] + noise[t] at step t. Writes each step's arm to `pulled` [T]."""
    for step in range(len(noise)):
        pulled[step] = arm = choose(agent, settings, 0, step)
        learn(agent, settings, 0, arm, means[arm] + noise[step], 0, True, step)
