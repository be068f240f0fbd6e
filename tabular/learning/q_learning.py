"""Q-learning, Double Q-learning and SARSA, compiled by Numba.

`choose` and `learn` serve both loops: `play`, below, and the one that steps through Gymnasium. They share
this file because Numba's cache notices changes to a function's own file only.
"""

from typing import NamedTuple

import numpy as np

from qcade_core.jit import jit

NO_ACTION = -1


class Rules(NamedTuple):
    gamma: float
    lr: float
    lr_halving: float
    epsilon_start: float
    epsilon_end: float
    epsilon_steps: int
    sarsa: bool
    learns: bool  # a model-based agent only acts on its table


class Agent(NamedTuple):
    q: np.ndarray  # [tables, states, actions]; Double Q-learning has two tables
    visits: np.ndarray  # of the same shape
    offered: np.ndarray  # [states, actions]
    random: np.ndarray  # one uint64


class World(NamedTuple):
    """A model to draw from; the fields are those of `MDP` and its `transitions`."""

    offsets: np.ndarray
    next_state: np.ndarray
    probability: np.ndarray
    reward: np.ndarray
    done: np.ndarray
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


@jit(inline="always")
def choose(agent: Agent, rules: Rules, state: int, step: int) -> int:
    """ε-greedy among the offered actions, with ties broken at random."""
    q, _, offered, random = agent
    epsilon = rules.epsilon_end
    if step < rules.epsilon_steps:
        epsilon = rules.epsilon_start + (epsilon - rules.epsilon_start) * step / rules.epsilon_steps
    at = np.uint64(state)  # unsigned, which spares each lookup a test for a negative index
    first, second, on_offer = q[0, at], q[len(q) - 1, at], offered[at]
    explore, best, ties, chosen = uniform(random) < epsilon, -np.inf, 0, 0
    if not explore:
        for action in range(len(on_offer)):  # selects, as branches on the values would be mispredicted
            value = first[action] + second[action] if on_offer[action] else -np.inf
            ties = 1 if value > best else ties + (value == best)
            best, chosen = (value if value > best else best), (action if value > best else chosen)
    while ties != 1:  # draw until the action is offered and as good as any
        chosen = int(uniform(random) * len(on_offer))
        ties = int(on_offer[chosen] and not first[chosen] + second[chosen] < best)
    return chosen


@jit(inline="always")
def learn(
    agent: Agent,
    rules: Rules,
    state: int,
    action: int,
    reward: float,
    next_state: int,
    ended: bool,
    step: int,
) -> int:
    """One update. Returns the next action where SARSA has had to choose it already."""
    q, visits, offered, random = agent
    updated = judge = 0
    if len(q) == 2:
        updated = int(uniform(random) < 0.5)
        judge = 1 - updated
    next_action, future, onward = NO_ACTION, 0.0, np.uint64(next_state)
    if rules.sarsa and not ended:
        next_action = choose(agent, rules, next_state, step + 1)
        future = q[judge, onward, next_action]
    elif not ended:
        best, choosing, judging, on_offer = -np.inf, q[updated, onward], q[judge, onward], offered[onward]
        for candidate in range(len(on_offer)):
            value, judged = choosing[candidate] if on_offer[candidate] else -np.inf, judging[candidate]
            best, future = (value if value > best else best), (judged if value > best else future)
    entry = updated, np.uint64(state), np.uint64(action)
    alpha = rules.lr * rules.lr_halving / (rules.lr_halving + visits[entry]) if rules.lr_halving else rules.lr
    visits[entry] += 1
    q[entry] += alpha * (reward + rules.gamma * future - q[entry])
    return next_action


@jit(inline="always")
def draw_start(world: World) -> int:
    chance, low, high = uniform(world.random), 0, len(world.start_states) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if chance >= world.start_cumulative[middle] else (low, middle)
    return world.start_states[low]


# Nothing here allocates, and counting references to each array makes the loop five times slower.
@jit(error_model="numpy", _nrt=False)
def play(
    agent: Agent,
    rules: Rules,
    world: World,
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
            state = draw_start(world)
        if action == NO_ACTION:
            action = choose(agent, rules, state, step)

        pair, chance = np.uint64(state * agent.offered.shape[1] + action), uniform(world.random)
        outcome, last = np.uint64(world.offsets[pair]), np.uint64(world.offsets[pair + np.uint64(1)] - 1)
        for candidate in range(outcome, last):
            chance -= world.probability[candidate]
            outcome += np.uint64(chance >= 0)
        next_state, reward, ended = world.next_state[outcome], world.reward[outcome], world.done[outcome]
        outcomes[offset] = outcome

        action = learn(agent, rules, state, action, reward, next_state, ended, step) if rules.learns else NO_ACTION
        state, length, score = next_state, length + 1, score + reward
        if ended or length == world.time_limit:
            scores[episodes], lengths[episodes] = score, length
            episodes += 1
            action, length, score = NO_ACTION, 0, 0.0
    return (state, action, length, score), episodes
