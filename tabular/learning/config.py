"""The settings of Q-learning and model-based learning on tables."""

import dataclasses

from qcade_core.config import MOST_STEPS, EpsilonSettings, RunConfig
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import flag, setting
from qcade_core.task import Spaces, Task

BYTES_A_PAIR = 80  # a value and a count, with the copies made to evaluate and to save them
PROCESS_BYTES = 400_000_000  # beside the table
_Q_LEARNING_ONLY = ("lr", "lr_halving", "double", "sarsa")


@dataclasses.dataclass(frozen=True)
class TabularConfig(EpsilonSettings, RunConfig):
    """Tables"""

    lr: float = setting(1.0, "α, the step size of a pair's first update", 1e-12, 1)
    lr_halving: int = setting(30, "after n visits to a pair, α is lr / (1 + n / this); 0: α is constant", 0, MOST_STEPS)
    double: bool = setting(False, "Double Q-learning: one table chooses the next action, another values it")
    sarsa: bool = setting(False, "SARSA: learn the value of the ε-greedy policy itself")
    initial_q: float = setting(0.0, "the value of a pair never tried; a high one is an optimistic start", -1e100, 1e100)
    plan_every: int = setting(
        1_000,
        "model-based: steps between plans, or a tenth of all steps so far if that is more",
        1,
        MOST_STEPS,
    )
    compiled: bool = setting(True, "use the compiled loop where a table describes the environment fully")

    def check(self) -> None:
        super().check()
        if self.device not in ("auto", "cpu"):
            raise UserError(f"Tables are learned on the CPU. Drop --device {self.device}, or add --algo dqn.")
        idle = _Q_LEARNING_ONLY if self.algo == "model-based" else ("plan_every",)
        for name in idle:
            if getattr(self, name) != self.fields()[name].default:
                raise UserError(f"{flag(name)} has no effect on --algo {self.algo}. Drop one of them.")


def default_preset(config: TabularConfig, task: Task) -> str:
    """A smaller budget where each step goes through Gymnasium, which is hundreds of times slower."""
    from tabular.models.from_gymnasium import has_full_table

    with task.make() as env:
        suffix = "" if config.compiled and has_full_table(env) else "-stepped"
    return ("tabular" if config.algo == "q-learning" else config.algo) + suffix


def table_bytes(config: TabularConfig, spaces: Spaces) -> int:
    return spaces.states * spaces.actions * BYTES_A_PAIR * (2 if config.double or config.algo == "model-based" else 1)


def needs(config: TabularConfig, task: Task) -> Needs:
    return Needs(PROCESS_BYTES + table_bytes(config, task.spaces))
