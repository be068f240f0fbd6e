"""Steps several copies of an environment at once, and returns their results as one `Step`.

After an episode ends, the next step ignores that copy's action and returns the new episode's first frame. For that step
`is_transition` is false, and it does not count towards `--steps`.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from qcade_core.action_masks import stack_action_masks
from qcade_core.errors import RunError, UserError
from qcade_core.interrupts import EnvThreads, wait_for
from qcade_core.learner import Episodes, State
from qcade_core.restorable import RestorableEnv
from qcade_core.seeds import derive_seed
from qcade_core.task import Task
from qcade_core.two_players import TURN_PASSES


@dataclasses.dataclass(frozen=True)
class Step:
    """Holds the result of one step of all the environments, as arrays with one row for each environment."""

    frames: np.ndarray  # the newest frame, or the whole observation where nothing is stacked
    rewards: np.ndarray  # as the learner sees them
    terminated: np.ndarray  # the return stops here, which it does not at a time limit
    is_transition: np.ndarray
    action_masks: np.ndarray | None  # the legal actions, where the environment says
    finished: Episodes  # whole episodes, with raw scores
    turn_passes: np.ndarray | None = None  # in a two-player game: the other player moves next


class VectorEnv(Protocol):
    @property
    def done(self) -> np.ndarray:
        """Returns an array [envs] that is True where the episode has ended, so the next step only resets."""

    def reset(self, clock: int) -> Step:
        """Starts a new episode in every copy. `clock` is the run's step count, so a resumed run gets new seeds."""

    def send(self, actions: np.ndarray) -> None:
        """Starts a step with these actions, counted from 0. The caller may do other work before it calls `recv`."""

    def recv(self) -> Step: ...

    def state(self) -> State: ...

    def restore(self, state: State) -> bool:
        """Restores what `state` returned, and returns whether every episode continues from where it was saved."""

    def close(self) -> None: ...


def make_vector_env(task: Task, count: int, threads: int, seed: int) -> VectorEnv:
    if task.against:
        return GymVectorEnv(task.against(None, ""), count, seed)
    return (
        task.parallelism.make_vector(count, threads, seed)
        if task.parallelism.make_vector
        else GymVectorEnv(task, count, seed)
    )


class GymVectorEnv:
    """Steps several copies of a Gymnasium environment, in this process or each in a worker process."""

    def __init__(self, task: Task, count: int, seed: int) -> None:
        if task.parallelism.single_copy and count > 1:
            raise UserError(f"{task.name} allows one copy, and this run has {count}. Start a new one with --init-from.")
        self._task = task
        with contextlib.ExitStack() as opened:
            self._map: Callable[..., Iterator[Any]] = map
            if task.parallelism.make_remote:
                self._map = opened.enter_context(EnvThreads(count)).start_all
            # Closed before the threads are joined, which frees any that waits for a stuck copy.
            made = [opened.enter_context((task.parallelism.make_remote or task.make)()) for _ in range(count)]
            seeds = [derive_seed(seed, "env", i) for i in range(count)]
            self._envs = list(self._map(RestorableEnv, made, seeds, [task] * count))
            self._opened = opened.pop_all()

    @property
    def done(self) -> np.ndarray:
        return np.array([env.done for env in self._envs])

    def reset(self, clock: int) -> Step:
        wait_for(self._map(RestorableEnv.reset, self._envs))
        nowhere = np.zeros(len(self._envs), bool)
        return self._step(np.zeros(len(self._envs)), nowhere, nowhere)

    def send(self, actions: np.ndarray) -> None:
        self._is_transition = ~self.done
        self._outcomes = self._map(_step_or_reset, self._envs, (actions + self._task.spaces.action.first).tolist())

    def recv(self) -> Step:
        rewards, terminated, _ = map(np.array, zip(*wait_for(self._outcomes), strict=True))
        return self._step(rewards, terminated, self._is_transition)

    def state(self) -> State:
        return {str(index): env.state() for index, env in enumerate(self._envs)}

    def restore(self, state: State) -> bool:
        restored = [env.restore(state[str(index)]) for index, env in enumerate(self._envs)]
        return all(restored)

    def close(self) -> None:
        self._opened.close()

    def _step(self, rewards: np.ndarray, terminated: np.ndarray, is_transition: np.ndarray) -> Step:
        frames = np.array([env.observation for env in self._envs], self._task.spaces.observation.dtype)
        if self._task.frame_stack > 1:
            frames = frames[:, -1].copy()
        done = [env for env in self._envs if env.done]
        lengths = np.array([len(env.actions) for env in done], int)
        finished = Episodes(np.array([env.score for env in done]), lengths, [env.info for env in done])
        passes = np.array([env.info.get(TURN_PASSES, False) for env in self._envs]) if self._task.against else None
        return Step(frames, rewards, terminated, is_transition, self._action_masks(), finished, passes)

    def _action_masks(self) -> np.ndarray | None:
        actions = self._task.spaces.action.count
        masks = stack_action_masks([env.info for env in self._envs], actions)
        if masks is None:
            return np.ones((len(self._envs), actions), bool) if self._task.has_action_masks else None
        if not self._task.has_action_masks:
            raise RunError("An action mask has turned up, and replay has no room for one. Give one from reset() too.")
        return masks | ~masks.any(1, keepdims=True)  # nothing is legal in a terminal state, and max needs something


def _step_or_reset(env: RestorableEnv, action: int) -> tuple[float, bool, bool]:
    if env.done:
        env.reset()
        return 0.0, False, False
    return env.step(action)
