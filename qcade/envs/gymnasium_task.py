"""Builds the `Task` that describes a Gymnasium environment to a learner."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from dqn.config import AtariSettings
from dqn.envs import atari, own_atari
from qcade.envs import probe
from qcade.envs.factory import EnvMaker, Factory, copy_maker, name_of
from qcade.envs.games import try_game
from qcade.envs.generators import OwnGenerators
from qcade.envs.processes import remote_maker
from qcade_core.action_space import ActionSpace
from qcade_core.adapter import Adapter
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.gym_spaces import spaces_of
from qcade_core.machine import usable_cores
from qcade_core.mask_history import MaskHistory
from qcade_core.observation_space import ObservationSpace
from qcade_core.redaction import redacted_pairs
from qcade_core.running_statistics import RunningStatistics, normalisers, set_updating
from qcade_core.single_copy import SingleCopy
from qcade_core.spaces import Spaces
from qcade_core.task import AtariFrames, Fixed, Parallelism, Task
from qcade_core.two_players import Opponent, SelfPlayEnv, VersusEnv, random_opponent
from qcade_core.wrappers import is_all_from_libraries, layers

# For environments that would otherwise never end, such as CliffWalking under a poor policy.
DISCRETE_STEP_LIMIT, STEP_LIMIT = 1_000, 27_000
MOST_ACTIONS_MASKED_IN_CASE = 1024  # replay keeps room for masks that may turn up late, unless that would be large
LIGHT_COPIES = 50  # evaluation copies of Gymnasium's own environments, whose steps cost less than a forward pass
SLOW_STEP_SECONDS, SLOW_RUN_SECONDS = 0.002, 10  # above both, worker processes save more time than they cost
# Above this, a preset's many episodes of evaluation could take longer than the training.
VERY_SLOW_STEP_SECONDS, FEW_EVALUATIONS = 0.01, {"eval_episodes": 20, "periodic_episodes": 5}


class GymnasiumSource:
    """Runs a Gymnasium environment for a few steps once, and then builds a `Task` for it from any settings."""

    def __init__(self, factory: Factory, image_layout: str) -> None:
        self._factory, self._make_copy = factory, copy_maker(factory)
        with self._make_copy(None) as env:
            self._spaces, self._is_users = spaces_of(env, image_layout), not is_all_from_libraries(env)
            has_own_name = factory.name.isidentifier() and factory.name != "lambda"
            self._name = env.spec.id if env.spec else name_of(factory.source if has_own_name else env)
            self._is_game = isinstance(env.unwrapped, SelfPlayEnv)
            if self._is_game:
                self._name = env.metadata.get("name", self._name)
            self._own_limit = _step_limit(env)
            self._gamma = getattr(getattr(env.unwrapped, "mdp", None), "gamma", None)  # from `MDP.make_env`
            self._is_atari = own_atari.shows_atari_screens(env)
            if self._is_atari:
                self._frame_skip = own_atari.frames_in_a_step(env)
                self._atari_rules = own_atari.fixed_rules(env, self._frame_skip > 1)
            set_updating(env, False)  # so that a trial can be repeated
            self._trial = probe.run_trial(env, self._spaces)
            if self._is_game:
                try_game(env, self._spaces)
            self._own_normalisers = [] if self._is_atari else probe.wrappers_with_statistics(env, self._spaces)
            self._normalises = bool(normalisers(env) or self._own_normalisers)
            if self._is_users and not (self._why_single or self._is_atari):
                with self._make_copy(None) as second:
                    conflict = probe.conflict_between(env, second, self._spaces, self._trial)
                if conflict:
                    self._make_copy = SingleCopy(self._make_copy, conflict)

    @property
    def _why_single(self) -> str:
        return self._make_copy.reason if isinstance(self._make_copy, SingleCopy) else ""

    def task(self, config: RunConfig, trained_on: Spaces | None = None) -> Task:
        """Returns the `Task` for these settings. A stored run's spaces, `trained_on`, are reused if they fit."""
        if self._is_atari and not (trained_on and self._spaces.fits(trained_on) and not config.frame_stack):
            return self._atari_task(config)
        spaces = self._spaces.stacked(config.frame_stack or 1)
        spaces = trained_on if trained_on and spaces.fits(trained_on) else spaces
        return self._game_task(config, spaces) if self._is_game else self._task(config, spaces, self._make_copy)

    def _game_task(self, config: RunConfig, spaces: Spaces) -> Task:
        if spaces.observation.frames > 1 or getattr(config, "memory", False):
            raise UserError(
                "In a two-player game each observation is the whole state. Drop --memory and --frame-stack."
            )
        mask_history = MaskHistory()

        def against(opponent: Opponent | None, name: str) -> Task:
            task = self._task(config, spaces, self._make_copy, opponent)
            protocol = ", ".join([*redacted_pairs(config.env_kwargs), f"against {name}, with seats alternating"])
            return dataclasses.replace(
                task, protocol=protocol, protocol_if_cut="", mask_history=mask_history, against=against
            )

        return against(random_opponent(spaces), "random play")

    def _task(self, config: RunConfig, spaces: Spaces, make_copy: EnvMaker, opponent: Opponent | None = None) -> Task:
        usual_limit = DISCRETE_STEP_LIMIT if spaces.observation.kind == "discrete" else STEP_LIMIT
        stated_limit = limit = config.max_episode_steps or self._own_limit or usual_limit
        if config.steps and not (config.max_episode_steps or self._own_limit):
            # Otherwise a short run in an endless environment would spend most of its time being evaluated.
            limit = min(usual_limit, max(config.steps, DISCRETE_STEP_LIMIT))
        statistics = None
        if self._normalises:
            with make_copy(None) as env:
                statistics = RunningStatistics(env, self._own_normalisers)
        maker = _Maker(make_copy, spaces, limit, statistics, self._trial.uses_global_generators, opponent)
        plain = not (
            self._is_users
            or spaces.observation.parts
            or spaces.action.sizes
            or spaces.observation.frames > 1
            or statistics
        )
        make = maker.raw if plain else maker.adapted

        why_single, notes, mask_source = self._why_single, _describe(spaces.observation), self._trial.mask_source
        may_mask_later = self._is_users and not self._is_atari
        if may_mask_later:
            notes["Masks"] = f"from {mask_source}" if mask_source else "none seen so far"
        make_remote, where = self._workers(config, make, spaces)
        if why_single or where:
            notes["Copies"] = f"one, since {why_single}" if why_single else where
        copies = LIGHT_COPIES if plain and not make_remote else Parallelism.evaluation_copies
        return Task(
            self._name,
            protocol(stated_limit, config.env_kwargs),
            spaces,
            make,
            has_action_masks=bool(mask_source)
            or (may_mask_later and spaces.action.count <= MOST_ACTIONS_MASKED_IN_CASE),
            step_limit=limit,
            parallelism=Parallelism(1 if why_single else copies, bool(why_single), make_remote),
            settings=({} if self._gamma is None else {"gamma": self._gamma})
            | (FEW_EVALUATIONS if self._trial.step_seconds > VERY_SLOW_STEP_SECONDS else {}),
            fixed={"num_envs": Fixed(1, f"It allows one copy, since {why_single}.")} if why_single else {},
            notes=notes,
            protocol_if_cut=protocol(limit, config.env_kwargs),
            make_unadapted=maker.raw,
            statistics=statistics,
            sources=(self._factory.source, *self._factory.wrappers),
        )

    def _atari_task(self, config: RunConfig) -> Task:
        rules = config if isinstance(config, AtariSettings) else AtariSettings()
        stack, skips = config.frame_stack or atari.FRAME_STACK, self._frame_skip > 1
        frame = ObservationSpace("image", atari.frame_shape(rules), "uint8", channels_last=True)
        task = self._task(
            dataclasses.replace(config, frame_stack=stack, env_processes="off"),
            Spaces(frame.stacked(stack), ActionSpace(self._spaces.action.count)),
            lambda render_mode: own_atari.with_recipe(self._make_copy(render_mode), rules, skips),
        )
        sticky = self._atari_rules["sticky_actions"].value
        return dataclasses.replace(
            task,
            protocol=f"{task.protocol}, sticky actions {sticky:g}",
            protocol_if_cut=f"{task.protocol_if_cut}, sticky actions {sticky:g}",
            settings={"frame_stack": stack},
            fixed=task.fixed | self._atari_rules,
            parallelism=dataclasses.replace(
                task.parallelism,
                make_vector=lambda count, threads, seed: own_atari.OwnAtariVectorEnv(task, rules, count, seed),
            ),
            atari=AtariFrames(
                self._frame_skip if skips else atari.FRAME_SKIP,
                "Use policy.make_env(), which skips, resizes and stacks the game's frames.",
            ),
        )

    def _workers(
        self, config: RunConfig, make: Callable[[], gym.Env], spaces: Spaces
    ) -> tuple[Callable[[], gym.Env] | None, str]:
        """Returns a function that starts a copy in a worker process, and a line about that for the run's banner.

        The function is None where workers would not be faster, or would not work.
        """
        seconds, asked = self._trial.step_seconds, config.env_processes == "on"
        mostly_waits = self._trial.step_cpu_seconds < seconds / 2
        gains = mostly_waits or (config.cores or usable_cores()) > 1
        slow = seconds > SLOW_STEP_SECONDS and seconds * (config.steps or 1e9) > SLOW_RUN_SECONDS
        if not (asked or (config.env_processes == "auto" and slow and gains)):
            return None, ""
        obstacle = self._why_single or ("its wrappers keep running statistics" if self._normalises else "")
        obstacle = obstacle or ("it has two players" if self._is_game else "") or self._obstacle_to_processes
        if not obstacle:
            workers = remote_maker(make, gym.spaces.Discrete(spaces.action.count, start=spaces.action.first))
            return workers, "each in a process of its own"
        if asked:
            raise UserError(f"{self._name} cannot step in other processes, since {obstacle}. Drop --env-processes.")
        return None, f"not in processes of their own, since {obstacle}"

    @functools.cached_property
    def _obstacle_to_processes(self) -> str:
        """Returns the reason why the environment cannot run in a worker process, or "" if a trial there succeeds."""
        make = functools.partial(self._make_copy, None)
        try:
            with remote_maker(make, gym.spaces.Discrete(self._spaces.action.count))() as remote:
                if remote.call(functools.partial(probe.run_trial, spaces=self._spaces)) == self._trial:
                    return ""
        except Exception as error:
            return f"making it there fails ({type(error).__name__}: {error})"
        with make() as env:  # an environment that ignores its seed differs in this process too
            repeats_here = probe.run_trial(env, self._spaces) == self._trial
        return "it behaves differently there" if repeats_here else ""


def protocol(limit: int, kwargs: dict[str, Any]) -> str:
    return ", ".join([*redacted_pairs(kwargs), f"episodes of at most {limit:,} steps"])


@dataclasses.dataclass(frozen=True)
class _Maker:
    """Makes copies of an environment with a run's time limit, frame stack and running statistics."""

    make_copy: EnvMaker
    spaces: Spaces
    limit: int
    statistics: RunningStatistics | None
    uses_global_generators: bool
    opponent: Opponent | None  # in a two-player game

    def raw(self, render_mode: str | None = None) -> gym.Env:
        env = self.make_copy(render_mode)
        if self.uses_global_generators:
            env = OwnGenerators(env)
        if self.statistics:
            self.statistics.share_with(env)
        for layer in _limiting_layers(env):  # a function that calls gym.make may have set a lower limit
            layer._max_episode_steps = max(layer._max_episode_steps, self.limit)
        if self.limit != _step_limit(env):
            env = gym.wrappers.TimeLimit(env, self.limit)
        if self.opponent:
            return VersusEnv(env, self.spaces, self.opponent)
        return (
            gym.wrappers.FrameStackObservation(env, self.spaces.observation.frames)
            if self.spaces.observation.frames > 1
            else env
        )

    def adapted(self, render_mode: str | None = None) -> gym.Env:
        return Adapter(self.raw(render_mode), self.spaces, self.statistics)


def _step_limit(env: gym.Env) -> int | None:
    return min((layer._max_episode_steps for layer in _limiting_layers(env)), default=None)


def _limiting_layers(env: gym.Env) -> list[Any]:
    """Returns the wrappers that set a time limit. Gymnasium's TimeLimit has only a private name for its limit."""
    return [layer for layer in layers(env) if getattr(layer, "_max_episode_steps", None)]


def _describe(space: ObservationSpace) -> dict[str, str]:
    """Returns a line for the run's banner that says how the observations are read, unless that is obvious."""

    def words(part: ObservationSpace) -> str:
        layout = f", channels {'last' if part.channels_last else 'first'}" if part.kind == "image" else ""
        return f"{part.name} ({part.kind}{layout})" if part.path else f"{part.kind} {part.shape}{layout}"

    if not (space.parts or len(space.shape) > 1):
        return {}
    left_out = f"; left out, as not numbers: {', '.join(space.left_out)}" if space.left_out else ""
    return {"Observations": ", ".join(map(words, space.leaves)) + left_out}
