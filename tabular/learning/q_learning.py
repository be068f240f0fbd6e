"""Implements tabular Q-learning, Double Q-learning and SARSA, compiled by Numba.

Every training loop calls `choose` to act and `learn` to update. The compiled loops `play` and `pull_arms` are in this
file too, because Numba's cache only notices changes to a function's own file.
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


class AgentArrays(NamedTuple):
    """Holds a tabular agent's Q-values, visit counts, legal actions and random state, which change in place."""

    q: np.ndarray  # [tables, states, actions]; Double Q-learning has two tables
    visits: np.ndarray  # of the same shape
    action_mask: np.ndarray  # [states, actions]
    random: np.ndarray  # one uint64


class Simulator(NamedTuple):
    """Holds the arrays of an `MDP` that the compiled loop samples transitions from."""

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
    """Returns a random number in [0, 1) by SplitMix64, and advances the generator's state `random` in place."""
    random[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = random[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@jit()
def choose_by_ucb(agent: AgentArrays, weight: float, state: int) -> int:
    """Returns the legal action with the highest Q + c √(ln N / n). Untried actions come first, and ties are random."""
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
def choose(agent: AgentArrays, settings: Hyperparameters, state: int, step: int) -> int:
    """Returns a legal action, chosen ε-greedily or, if `settings.ucb` is set, by UCB. Ties are broken at random."""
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
    agent: AgentArrays,
    settings: Hyperparameters,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    terminated: bool,
    step: int,
) -> int:
    """Applies one update: Q(s, a) ← Q(s, a) + α (r + γ × the next state's value − Q(s, a)).

    Returns the next action if SARSA has chosen it for the update, and otherwise NO_ACTION.
    """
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
    alpha = settings.lr
    if settings.lr_halving:
        alpha = settings.lr * settings.lr_halving / (settings.lr_halving + visits[entry])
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
    agent: AgentArrays,
    settings: Hyperparameters,
    simulator: Simulator,
    position: tuple[int, int, int, float],
    first_step: int,
    outcomes: np.ndarray,
    scores: np.ndarray,
    lengths: np.ndarray,
) -> tuple[tuple[int, int, int, float], int]:
    """Acts and learns in the simulator for len(outcomes) steps, and writes each step's transition to `outcomes`.

    `position` is (state, action already chosen, episode length, episode score). Returns the new position, and the
    number of finished episodes, whose results are written to `scores` and `lengths`.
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
        next_state, reward = simulator.next_state[outcome], simulator.reward[outcome]
        terminated = simulator.terminated[outcome]
        outcomes[offset] = outcome

        if settings.learns:
            action = learn(agent, settings, state, action, reward, next_state, terminated, step)
        else:
            action = NO_ACTION
        state, length, score = next_state, length + 1, score + reward
        if terminated or length == simulator.time_limit:
            scores[episodes], lengths[episodes] = score, length
            episodes += 1
            action, length, score = NO_ACTION, 0, 0.0
    return (state, action, length, score), episodes


@jit(error_model="numpy")
def pull_arms(
    agent: AgentArrays, settings: Hyperparameters, means: np.ndarray, noise: np.ndarray, pulled: np.ndarray
) -> None:
    """Plays a bandit whose arm a pays means[a] + noise[t] at step t, and writes each step's arm to `pulled`."""
    for step in range(len(noise)):
        pulled[step] = arm = choose(agent, settings, 0, step)
        learn(agent, settings, 0, arm, means[arm] + noise[step], 0, True, step)
