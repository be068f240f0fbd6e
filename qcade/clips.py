"""A short clip of a policy at play, for TensorBoard."""

from qcade_core.config import RunConfig
from qcade_core.policy import Policy
from qcade_core.task import Task


def evaluation_clip(policy: Policy, task: Task, config: RunConfig) -> bytes | None:
    return None
