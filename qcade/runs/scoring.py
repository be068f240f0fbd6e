"""`qcade.evaluate`: scores a stored policy on whole episodes."""

from qcade.runs.loading import TrainedPolicy
from qcade_core import evaluation
from qcade_core.config import RunConfig
from qcade_core.errors import UserError

DEFAULT_EPISODES = 10  # for a run that was trained without evaluation


def evaluate(
    policy: TrainedPolicy, episodes: int | None = None, seed: int = 0, epsilon: float | None = None
) -> evaluation.Evaluation:
    """As `qcade eval` does: episode i is seeded with `seed + i`, and the rest defaults to the run's own rules."""
    return evaluation.evaluate(policy, policy.task, *rules(policy, episodes, seed, epsilon))


def rules(policy: TrainedPolicy, episodes: int | None, seed: int, epsilon: float | None) -> tuple[int, int, float]:
    """Episodes, seed and ε, checked and with the defaults filled in."""
    if episodes is None:
        episodes = policy.config.eval_episodes or DEFAULT_EPISODES
    if epsilon is None:
        epsilon = policy.config.eval_epsilon
    if not 1 <= episodes <= 10**6:
        raise UserError(f"--episodes must be from 1 to 1,000,000, not {episodes}.")
    if not 0 <= epsilon <= 1:
        raise UserError(f"--epsilon must be from 0 to 1, not {epsilon}.")
    return episodes, RunConfig.parse("seed", seed), epsilon
