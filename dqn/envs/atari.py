"""Runs Atari games through ALE: many at once for training, or one as a Gymnasium environment for evaluation."""

import dataclasses
import functools
import re
from typing import Any, ClassVar

import ale_py
import ale_py.vector_env
import gymnasium as gym
import numpy as np
from ale_py import roms

from dqn.config import AtariSettings
from dqn.envs.vector import Step
from qcade_core.action_space import ActionSpace
from qcade_core.errors import UserError
from qcade_core.learner import Episodes, State
from qcade_core.observation_space import ObservationSpace
from qcade_core.seeds import derive_seed
from qcade_core.spaces import Spaces
from qcade_core.task import AtariFrames, Parallelism, Task

FRAME_SKIP = FRAME_STACK = 4
STEP_LIMIT = 27_000  # 30 minutes of play
SIDE_BY_SIDE = 30  # games in an evaluation, which share each pass through the network
LARGEST_FROM_HALF = 64  # pixels; larger colour frames are made from the whole screen
UNLOADABLE = ("combat", "joust", "maze_craze", "warlords")  # ALE exits the process on these


@dataclasses.dataclass(frozen=True)
class Game:
    rom: str
    sticky_actions: float | None = None  # set by a name such as ALE/Pong-v5

    @property
    def title(self) -> str:
        return self.rom.title().replace("_", "")


def titles() -> list[str]:
    return [Game(rom).title for rom in sorted(_roms().values()) if rom not in UNLOADABLE]


def find_game(name: str) -> Game | None:
    """Returns the Atari game that `name` refers to, such as Pong or ALE/Pong-v5, or None if there is none."""
    stem, sticky = name.strip(), None
    match = re.fullmatch(r"ALE/(.+?)(-v5)?|(.+)NoFrameskip-v4", stem, re.IGNORECASE)
    old = re.fullmatch(r"(.+?)(Deterministic|NoFrameskip)?-v\d", stem)
    if match:
        stem, sticky = (match[1], 0.25) if match[1] else (match[3], 0.0)
    elif old and _key(old[1]) in _roms():
        title = Game(_roms()[_key(old[1])]).title
        raise UserError(f"{name} is not a protocol that we play. Use {title}, or ALE/{title}-v5 for sticky actions.")
    rom = _roms().get(_key(stem))
    if rom in UNLOADABLE:
        raise UserError(f"ALE cannot load {name} for one player. Choose another from: qcade list games")
    return Game(rom, sticky) if rom else None


def frame_shape(rules: AtariSettings) -> tuple[int, ...]:
    return (rules.frame_size, rules.frame_size, 3) if rules.colour else (rules.frame_size, rules.frame_size)


def atari_task(game: Game, rules: AtariSettings, max_episode_steps: int | None, frame_stack: int | None) -> Task:
    """Returns the `Task` for an Atari game. A name such as ALE/Pong-v5 overrides `rules.sticky_actions`."""
    if game.sticky_actions is not None:
        rules = dataclasses.replace(rules, sticky_actions=game.sticky_actions)
    stack = frame_stack or FRAME_STACK
    game_rules = GameRules(game.rom, rules, max_episode_steps or STEP_LIMIT)
    protocol = [
        f"sticky actions {rules.sticky_actions:g}" if rules.sticky_actions else "no sticky actions",
        f"up to {rules.noop_max} no-ops",
        f"whole games of at most {game_rules.step_limit:,} steps",
    ]
    if rules.full_action_space:
        protocol.append("all 18 actions")

    def make(render_mode: str | None = None) -> gym.Env:
        return gym.wrappers.FrameStackObservation(AtariGame(game_rules, render_mode), stack)

    preprocessing = (
        f"Repeat each action for {FRAME_SKIP} frames, take the pixel-wise maximum of the last two in "
        f"{'RGB' if rules.colour else 'grayscale'}, and resize it to {rules.frame_size}x{rules.frame_size} "
        "by averaging over areas, as ale_py's AtariVectorEnv does. "
        f"Stack the newest {stack}, oldest first; a game's first frame fills the stack. "
        f"Actions are ALE's {'full' if rules.full_action_space else 'minimal'} set. "
        "Pass bytes from 0 to 255: centring and scaling are inside the model."
    )
    frames = ObservationSpace("image", (stack, *frame_shape(rules)), "uint8", frames=stack, channels_last=rules.colour)
    return Task(
        game.title,
        ", ".join(protocol),
        Spaces(frames, ActionSpace(len(game_rules.actions))),
        make,
        step_limit=game_rules.step_limit,
        parallelism=Parallelism(
            SIDE_BY_SIDE,
            make_vector=functools.partial(AtariVectorEnv, game_rules),
            send=lambda env, action: env.unwrapped.send(action),
        ),
        atari=AtariFrames(FRAME_SKIP, preprocessing, is_built_in=True),
        settings={"frame_stack": stack},
    )


@dataclasses.dataclass(frozen=True)
class GameRules:
    """Holds an Atari game's ROM, settings and time limit, and creates ALE emulators that follow them."""

    rom: str
    rules: AtariSettings
    step_limit: int

    @property
    def actions(self) -> list[ale_py.Action]:
        console = _console(self.rom)
        return console.getLegalActionSet() if self.rules.full_action_space else console.getMinimalActionSet()

    def emulator(self, games: int, threads: int, *, whole_screen: bool = False) -> ale_py.vector_env.AtariVectorEnv:
        """Returns an ALE vector environment that gives single frames and raw rewards, so that scores stay true."""
        rules = self.rules
        height = width = rules.frame_size
        if whole_screen or rules.colour:
            shrink = 1 if whole_screen or rules.frame_size > LARGEST_FROM_HALF else 2  # ALE halves a screen quickly
            height, width = (side // shrink for side in _console(self.rom).getScreenDims())
        return ale_py.vector_env.AtariVectorEnv(
            self.rom,
            games,
            num_threads=threads,
            max_num_frames_per_episode=FRAME_SKIP * self.step_limit,
            repeat_action_probability=rules.sticky_actions,
            full_action_space=rules.full_action_space,
            img_height=height,
            img_width=width,
            grayscale=not (whole_screen or rules.colour),
            stack_num=1,
            frameskip=FRAME_SKIP,
            noop_max=rules.noop_max,
            reward_clipping=False,
            use_fire_reset=False,
        )

    def frames(self, observations: np.ndarray) -> np.ndarray:
        """Turns an emulator's observations into one frame for each game."""
        if not self.rules.colour:
            return observations[:, 0]
        from dqn.envs.resizing import resize  # Numba takes a while to import

        return resize(observations[:, 0], self.rules.frame_size)


def training_rewards(rewards: np.ndarray, rules: AtariSettings) -> np.ndarray:
    """Returns the rewards that are learned from: clipped to [−1, 1], their signed square roots, or as they are."""
    if rules.compress_rewards:
        return np.sign(rewards) * np.sqrt(np.abs(rewards))
    return rewards.clip(-1, 1) if rules.clip_rewards else rewards


def with_training_rules(step: Step, lost_life: np.ndarray, rules: AtariSettings) -> Step:
    """Returns the step with its training rewards, and a lost life marked as terminal where `rules` ask for it."""
    rewards = training_rewards(step.rewards, rules)
    terminated = step.terminated | lost_life if rules.life_ends_return else step.terminated
    return Step(step.frames, rewards, terminated, step.is_transition, step.action_masks, step.finished)


class AtariVectorEnv:
    """Steps many Atari games for training. ALE's threads emulate between `send` and `recv`, while the caller learns."""

    def __init__(self, game_rules: GameRules, count: int, threads: int, seed: int) -> None:
        self._game_rules, self._count, self._seed = game_rules, count, seed
        self._emulator = game_rules.emulator(count, threads)

    def reset(self, clock: int) -> Step:
        count = self._count
        seeds = np.array([derive_seed(self._seed, "game", index, clock) for index in range(count)])
        frames, info = self._emulator.reset(seed=seeds)
        self._lives, self.done = info["lives"], np.zeros(count, bool)
        self._scores, self._lengths = np.zeros(count), np.zeros(count, int)
        return Step(
            self._game_rules.frames(frames), np.zeros(count, np.float32), self.done, self.done, None, Episodes.none()
        )

    def send(self, actions: np.ndarray) -> None:
        if not self._emulator.action_space.contains(actions):
            raise ValueError(f"Actions out of range would hang ALE: {actions}")
        self._emulator.send(actions)

    def recv(self) -> Step:
        frames, raw_rewards, terminated, truncated, info = self._emulator.recv()
        is_transition, self.done = ~self.done, terminated | truncated
        lost_life, self._lives = info["lives"] < self._lives, info["lives"]
        self._scores += raw_rewards
        self._lengths += is_transition
        finished = Episodes(self._scores[self.done], self._lengths[self.done])
        self._scores[self.done] = self._lengths[self.done] = 0
        step = Step(
            self._game_rules.frames(frames), raw_rewards.astype(np.float32), terminated, is_transition, None, finished
        )
        return with_training_rules(step, lost_life, self._game_rules.rules)

    def state(self) -> State:
        return {}

    def restore(self, state: State) -> bool:
        return False  # ALE's vector environment cannot be saved

    def close(self) -> None:
        del self._emulator  # its threads live until then


class AtariGame(gym.Env):
    """Runs one Atari game as a Gymnasium environment, for evaluation and video. Observations are single frames."""

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 60 // FRAME_SKIP}  # type: ignore[misc]

    def __init__(self, game_rules: GameRules, render_mode: str | None = None) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UserError('Atari games render as "rgb_array" only. To watch one: qcade eval RUN --video game.mp4')
        self._game_rules, self.render_mode = game_rules, render_mode
        self._emulators = [game_rules.emulator(1, 1)]
        if render_mode:  # the vector environment cannot render, so a second one plays the same game at full size
            self._emulators.append(game_rules.emulator(1, 1, whole_screen=True))
        self.action_space = self._emulators[0].single_action_space
        self.observation_space = gym.spaces.Box(0, 255, frame_shape(game_rules.rules), np.uint8)
        self._screen: np.ndarray | None = None
        self._is_stepping = False

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        seeds = self.np_random.integers(2**31, size=1)
        return self._observe([emulator.reset(seed=seeds) for emulator in self._emulators])

    def send(self, action: Any) -> None:
        """Starts a step on ALE's own thread and returns at once. The next `step` call waits for that step's result."""
        if self._screen is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        if not self.action_space.contains(int(action)):  # ALE would hang for ever
            raise UserError(f"Action {action} is not in {self.action_space}.")
        for emulator in self._emulators:
            emulator.send(np.array([int(action)]))
        self._is_stepping = True

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not self._is_stepping:
            self.send(action)
        self._is_stepping = False
        results = [emulator.recv() for emulator in self._emulators]
        _, rewards, terminated, truncated, _ = results[0]
        frame, info = self._observe(results)
        return frame, float(rewards[0]), bool(terminated[0]), bool(truncated[0]), info

    def render(self) -> Any:
        return self._screen if self.render_mode else None

    def get_action_meanings(self) -> list[str]:
        return [action.name.lower() for action in self._game_rules.actions]

    def close(self) -> None:
        self._emulators.clear()  # their threads live until they are deleted

    def _observe(self, results: list[Any]) -> tuple[np.ndarray, dict[str, Any]]:
        """Returns the frame and the info from the emulators' results, and keeps the screen for `render`."""
        (frames, *_, info), (screens, *_) = results[0], results[-1]
        self._screen = screens[0, 0]
        frame = self._game_rules.frames(frames)[0]
        return frame, {key: int(values[0]) for key, values in info.items() if key != "env_id"}


@functools.cache
def _console(rom: str) -> ale_py.ALEInterface:
    """Returns an emulator that is used only to look up a game's actions and screen size."""
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    console = ale_py.ALEInterface()
    console.loadROM(str(roms.get_rom_path(rom)))
    return console


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@functools.cache
def _roms() -> dict[str, str]:
    return {_key(rom): rom for rom in roms.get_all_rom_ids()}
