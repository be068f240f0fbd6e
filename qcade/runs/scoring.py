"""Implements `qcade.evaluate`, which scores a stored policy or a hand-written rule on whole episodes."""

import os
from typing import Any

from qcade.runs import environments
from qcade.runs.environments import Environment
from qcade.runs.loading import TrainedPolicy, load
from qcade.runs.opponents import NamedOpponent, against
from qcade.runs.rules import Rule
from qcade_core import evaluation
from qcade_core.adapter import Adapter
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode, Evaluation
from qcade_core.task import Task

DEFAULT_EPISODES = 10  # for a run that was trained without evaluation


def evaluate(
    policy: TrainedPolicy | Rule | str | os.PathLike[str],
    episodes: int | None = None,
    seed: int = 0,
    epsilon: float | None = None,
    *,
    env: Environment | None = None,
    episode_steps: int = 0,
    opponent: NamedOpponent | None = None,
    **settings: Any,
) -> Evaluation:
    """Plays whole episodes with a policy or with a rule of your own, as `qcade eval` does.

    Args:
        policy: What `qcade.load` returned, a run, or a function that maps (observation, info) to an action.
        episodes: How many to play. The default is the run's `eval_episodes`.
        seed: Episode i is seeded with `seed + i`.
        epsilon: The probability of a random action. The default is the run's `eval_epsilon`.
        env: The environment to play in. A rule needs one, and a policy defaults to its own.
        episode_steps: Scores only this many first steps of each episode. 0 scores all of them.
        opponent: In a two-player game: "random", which is the default, another run or policy, or a rule.
        **settings: `env_kwargs` and `wrapper` and, for a rule, `max_episode_steps`.

    Returns:
        An object with the `mean` and `std` of the scores, and each episode's `returns` and `lengths`.
    """
    check_episode_steps(episode_steps)
    if callable(policy):
        return _evaluate_rule(policy, env, settings, episodes, seed, epsilon, episode_steps, opponent)
    if not isinstance(policy, TrainedPolicy):
        policy = load(policy, env=env, **settings)
    elif env is not None or settings:
        policy = policy.playing(env, **settings)
    episodes, seed, epsilon = rules(policy.config, episodes, seed, epsilon)
    return evaluation.evaluate(
        policy, against(policy.task, opponent), episodes, seed, epsilon, episode_steps=episode_steps
    )


def check_episode_steps(steps: int) -> None:
    if steps < 0 or steps % 1:
        raise UserError(f"--episode-steps must be a whole number of steps, or 0 for whole episodes, not {steps}.")


def rules(config: RunConfig, episodes: int | None, seed: int, epsilon: float | None) -> tuple[int, int, float]:
    """Checks the number of episodes, the seed and ε, and returns them with the run's defaults filled in."""
    if episodes is None:
        episodes = config.eval_episodes or DEFAULT_EPISODES
    if epsilon is None:
        epsilon = config.eval_epsilon
    if not 1 <= episodes <= 10**6:
        raise UserError(f"--episodes must be from 1 to 1,000,000, not {episodes}.")
    if not 0 <= epsilon <= 1:
        raise UserError(f"--epsilon must be from 0 to 1, not {epsilon}.")
    return episodes, RunConfig.parse("seed", seed), epsilon


def _evaluate_rule(
    rule: Rule,
    env: Environment | None,
    settings: dict[str, Any],
    episodes: int | None,
    seed: int,
    epsilon: float | None,
    episode_steps: int,
    opponent: NamedOpponent | None,
) -> Evaluation:
    env, wrapper = environments.with_wrapper_functions(env, settings.pop("wrapper", ()))
    if env is None:
        raise UserError("A rule needs an environment to play in: add env=.")
    config = RunConfig.from_dict(settings | {"env": environments.env_name(env), "wrapper": wrapper or ()})
    task, (episodes, seed, epsilon) = environments.make_task(env, config), rules(config, episodes, seed, epsilon)
    return play_rule(rule, against(task, opponent), range(seed, seed + episodes), epsilon, episode_steps)


def play_rule(rule: Rule, task: Task, seeds: range, epsilon: float, episode_steps: int) -> Evaluation:
    """Plays a user's rule for one episode at a time, since the rule may keep state between calls."""
    played = []
    with Adapter(task.make_raw(), task.spaces, task.statistics) as adapted:
        for seed in seeds:
            episode = Episode(adapted, task.spaces, seed, epsilon, episode_steps)
            played.append(episode)
            while not episode.done:
                action = rule(adapted.raw_observation, episode.info | (adapted.raw_info or {}))
                index_of_action, mask = int(task.spaces.action.encode(action)), episode.info.get("action_mask")
                if mask is not None and not mask[index_of_action]:
                    raise UserError(f'The rule chose {action}, which is illegal there. See info["action_mask"].')
                episode.step(index_of_action)
    return Evaluation.of(played)
