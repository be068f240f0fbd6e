"""Atari games: their names, their rules, and one game as a Gymnasium environment."""

import dataclasses
import functools
import re
from typing import Any, ClassVar

import ale_py
import gymnasium as gym
import numpy as np
from ale_py import roms
from ale_py.vector_env import AtariVectorEnv

from dqn.config import DQNConfig
from qcade_core.errors import UserError
from qcade_core.task import Spaces, Task

FRAME_SKIP = 4
STEP_LIMIT = 27_000  # 30 minutes of play
UNLOADABLE = ("combat", "joust", "maze_craze", "warlords")  # ALE exits the process on these


@dataclasses.dataclass(frozen=True)
class Game:
    rom: str
    sticky_actions: float | None = None  # where the spelling fixes it

    @property
    def title(self) -> str:
        return self.rom.title().replace("_", "")


def titles() -> list[str]:
    return [Game(rom).title for rom in sorted(_roms().values()) if rom not in UNLOADABLE]


def find_game(name: str) -> Game | None:
    """The game that `name` spells, if it does."""
    stem, sticky = name.strip(), None
    if match := re.fullmatch(r"ALE/(.+?)(-v5)?|(.+)NoFrameskip-v4", stem, re.IGNORECASE):
        stem, sticky = (match[1], 0.25) if match[1] else (match[3], 0.0)
    elif (old := re.fullmatch(r"(.+?)(Deterministic|NoFrameskip)?-v\d", stem)) and _key(old[1]) in _roms():
        title = Game(_roms()[_key(old[1])]).title
        raise UserError(f"{name} is not a protocol that we play. Use {title}, or ALE/{title}-v5 for sticky actions.")
    rom = _roms().get(_key(stem))
    if rom in UNLOADABLE:
        raise UserError(f"ALE cannot load {name} for one player. Choose another from: qcade list games")
    return Game(rom, sticky) if rom else None


def atari_task(game: Game, config: DQNConfig) -> Task:
    if config.env_kwargs:
        raise UserError("Atari games take no --env-kwargs. Their rules are flags, such as --sticky-actions.")
    make = functools.partial(AtariGame, game.rom, config)
    rules = [
        f"sticky actions {config.sticky_actions:g}" if config.sticky_actions else "no sticky actions",
        f"up to {config.noop_max} no-ops",
        f"whole games of at most {config.max_episode_steps or STEP_LIMIT:,} steps",
        *["all 18 actions"] * config.full_action_space,
    ]
    return Task(
        game.title,
        ", ".join(rules),
        Spaces.of(make()),
        make,
        family="atari",
        make_vector=lambda count, threads, seed: game.rom,
        releases_gil=True,
        frame_stack=config.frame_stack,
        frame_skip=FRAME_SKIP,
        preprocessing=(
            f"Repeat each action for {FRAME_SKIP} frames, take the pixel-wise maximum of the last two in grayscale, "
            f"and resize it to {config.frame_size}x{config.frame_size}, as ale_py's AtariVectorEnv does. "
            f"Stack the newest {config.frame_stack}, oldest first; a game's first frame fills the stack. "
            f"Actions are ALE's {'full' if config.full_action_space else 'minimal'} set. "
            "Pass bytes from 0 to 255: centring and scaling are inside the model."
        ),
    )


def emulator(rom: str, config: DQNConfig, games: int, threads: int, *, colour: bool = False) -> AtariVectorEnv:
    """Gives single frames and raw rewards: ALE's own clipping and life options would lose the true score."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return AtariVectorEnv(
        rom,
        games,
        num_threads=threads,
        max_num_frames_per_episode=FRAME_SKIP * (config.max_episode_steps or STEP_LIMIT),
        repeat_action_probability=config.sticky_actions,
        full_action_space=config.full_action_space,
        img_height=210 if colour else config.frame_size,
        img_width=160 if colour else config.frame_size,
        grayscale=not colour,
        stack_num=1,
        frameskip=FRAME_SKIP,
        noop_max=config.noop_max,
        reward_clipping=False,
        use_fire_reset=False,
    )


class AtariGame(gym.Env):
    """Observations are as in training: grey frames, oldest first, the first one repeated at the start."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # type: ignore[misc]

    def __init__(self, rom: str, config: DQNConfig, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UserError('Atari games render as "rgb_array" only. To watch one: qcade eval RUN --video game.mp4')
        self._rom, self.render_mode = rom, render_mode
        # The vector environment cannot render, but a twin in colour keeps in lockstep with it.
        self._twins = [emulator(rom, config, 1, 1, colour=c) for c in (False, True)[: 1 + bool(render_mode)]]
        self._full_action_space = config.full_action_space
        self.action_space = self._twins[0].single_action_space
        shape = (config.frame_stack, config.frame_size, config.frame_size)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self._stack = np.zeros(shape, np.uint8)
        self._screen: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31, size=1)
        results = [twin.reset(seed=seeds) for twin in self._twins]
        self._stack = results[0][0][0].repeat(len(self._stack), axis=0)
        return self._stack, self._show(results)

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._screen is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if not self.action_space.contains(int(action)):  # ALE would hang for ever
            raise UserError(f"Action {action} is not in {self.action_space}.")
        results = [twin.step(np.array([int(action)])) for twin in self._twins]
        frames, rewards, terminated, truncated, _ = results[0]
        self._stack = np.concatenate([self._stack[1:], frames[0]])
        return self._stack, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), self._show(results)

    def render(self) -> Any:
        return self._screen if self.render_mode else None

    def get_action_meanings(self) -> list[str]:
        console = ale_py.ALEInterface()
        console.loadROM(str(roms.get_rom_path(self._rom)))
        actions = console.getLegalActionSet() if self._full_action_space else console.getMinimalActionSet()
        return [action.name.lower() for action in actions]

    def close(self) -> None:
        self._twins.clear()  # their threads live until they are deleted

    def _show(self, results: list[Any]) -> dict[str, Any]:
        self._screen = results[-1][0][0, 0]
        return {key: int(values[0]) for key, values in results[0][-1].items() if key != "env_id"}


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.cache
def _roms() -> dict[str, str]:
    return {_key(rom): rom for rom in roms.get_all_rom_ids()}
