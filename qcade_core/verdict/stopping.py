"""Decides when a run with --stop-if-level-after has stopped rising, and so should end."""

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.verdict.judging import LEAST_RISE, Evidence

# The earliest stop, as a multiple of --stop-if-level-after, for a policy with the top score, and for one that has
# learned nothing yet. The first cannot improve, and the second may only be slow to find a reward.
AT_TOP, NOT_LEARNED = 1 / 8, 4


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
    # Unlike the verdict, this asks for no clear rise to go on: a slow one is lost in the noise, but adds up.
    least = LEAST_RISE * abs(evidence.lead)
    return not any(_rises(evidence, tag, least) for tag in ("eval/mean_reward", "rollout/ep_rew_mean"))


def _rises(evidence: Evidence, tag: str, least: float) -> bool:
    before, last = evidence.last_quarters(tag)
    return bool(before and last and np.mean(last) - np.mean(before) > least)
