"""Wraps a model as a Gymnasium environment."""

import dataclasses
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec

from qcade_core.errors import UserError
from tabular.models.finite_mdp import FiniteMDP
from tabular.models.frames import draw_frame


def make_env(mdp: FiniteMDP, max_episode_steps: int, render_mode: str | None) -> gym.Env:
    spec = EnvSpec("Model-v0", "tabular.models.env:ModelEnv", max_episode_steps=max_episode_steps)
    return gym.make(dataclasses.replace(spec, disable_env_checker=True), mdp=mdp, render_mode=render_mode)


class LegalActions(gym.spaces.Discrete):
    """Extends the `Discrete` action space so that `sample()` draws only actions that are legal in the current state."""

    def __init__(self, at_start: np.ndarray) -> None:
        super().__init__(len(at_start))
        self.at_start = self.action_mask = at_start

    def seed(self, seed: int | None = None) -> int:
        # `check_env` seeds this space and draws its first action before it resets, so use the start's mask.
        if seed is not None and self.at_start.any():
            self.action_mask = self.at_start
        return super().seed(seed)

    def sample(self, mask: Any = None, probability: Any = None) -> np.int64:
        if mask is None and probability is None:
            mask = (self.action_mask if self.action_mask.any() else self.at_start).astype(np.int8)
        return super().sample(mask, probability)


class ModelEnv(gym.Env):
    """Plays a model as a Gymnasium environment. Observations and actions are numbered from 0."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, mdp: FiniteMDP, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UserError(f'A model cannot render as {render_mode!r}. Use render_mode="rgb_array".')
        start = mdp.known_start()
        stuck = mdp.terminal & (start > 0)
        if stuck.any():
            raise UserError(
                f"Episodes may start in {mdp.states[stuck.argmax()]!r}, which has no actions. Change start."
            )
        self.mdp, self.render_mode = mdp, render_mode
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = self._actions = LegalActions(np.logical_and.reduce(mdp.action_mask[start > 0]))
        self._start_states = np.flatnonzero(start)
        self._start_cumulative = start[self._start_states].cumsum()
        self.state = int(self._start_states[0])
        self._last_move: tuple[int, float] | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state, self._last_move = int(self._start_states[self._draw(self._start_cumulative)]), None
        return self.state, self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        mdp, action = self.mdp, int(action)
        if not (0 <= action < mdp.n_actions and mdp.action_mask[self.state, action]):
            raise UserError(
                f"State {mdp.states[self.state]!r} does not allow action {action}. "
                'Choose among those in info["action_mask"].'
            )
        pair = self.state * mdp.n_actions + action
        first, last = mdp.offsets[pair : pair + 2]
        _, next_state, probability, reward, terminated = mdp.transitions
        outcome = first + self._draw(probability[first:last].cumsum())
        self.state, self._last_move = int(next_state[outcome]), (action, float(reward[outcome]))
        return self.state, float(reward[outcome]), bool(terminated[outcome]), False, self._info()

    def render(self) -> Any:
        return draw_frame(self.mdp, self.state, self._last_move) if self.render_mode else None

    def _draw(self, cumulative: np.ndarray) -> int:
        return int(cumulative[:-1].searchsorted(self.np_random.random(), "right"))

    def _info(self) -> dict[str, np.ndarray]:
        self._actions.action_mask = mask = self.mdp.action_mask[self.state]
        return {"action_mask": mask.astype(np.int8)}
