"""The two ways to gather experience: compiled, from a table, or stepping through Gymnasium."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from qcade_core.errors import RunError, UserError
from qcade_core.learner import Episodes, State
from qcade_core.restorable import RestorableEnv
from qcade_core.seeds import derive_seed
from qcade_core.task import Spaces
from tabular.learning.q_learning import NO_ACTION, Agent, Rules, World, choose, learn, play
from tabular.models.from_gymnasium import Description

COMPILED_WORK = 2_000_000  # steps × actions in one call: some hundredths of a second
STEPPED_SECONDS = 0.1


class Experience(NamedTuple):
    pair: np.ndarray
    reward: np.ndarray
    next_state: np.ndarray
    ended: np.ndarray


class Stretch(NamedTuple):
    steps: int
    episodes: Episodes
    experience: Callable[[], Experience]  # on demand, as only model-based learning needs it


def random_state(seed: int, purpose: str) -> np.ndarray:
    return np.random.SeedSequence(derive_seed(seed, purpose)).generate_state(1, np.uint64)


class CompiledLoop:
    name = "compiled, from the environment's table"

    def __init__(self, known: Description, agent: Agent, rules: Rules, seed: int) -> None:
        mdp, self._agent, self._rules = known.mdp, agent, rules
        self._transitions = mdp.transitions
        starts = np.flatnonzero(mdp.start)
        self._world = World(
            mdp.offsets,
            *mdp.transitions[1:],
            start_states=starts,
            start_cumulative=mdp.start[starts].cumsum(),
            time_limit=int(known.time_limit or -1),
            random=random_state(seed, "world"),
        )
        self._position = (0, NO_ACTION, 0, 0.0)
        self._most_steps = max(COMPILED_WORK // (mdp.n_actions + int(np.diff(mdp.offsets).max())), 1)
        self.run(0, 0)  # compiles now, and not on the run's clock

    def run(self, first_step: int, steps: int) -> Stretch:
        steps = min(steps, self._most_steps)
        outcomes, scores, lengths = np.empty(steps, np.int32), np.empty(steps), np.empty(steps, np.int64)
        self._position, episodes = play(
            self._agent, self._rules, self._world, self._position, first_step, outcomes, scores, lengths
        )
        pair, next_state, _, reward, done = self._transitions
        return Stretch(
            steps,
            Episodes(scores[:episodes], lengths[:episodes]),
            lambda: Experience(pair[outcomes], reward[outcomes], next_state[outcomes], done[outcomes]),
        )

    def state(self) -> State:
        return {"position": list(self._position), "random": self._world.random}

    def restore(self, saved: State) -> bool:
        state, action, length, score = saved["position"]
        offered = self._agent.offered
        # Compiled code checks no index, so a stranger's checkpoint must be checked here.
        playable = 0 <= state < len(offered) and (length == 0 or offered[state].any())
        if not playable or not (action == NO_ACTION or (length and action in np.flatnonzero(offered[state]))):
            raise UserError("The checkpoint does not fit this environment. Resume with the one it trained on.")
        self._position = (int(state), int(action), int(length), float(score))
        self._world.random[:] = saved["random"]
        return True

    def close(self) -> None:
        """A table holds nothing open."""


class SteppedLoop:
    name = "stepped through Gymnasium"

    def __init__(self, env: gym.Env, spaces: Spaces, agent: Agent, rules: Rules, seed: int) -> None:
        self._env, self._spaces, self._agent, self._rules = RestorableEnv(env, seed), spaces, agent, rules
        self._state, self._action = self._look(), NO_ACTION

    def run(self, first_step: int, steps: int) -> Stretch:
        env, agent, rules = self._env, self._agent, self._rules
        seen, scores, lengths = [], [], []
        deadline = time.monotonic() + STEPPED_SECONDS
        for step in range(first_step, first_step + steps):
            state = self._state
            action = choose(agent, rules, state, step) if self._action == NO_ACTION else self._action
            reward, ended, _ = env.step(action + self._spaces.first_action)
            if not math.isfinite(reward):
                raise RunError(f"The environment paid a reward of {reward} at step {step + 1:,}. Mend its step().")
            self._state = state if ended else self._look()  # nothing is learned from a final observation
            ended = ended or not self._has_actions
            if rules.learns:
                self._action = learn(agent, rules, state, action, reward, self._state, ended, step)
            seen.append((state * self._spaces.actions + action, reward, self._state, ended))
            if env.done:
                scores.append(env.score)
                lengths.append(len(env.actions))
                env.reset()
                self._state, self._action = self._look(), NO_ACTION
            if time.monotonic() > deadline:
                break
        episodes = Episodes(np.array(scores, float), np.array(lengths, np.int64))
        return Stretch(len(seen), episodes, lambda: Experience(*map(np.array, zip(*seen, strict=True))))

    def state(self) -> State:
        return {"env": self._env.state(), "action": self._action}

    def restore(self, saved: State) -> bool:
        same_place = self._env.restore(saved["env"])
        self._state = self._look()
        pending = same_place and saved["action"] in np.flatnonzero(self._agent.offered[self._state])
        self._action = int(saved["action"]) if pending else NO_ACTION
        return same_place

    def close(self) -> None:
        self._env.env.close()

    def _look(self) -> int:
        """The current state's number. Notes which actions it offers."""
        observation, spaces, state = self._env.observation, self._spaces, 0
        # In plain Python: NumPy's overhead on so few numbers would double the time of a step.
        parts = observation if isinstance(observation, tuple) else np.asarray(observation).ravel().tolist()
        for part, start, size in zip(parts, spaces.starts, spaces.sizes, strict=True):
            if not 0 <= part - start < size:
                raise UserError(f"The observation {observation} is outside the observation_space. Widen that space.")
            state = state * size + int(part) - start
        mask = self._env.info.get("action_mask")
        self._has_actions = mask is None or bool(np.count_nonzero(mask))
        if not (self._has_actions or self._env.done):
            raise UserError(f"At observation {observation}, the action_mask offers nothing. End the episode there.")
        if mask is not None and len(mask) != spaces.actions:
            raise UserError(f"The action_mask has {len(mask)} entries. Give it one an action: {spaces.actions}.")
        self._agent.offered[state] = True if mask is None else mask
        return state
