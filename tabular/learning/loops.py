"""Runs a tabular agent, either in a compiled simulation of a known model or by stepping a Gymnasium environment."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qcade_core.errors import RunError, UserError
from qcade_core.learner import Episodes, State
from qcade_core.restorable import RestorableEnv
from qcade_core.seeds import derive_seed
from qcade_core.task import Task
from tabular.learning.estimated_model import Experience
from tabular.learning.known_model import KnownModel
from tabular.learning.q_learning import NO_ACTION, AgentArrays, Hyperparameters, Simulator, choose, learn, play

COMPILED_WORK = 2_000_000  # steps × actions in one call: some hundredths of a second
STEPPED_SECONDS = 0.1
WRONG_ENVIRONMENT = "The checkpoint does not fit this environment. Resume with the one it trained on."


class LoopResult(NamedTuple):
    """Holds what one call of a loop's `run` did: its steps, its finished episodes and any error."""

    steps: int
    episodes: Episodes
    experience: Callable[[], Experience]  # on demand, as only model-based learning needs it
    error: BaseException | None = None  # what stopped the loop early; the earlier steps have been learned from


def random_state(seed: int, purpose: str) -> np.ndarray:
    return np.random.SeedSequence(derive_seed(seed, purpose)).generate_state(1, np.uint64)


class CompiledLoop:
    """Acts and learns in a simulation of the known model, in code that Numba compiles."""

    name = "compiled, from the environment's table"
    gives_masks = False  # every state's mask is known from the start

    def __init__(self, known: KnownModel, agent: AgentArrays, settings: Hyperparameters, seed: int) -> None:
        mdp, self._agent, self._settings = known.mdp, agent, settings
        self._transitions = mdp.transitions
        start = mdp.known_start()
        starts = np.flatnonzero(start)
        self._simulator = Simulator(
            mdp.offsets,
            *mdp.transitions[1:],
            start_states=starts,
            start_cumulative=start[starts].cumsum(),
            time_limit=int(known.time_limit or -1),
            random=random_state(seed, "world"),
        )
        self._position = (0, NO_ACTION, 0, 0.0)
        self._most_steps = max(COMPILED_WORK // (mdp.n_actions + int(np.diff(mdp.offsets).max())), 1)
        self.run(0, 0)  # compiles now, and not on the run's clock

    def run(self, first_step: int, steps: int) -> LoopResult:
        steps = min(steps, self._most_steps)
        outcomes, scores, lengths = np.empty(steps, np.int32), np.empty(steps), np.empty(steps, np.int64)
        self._position, episodes = play(
            self._agent, self._settings, self._simulator, self._position, first_step, outcomes, scores, lengths
        )
        pair, next_state, _, reward, terminated = self._transitions
        return LoopResult(
            steps,
            Episodes(scores[:episodes], lengths[:episodes]),
            lambda: Experience(pair[outcomes], reward[outcomes], next_state[outcomes], terminated[outcomes]),
        )

    def state(self) -> State:
        return {"position": list(self._position), "random": self._simulator.random}

    def restore(self, saved: State) -> bool:
        state, action, length, score = saved["position"]
        action_mask = self._agent.action_mask
        # Compiled code checks no index, so a stranger's checkpoint must be checked here.
        playable = 0 <= state < len(action_mask) and (length == 0 or action_mask[state].any())
        if not playable or not (action == NO_ACTION or (length and action in np.flatnonzero(action_mask[state]))):
            raise UserError(WRONG_ENVIRONMENT)
        self._position = (int(state), int(action), int(length), float(score))
        self._simulator.random[:] = saved["random"]
        return True

    def close(self) -> None:
        pass


class SteppedLoop:
    """Acts and learns by calling a Gymnasium environment's `step` from Python."""

    name = "stepped through Gymnasium"

    def __init__(self, task: Task, agent: AgentArrays, settings: Hyperparameters, seed: int) -> None:
        self._env = RestorableEnv(task.make(), seed, task)
        self._spaces, self._agent, self._settings = task.spaces, agent, settings
        self.gives_masks = False
        self._state, self._action = self._observe(), NO_ACTION

    def run(self, first_step: int, steps: int) -> LoopResult:
        env, deadline, error = self._env, time.monotonic() + STEPPED_SECONDS, None
        taken, scores, lengths, infos = [], [], [], []
        try:
            if env.done:  # an evaluation has used the environment since the last call
                self._begin_episode()
            for step in range(first_step, first_step + steps):
                taken.append(self._step(step))
                if env.done:
                    scores.append(env.score)
                    lengths.append(len(env.actions))
                    infos.append(dict(env.info))
                    self._begin_episode()
                if time.monotonic() > deadline:
                    break
        except BaseException as raised:  # the learner counts what was done, then raises it again
            error = raised
        episodes = Episodes(np.array(scores, float), np.array(lengths, np.int64), infos)
        return LoopResult(len(taken), episodes, lambda: Experience(*map(np.array, zip(*taken, strict=True))), error)

    def state(self) -> State:
        return {"env": self._env.state(), "action": self._action}

    def restore(self, saved: State) -> bool:
        same_place = self._env.restore(saved["env"])
        self._state = self._observe()
        pending = same_place and saved["action"] in np.flatnonzero(self._agent.action_mask[self._state])
        self._action = int(saved["action"]) if pending else NO_ACTION
        return same_place

    def close(self) -> None:
        self._env.env.close()

    def _begin_episode(self) -> None:
        self._env.reset()
        self._state, self._action = self._observe(), NO_ACTION

    def _step(self, step: int) -> tuple[int, float, int, bool]:
        """Takes one step and learns from it. Returns (pair, reward, next state, terminated)."""
        agent, settings, state = self._agent, self._settings, self._state
        action = choose(agent, settings, state, step) if self._action == NO_ACTION else self._action
        reward, terminated, _ = self._env.step(action + self._spaces.action.first)
        if not math.isfinite(reward):
            raise RunError(f"The environment paid a reward of {reward} at step {step + 1:,}. Mend its step().")
        self._state = state if terminated else self._observe()  # nothing is learned from a final observation
        terminated = terminated or not self._has_actions
        if settings.learns:
            self._action = learn(agent, settings, state, action, reward, self._state, terminated, step)
        return state * self._spaces.action.count + action, reward, self._state, terminated

    def _observe(self) -> int:
        """Returns the number of the current state, and records its legal actions in the agent's action mask."""
        observation, spaces, state = self._env.observation, self._spaces, 0
        # In plain Python: NumPy's overhead on so few numbers would double the time of a step.
        parts = observation if isinstance(observation, tuple) else np.asarray(observation).ravel().tolist()
        for part, start, size in zip(parts, spaces.observation.starts, spaces.observation.sizes, strict=True):
            if not 0 <= part - start < size:
                raise UserError(f"The observation {observation} is outside the observation_space. Widen that space.")
            state = state * size + int(part) - start
        mask = self._env.info.get("action_mask")
        self._has_actions = mask is None or bool(np.count_nonzero(mask))
        if not (self._has_actions or self._env.done):
            raise UserError(f"At observation {observation}, the action_mask allows nothing. End the episode there.")
        if mask is not None and len(mask) != spaces.action.count:
            raise UserError(f"The action_mask has {len(mask)} entries. Give it one an action: {spaces.action.count}.")
        self.gives_masks |= mask is not None
        if self._has_actions:  # an episode's end says nothing of what is legal in that state otherwise
            self._agent.action_mask[state] = True if mask is None else mask
        return state
