"""`qcade.evaluate`: scores a stored policy, or a rule of one's own, on whole episodes."""

import os
from collections.abc import Callable
from typing import Any

from qcade.runs import environments
from qcade.runs.environments import Environment
from qcade.runs.loading import TrainedPolicy, load
from qcade_core import evaluation
from qcade_core.adapter import Adapter
from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.evaluation import Episode, Evaluation

DEFAULT_EPISODES = 10  # for a run that was trained without evaluation

Rule = Callable[[Any, dict[str, Any]], Any]
"""(observation, info) → action, each as the environment has it."""


def evaluate(
    policy: TrainedPolicy | Rule | str | os.PathLike[str],
    episodes: int | None = None,
    seed: int = 0,
    epsilon: float | None = None,
    *,
    env: Environment | None = None,
    **settings: Any,
) -> Evaluation:
    """As `qcade eval` does: episode i is seeded with `seed + i`, and the rest defaults to the run's own rules.

    `policy` is a loaded policy, a run, or a rule, which needs `env`. `settings` are the environment's: `env_kwargs`,
    `wrapper` and, for a rule, `max_episode_steps`.
    """
    if callable(policy):
        return _evaluate_rule(policy, env, settings, episodes, seed, epsilon)
    if not isinstance(policy, TrainedPolicy):
        policy = load(policy, env=env, **settings)
    elif env is not None or settings:
        policy = policy.playing(env, **settings)
    return evaluation.evaluate(policy, policy.task, *rules(policy.config, episodes, seed, epsilon))


def rules(config: RunConfig, episodes: int | None, seed: int, epsilon: float | None) -> tuple[int, int, float]:
    """Episodes, seed and ε, checked and with the defaults filled in."""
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
) -> Evaluation:
    """One episode after another, since a rule may remember."""
    env, wrapper = environments.with_wrapper_functions(env, settings.pop("wrapper", ()))
    if env is None:
        raise UserError("A rule needs an environment to play in: add env=.")
    config = RunConfig.from_dict(settings | {"env": environments.env_name(env), "wrapper": wrapper or ()})
    task, (episodes, seed, epsilon) = environments.make_task(env, config), rules(config, episodes, seed, epsilon)
    played = []
    with Adapter(task.make_raw(), task.spaces, task.statistics) as adapted:
        for index in range(episodes):
            played.append(episode := Episode(adapted, task.spaces, seed + index, epsilon))
            while not episode.done:
                action = rule(adapted.raw_observation, episode.info | (adapted.raw_info or {}))
                index_of_action, mask = int(task.spaces.action_index(action)), episode.info.get("action_mask")
                if mask is not None and not mask[index_of_action]:
                    raise UserError(f'The rule chose {action}, which is illegal there. See info["action_mask"].')
                episode.step(index_of_action)
    return Evaluation.of(played)
