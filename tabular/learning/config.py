"""Defines the settings of tabular Q-learning and tabular model-based learning."""

import dataclasses

from qcade_core.config import MOST_STEPS, EpsilonSettings, RunConfig
from qcade_core.data.outcomes import with_outcomes
from qcade_core.errors import UserError
from qcade_core.learner import Needs
from qcade_core.settings import flag, given, setting
from qcade_core.spaces import Spaces
from qcade_core.task import Task

BYTES_A_PAIR = 80  # a value and a count, with the copies made to evaluate and to save them
PROCESS_BYTES = 400_000_000  # beside the table
MANY_ACTIONS = 8
_Q_LEARNING = given("--algo q-learning", lambda config: config.algo == "q-learning")
_MODEL_BASED = given("--algo model-based", lambda config: config.algo == "model-based")


@dataclasses.dataclass(frozen=True)
class TabularConfig(EpsilonSettings, RunConfig):
    """Tables"""

    lr: float = setting(1.0, "α, the step size of a pair's first update", 1e-12, 1, when=_Q_LEARNING)
    lr_halving: int = setting(
        30, "after n visits to a pair, α is lr / (1 + n / this); 0: α is constant", 0, MOST_STEPS, when=_Q_LEARNING
    )
    double: bool = setting(
        False, "Double Q-learning: one table chooses the next action, another values it", when=_Q_LEARNING
    )
    sarsa: bool = setting(False, "SARSA: learn the value of the exploring policy itself", when=_Q_LEARNING)
    initial_q: float = setting(0.0, "the value of a pair never tried; a high one is an optimistic start", -1e100, 1e100)
    ucb: float = setting(0.0, "c: in place of ε-greedy, take the highest Q + c √(ln N / n)", 0, 1e100, when=_Q_LEARNING)
    plan_every: int = setting(
        1_000, "steps between plans, or a tenth of all steps so far if that is more", 1, MOST_STEPS, when=_MODEL_BASED
    )
    compiled: bool = setting(True, "use the compiled loop where a table describes the environment fully")

    def check(self) -> None:
        super().check()
        if self.device not in ("auto", "cpu"):
            raise UserError(f"Tables are learned on the CPU. Drop --device {self.device}, or add --algo dqn.")

    def inactive_settings(self, task: Task) -> dict[str, str]:
        replaced = EpsilonSettings.fields() if self.ucb and self.algo == "q-learning" else ()
        reasons = {name: f"{flag(name)} has no effect beside --ucb. Leave one of them out." for name in replaced}
        for name in (*EpsilonSettings.fields(), "initial_q", "plan_every", "compiled") if self.data else ():
            reasons[name] = f"{flag(name)} has no effect with --data, where nothing is explored. Leave it out."
        return super().inactive_settings(task) | reasons


def default_preset(config: TabularConfig, task: Task) -> str:
    """Returns the preset for a tabular run. A run that must step through Gymnasium gets one with fewer steps."""
    from tabular.models.from_gymnasium import has_full_table

    if config.data:
        return "model-based"
    with task.make_raw() as env:
        suffix = "" if config.compiled and has_full_table(env) else "-stepped"
    undiscounted_with_many_actions = task.settings.get("gamma") == 1 and task.spaces.action.count > MANY_ACTIONS
    if config.algo == "q-learning" and undiscounted_with_many_actions and not (suffix or config.sarsa):
        return "tabular-double"
    return ("tabular" if config.algo == "q-learning" else config.algo) + suffix


def whole_log(task: Task) -> dict[str, int]:
    """Returns the settings that make a run on --data count the whole log before it reports or evaluates."""
    if not task.load_data:
        return {}
    return dict.fromkeys(
        ("steps", "log_every", "eval_every"), max(1, int(with_outcomes(task.dataset).is_transition.sum()))
    )


def table_bytes(config: TabularConfig, spaces: Spaces) -> int:
    return (
        spaces.observation.states
        * spaces.action.count
        * BYTES_A_PAIR
        * (2 if config.double or config.algo == "model-based" else 1)
    )


def needs(config: TabularConfig, task: Task) -> Needs:
    return Needs(PROCESS_BYTES + table_bytes(config, task.spaces))
