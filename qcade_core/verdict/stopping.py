"""Decides when a run with --stop-if-level-after has stopped rising, and so should end."""

import math
from collections.abc import Callable

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.verdict.judging import Evidence

# The earliest stop, as a multiple of --stop-if-level-after, for a policy with the top score, and for one that has
# learned nothing yet. The first cannot improve, and the second may only be slow to find a reward.
AT_TOP, NOT_LEARNED = 1 / 8, 4
SMALL_RISE, LARGE_RISE, SURE_ERRORS = 0.005, 0.02, 3  # of the lead over random play; and standard errors


def may_stop(config: RunConfig, steps: int) -> bool:
    return config.stop_if_level_after is not None and steps >= AT_TOP * config.stop_if_level_after


def should_stop(evidence: Evidence) -> bool:
    """Returns whether the run is level. `evidence.result` is the latest periodic evaluation."""
    after, evaluations = evidence.config.stop_if_level_after, evidence.curve("eval/mean_reward")
    assert after is not None
    if evidence.is_game:
        return evidence.steps >= after and not evidence.beats_earlier_selves
    if evidence.has_learned and evidence.is_at_top and evaluations[-2:-1] == evaluations[-1:]:
        return True
    if evidence.steps < (after if evidence.has_learned else NOT_LEARNED * after):
        return False
    return not (
        _rises(evidence, "eval/mean_reward", lambda points: points * len(evidence.result.returns))
        or _rises(evidence, "rollout/ep_rew_mean", lambda _: evidence.state.episodes / 4)
    )


def _rises(evidence: Evidence, tag: str, episodes_in: Callable[[int], float]) -> bool:
    """Returns whether the last quarter leads the one before: by much, or by a little that is beyond doubt."""
    before, last = evidence.last_quarters(tag)
    if not (before and last):
        return False
    error, lead = evidence.result.std * math.sqrt(2 / episodes_in(len(last))), abs(evidence.lead)
    return bool(np.mean(last) - np.mean(before) > np.clip(SURE_ERRORS * error, SMALL_RISE * lead, LARGE_RISE * lead))
