"""Any Gymnasium environment as a `Task`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from dqn.config import AtariSettings
from dqn.envs import atari, own_atari
from qcade.envs import probe
from qcade.envs.copies import checked_for_sharing, find_copies
from qcade.envs.factory import Factory, name_of
from qcade.envs.generators import OwnGenerators
from qcade.envs.processes import remote_maker
from qcade_core.adapter import Adapter
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.gym_spaces import spaces_of
from qcade_core.machine import usable_cores
from qcade_core.redaction import redacted_pairs
from qcade_core.running_statistics import RunningStatistics, normalisers, set_updating
from qcade_core.spaces import Spaces
from qcade_core.task import Fixed, Task
from qcade_core.wrappers import layers

# For environments that would otherwise never end, such as CliffWalking under a poor policy.
DISCRETE_STEP_LIMIT, STEP_LIMIT = 1_000, 27_000
MOST_ACTIONS_MASKED_IN_CASE = 1024  # replay keeps room for masks that may turn up late, unless that would be large
LIGHT_COPIES = 50  # of Gymnasium's own small environments, which cost less than the network's pass that they share
SLOW_STEP_SECONDS, SLOW_RUN_SECONDS = 0.002, 10  # past both, processes repay their messages and their start


class GymnasiumSource:
    """Tries the environment out once. `task` then costs nothing, whatever the settings."""

    def __init__(self, factory: Factory, image_layout: str) -> None:
        self._factory = factory
        self._copies = find_copies(factory)
        with self._copies.make(None) as env:
            self._spaces, self._stock = spaces_of(env, image_layout), probe.is_stock(env)
            self._name = (
                env.spec.id
                if env.spec
                else name_of(factory.source if factory.name.isidentifier() and factory.name != "lambda" else env)
            )
            self._own_limit = _step_limit(env)
            self._gamma = getattr(getattr(env.unwrapped, "mdp", None), "gamma", None)  # from `MDP.make_env`
            self._is_atari = own_atari.shows_atari_screens(env)
            if self._is_atari:
                self._frame_skip = own_atari.frames_in_a_step(env)
                self._atari_rules = own_atari.fixed_rules(env, self._frame_skip > 1)
            set_updating(env, False)  # so that a play can be repeated
            self._play = probe.play(env, self._spaces)
            self._own_normalisers = [] if self._is_atari else probe.wrappers_with_statistics(env, self._spaces)
            self._normalises = bool(normalisers(env) or self._own_normalisers)
            if not (self._stock or self._copies.why_single or self._is_atari):
                self._copies = checked_for_sharing(self._copies, env, self._spaces, self._play)

    def task(self, config: RunConfig, trained_on: Spaces | None = None) -> Task:
        """`trained_on` are a stored run's spaces, whose reading of the numbers holds where they fit."""
        if self._is_atari and not (trained_on and self._spaces.fits(trained_on) and not config.frame_stack):
            return self._atari_task(config)
        spaces = self._spaces.stacked(config.frame_stack or 1)
        return self._task(config, trained_on if trained_on and spaces.fits(trained_on) else spaces, self._copies.make)

    def _task(self, config: RunConfig, spaces: Spaces, make_copy: Callable[[str | None], gym.Env]) -> Task:
        usual_limit = DISCRETE_STEP_LIMIT if spaces.kind == "discrete" else STEP_LIMIT
        stated_limit = limit = config.max_episode_steps or self._own_limit or usual_limit
        if config.steps and not (config.max_episode_steps or self._own_limit):
            # Or a short run in an endless environment would spend most of its time being evaluated.
            limit = min(usual_limit, max(config.steps, DISCRETE_STEP_LIMIT))
        statistics = None
        if self._normalises:
            with make_copy(None) as env:
                statistics = RunningStatistics(env, self._own_normalisers)
        if self._play.uses_global_generators:
            make_copy = functools.partial(_with_own_generators, make_copy)
        make_raw = functools.partial(_make_raw, make_copy, limit, spaces.frames, statistics)
        plain = self._stock and not (spaces.parts or spaces.action_sizes or spaces.frames > 1 or statistics)
        make = make_raw if plain else functools.partial(_make_adapted, make_raw, spaces, statistics)

        settings: dict[str, Any] = {} if self._gamma is None else {"gamma": self._gamma}
        why_single, notes = self._copies.why_single, self._play.notes | _describe(spaces)
        if not (self._stock or self._is_atari):
            notes["Masks"] = f"from {self._play.mask_source}" if self._play.mask_source else "none seen so far"
        make_remote, where = self._workers(config, make, spaces)
        if why_single or where:
            notes["Copies"] = f"one, since {why_single}" if why_single else where
        return Task(
            self._name,
            protocol(stated_limit, config.env_kwargs),
            spaces,
            make,
            has_action_masks=bool(self._play.mask_source)
            or (not self._stock and not self._is_atari and spaces.actions <= MOST_ACTIONS_MASKED_IN_CASE),
            step_limit=limit,
            side_by_side=1 if why_single else LIGHT_COPIES if plain and not make_remote else Task.side_by_side,
            settings=settings,
            fixed={"num_envs": Fixed(1, f"It allows one copy, since {why_single}.")} if why_single else {},
            notes=notes,
            protocol_if_cut=protocol(limit, config.env_kwargs),
            make_unadapted=make_raw,
            make_remote=make_remote,
            single_copy=bool(why_single),
            statistics=statistics,
            sources=(self._factory.source, *self._factory.wrappers),
        )

    def _atari_task(self, config: RunConfig) -> Task:
        rules = config if isinstance(config, AtariSettings) else AtariSettings()
        stack, skips = config.frame_stack or atari.FRAME_STACK, self._frame_skip > 1
        frame = Spaces("image", (rules.frame_size,) * 2, "uint8", self._spaces.actions, channels_last=True)
        task = self._task(
            dataclasses.replace(config, frame_stack=stack, env_processes="off"),
            frame.stacked(stack),
            lambda render_mode: own_atari.with_recipe(self._copies.make(render_mode), rules, skips),
        )
        sticky = self._atari_rules["sticky_actions"].value
        return dataclasses.replace(
            task,
            protocol=f"{task.protocol}, sticky actions {sticky:g}",
            protocol_if_cut=f"{task.protocol_if_cut}, sticky actions {sticky:g}",
            settings={"frame_stack": stack},
            fixed=task.fixed | self._atari_rules,
            family="atari",
            make_vector=lambda count, threads, seed: own_atari.OwnAtariVectorEnv(task, rules, count, seed),
            frame_skip=self._frame_skip if skips else atari.FRAME_SKIP,
            preprocessing="Use policy.make_env(), which skips, greys, resizes and stacks the game's frames.",
        )

    def _workers(
        self, config: RunConfig, make: Callable[[], gym.Env], spaces: Spaces
    ) -> tuple[Callable[[], gym.Env] | None, str]:
        """What starts a copy in a process of its own, where that pays and works; and a line for the banner."""
        play, asked = self._play, config.env_processes == "on"
        gains = play.step_cpu_seconds < play.step_seconds / 2 or (config.cores or usable_cores()) > 1
        slow = play.step_seconds > SLOW_STEP_SECONDS and play.step_seconds * (config.steps or 1e9) > SLOW_RUN_SECONDS
        if not (asked or (config.env_processes == "auto" and slow and gains)):
            return None, ""
        obstacle = self._copies.why_single or ("its wrappers keep running statistics" if self._normalises else "")
        obstacle = obstacle or self._obstacle_to_processes
        if not obstacle:
            workers = remote_maker(make, gym.spaces.Discrete(spaces.actions, start=spaces.first_action))
            return workers, "each in a process of its own"
        if asked:
            raise UserError(f"{self._name} cannot step in other processes, since {obstacle}. Drop --env-processes.")
        return None, f"not in processes of their own, since {obstacle}"

    @functools.cached_property
    def _obstacle_to_processes(self) -> str:
        """Tries a copy in another process, where whatever the user's script has set up at run time is missing."""
        make, play = functools.partial(self._copies.make, None), functools.partial(probe.play, spaces=self._spaces)
        try:
            with remote_maker(make, gym.spaces.Discrete(self._spaces.actions))() as remote:
                if remote.call(play).seen == self._play.seen:
                    return ""
        except Exception as error:
            return f"making it there fails ({type(error).__name__}: {error})"
        with make() as env:
            repeats_here = play(env).seen == self._play.seen  # one that ignores its seed differs everywhere
        return "it behaves differently there" if repeats_here else ""


def protocol(limit: int, kwargs: dict[str, Any]) -> str:
    return ", ".join([*redacted_pairs(kwargs), f"episodes of at most {limit:,} steps"])


def _make_raw(
    make_copy: Callable[[str | None], gym.Env],
    limit: int,
    stack: int,
    statistics: RunningStatistics | None,
    render_mode: str | None = None,
) -> gym.Env:
    env = make_copy(render_mode)
    if statistics:
        statistics.share_with(env)
    for layer in _limiting_layers(env):  # as where a function calls gym.make
        layer._max_episode_steps = max(layer._max_episode_steps, limit)
    if limit != _step_limit(env):
        env = gym.wrappers.TimeLimit(env, limit)
    return gym.wrappers.FrameStackObservation(env, stack) if stack > 1 else env


def _with_own_generators(make_copy: Callable[[str | None], gym.Env], render_mode: str | None) -> gym.Env:
    return OwnGenerators(make_copy(render_mode))


def _make_adapted(
    make_raw: Callable[..., gym.Env],
    spaces: Spaces,
    statistics: RunningStatistics | None,
    render_mode: str | None = None,
) -> gym.Env:
    return Adapter(make_raw(render_mode), spaces, statistics)


def _step_limit(env: gym.Env) -> int | None:
    return min((layer._max_episode_steps for layer in _limiting_layers(env)), default=None)


def _limiting_layers(env: gym.Env) -> list[Any]:
    """`spec` is None for an environment that was wrapped by hand, and TimeLimit has no public name for its limit."""
    return [layer for layer in layers(env) if getattr(layer, "_max_episode_steps", None)]


def _describe(spaces: Spaces) -> dict[str, str]:
    """For the banner, where there was more than one way to read the observations."""

    def words(part: Spaces) -> str:
        layout = f", channels {'last' if part.channels_last else 'first'}" if part.kind == "image" else ""
        return f"{part.name} ({part.kind}{layout})" if part.path else f"{part.kind} {part.shape}{layout}"

    if not (spaces.parts or len(spaces.shape) > 1):
        return {}
    left_out = f"; left out, as not numbers: {', '.join(spaces.left_out)}" if spaces.left_out else ""
    return {"Observations": ", ".join(map(words, spaces.parts or (spaces,))) + left_out}
