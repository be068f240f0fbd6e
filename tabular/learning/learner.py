"""Defines the tabular learners that train in an environment: Q-learning and model-based learning."""

import numpy as np

from qcade_core.errors import RunError, UserError
from qcade_core.learner import Episodes, Learner, Log, State, UserCode
from qcade_core.machine import available_memory, gigabytes
from qcade_core.spaces import Spaces
from qcade_core.task import Task
from tabular.learning.config import TabularConfig, table_bytes
from tabular.learning.estimated_model import EstimatedModel
from tabular.learning.exact_metrics import ExactMetrics
from tabular.learning.known_model import known_model
from tabular.learning.loops import WRONG_ENVIRONMENT, CompiledLoop, LoopResult, SteppedLoop, random_state
from tabular.learning.policy import TablePolicy
from tabular.learning.q_learning import AgentArrays, Hyperparameters
from tabular.models.transitions import MOST_PAIRS

_STORED_AS = {"q": "q", "visits": "visits", "action_mask": "offered", "random": "random"}  # keys in a checkpoint


def make_learner(config: TabularConfig, task: Task, code: UserCode, log: Log) -> Learner:
    require_table_fits(config, task.spaces)
    return (ModelBasedLearner if config.algo == "model-based" else QLearner)(config, task, log)


class QLearner:
    """Learns a Q-table by Q-learning or SARSA, with one update after each step.

    If the true model is known, it is used only to simulate steps and to compute metrics.
    """

    warmup_steps = 0

    def __init__(self, config: TabularConfig, task: Task, log: Log) -> None:
        self.config, self.spaces, self._mask_history = config, task.spaces, task.mask_history
        self.steps = self.updates = 0
        with task.make_raw() as raw:
            known = known_model(raw, config.gamma)
        self._exact = ExactMetrics(known.mdp, log) if known else None
        settings = self._settings = _hyperparameters(config)
        shape = (
            2 if config.double and settings.learns else 1,
            task.spaces.observation.states,
            task.spaces.action.count,
        )
        self.agent = AgentArrays(
            q=np.full(shape, config.initial_q),
            visits=np.zeros(shape, np.int64),
            action_mask=known.mdp.action_mask.copy() if known else np.ones(shape[1:], bool),
            random=random_state(config.seed, "agent"),
        )
        self._loop: CompiledLoop | SteppedLoop
        if known and config.compiled:
            self._loop = CompiledLoop(known, self.agent, settings, config.seed)
        else:
            self._loop = SteppedLoop(task, self.agent, settings, config.seed)

    def describe(self) -> dict[str, str]:
        lines = {
            "Table": f"{self.spaces.table_size}, {self._method()}",
            "Loop": self._loop.name,
        }
        return lines | ({"Optimum": self._exact.describe()} if self._exact else {})

    def advance(self, until: int) -> Episodes:
        result = self._loop.run(self.steps, max(until - self.steps, 1))
        self.steps += result.steps
        self._after_steps(result)
        if result.error:
            raise result.error
        return result.episodes

    def metrics(self) -> dict[str, float]:
        visits = self.agent.visits.sum(axis=0)
        metrics = {"train/pairs_tried": float(np.count_nonzero(visits))}
        if not self._settings.ucb:
            metrics["rollout/exploration_rate"] = self.config.epsilon(self.steps)
        return metrics | (self._exact.compute(self.policy().table, visits) if self._exact else {})

    def policy(self) -> TablePolicy:
        # Where a state's mask varies, the last one seen must not rule an action out for ever.
        action_mask = self.agent.action_mask | (self._mask_history.use == "varying")
        arrays = {"q": np.where(action_mask, self._q(), -np.inf)}
        if self._loop.gives_masks and not self._exact:
            arrays["mask_unknown"] = (self.agent.visits.sum(axis=(0, 2)) == 0) & action_mask.all(axis=1)
        return TablePolicy(self.spaces, arrays)

    def state(self) -> State:
        agent = {key: getattr(self.agent, name) for name, key in _STORED_AS.items()}
        return {"steps": self.steps, "updates": self.updates, "agent": agent, "loop": self._loop.state()}

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        saved = AgentArrays(**{name: state["agent"][key] for name, key in _STORED_AS.items()})
        fits = all(np.shape(theirs) == ours.shape for theirs, ours in zip(saved, self.agent, strict=True))
        fits = fits and bool(np.isfinite(saved.q).all())
        if not fits or (self._exact and not np.array_equal(saved.action_mask, self.agent.action_mask)):
            raise UserError(WRONG_ENVIRONMENT)
        for theirs, ours in zip(saved, self.agent, strict=True):
            ours[...] = theirs
        self.steps, self.updates = int(state["steps"]), int(state["updates"])
        self._loop.gives_masks |= "mask_unknown" in policy
        return self._loop.restore(state["loop"])

    def start_from(self, policy: dict[str, np.ndarray]) -> None:
        if not self._settings.learns:
            raise UserError("A model-based run plans from its own counts alone. Drop --init-from.")
        self.agent.q[:] = np.where(np.isfinite(policy["q"]), policy["q"], self.agent.q)

    def close(self) -> None:
        self._loop.close()

    def _after_steps(self, result: LoopResult) -> None:
        self.updates = self.steps

    def _q(self) -> np.ndarray:
        """Returns the Q-values [S, A] to save and evaluate. With Double Q-learning, they are the two tables' mean."""
        if not np.isfinite(self.agent.q).all():
            raise RunError(f"The values overflowed by step {self.steps:,}. Scale the rewards down.")
        return self.agent.q.mean(axis=0)

    def _method(self) -> str:
        config = self.config
        name = ("Double " if config.double else "") + ("SARSA" if config.sarsa else "Q-learning")
        alpha = f"{config.lr:g} / (1 + visits / {config.lr_halving})" if config.lr_halving else f"{config.lr:g}"
        return f"{name}, α = {alpha}" + (f", UCB with c = {config.ucb:g}" if config.ucb else "")


class ModelBasedLearner(QLearner):
    """Acts ε-greedily, counts what it sees, and fills its Q-table by planning on the counts from time to time."""

    def __init__(self, config: TabularConfig, task: Task, log: Log) -> None:
        super().__init__(config, task, log)
        self.model = EstimatedModel(self.agent.visits[0], config.initial_q)
        self._plan_at = config.plan_every

    def advance(self, until: int) -> Episodes:
        return super().advance(min(until, self._plan_at))

    def policy(self) -> TablePolicy:
        return TablePolicy(self.spaces, super().policy().arrays() | self.model.arrays())

    def state(self) -> State:
        return super().state() | {"model": self.model.state(), "plan_at": self._plan_at}

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        same_place = super().restore(policy, state)
        self.model.restore(state["model"])
        self._plan_at = int(state["plan_at"])
        return same_place

    def _after_steps(self, result: LoopResult) -> None:
        if result.steps:
            self.model.count(result.experience())
        if self.steps >= self._plan_at:
            self.agent.q[0] = self._q()
            self.updates += 1
            self._plan_at = self.steps + max(self.config.plan_every, self.steps // 10)

    def _q(self) -> np.ndarray:
        """Returns the Q-values [S, A] of a new plan on all the counts so far."""
        return self.model.plan(self.agent.action_mask, self.config.gamma, self.agent.q[0])

    def _method(self) -> str:
        return f"planned on counts; a pair never tried is worth {self.config.initial_q:g}"


def _hyperparameters(config: TabularConfig) -> Hyperparameters:
    values = {name: getattr(config, name) for name in Hyperparameters._fields if name != "learns"}
    settings = Hyperparameters(**values, learns=True)
    return settings if config.algo == "q-learning" else settings._replace(learns=False, ucb=0.0)


def require_table_fits(config: TabularConfig, spaces: Spaces) -> None:
    if spaces.observation.kind != "discrete":
        raise UserError(
            f"A table needs discrete observations, and these are {spaces.observation.kind}s. Use --algo dqn."
        )
    pairs = spaces.observation.states * spaces.action.count
    if pairs > MOST_PAIRS:
        raise UserError(f"A table holds at most {MOST_PAIRS:,} state-action pairs, too few here. Use --algo dqn.")
    needed = table_bytes(config, spaces)
    free = available_memory()
    if needed > free:
        raise UserError(
            f"A table of {spaces.table_size} needs {gigabytes(needed)}, and {gigabytes(free)} is free. Use --algo dqn."
        )
