"""The learners that a training session drives."""

import numpy as np

from qcade_core.errors import RunError, UserError
from qcade_core.learner import Episodes, Learner, Log, State, UserCode
from qcade_core.machine import available_memory, gigabytes
from qcade_core.schedules import linear
from qcade_core.task import Spaces, Task
from tabular.learning.config import TabularConfig, table_bytes
from tabular.learning.exact_metrics import Truth
from tabular.learning.loops import CompiledLoop, SteppedLoop, Stretch, random_state
from tabular.learning.model_based import EstimatedModel
from tabular.learning.policy import TablePolicy
from tabular.learning.q_learning import Agent, Rules
from tabular.models.from_gymnasium import describe_fully
from tabular.models.transitions import MOST_PAIRS


def make_learner(config: TabularConfig, task: Task, code: UserCode, log: Log) -> Learner:
    _require_table_fits(config, task.spaces)
    return ModelBasedLearner(config, task) if config.algo == "model-based" else QLearner(config, task)


class QLearner:
    """Updates a table after each step. The true model, where known, serves only to simulate and to judge."""

    warmup_steps = 0

    def __init__(self, config: TabularConfig, task: Task) -> None:
        self.config, self.spaces = config, task.spaces
        self.steps = self.updates = 0
        env = task.make()
        known = describe_fully(env, config.gamma)
        self._truth = Truth(known.mdp) if known else None
        shape = (1 + config.double, task.spaces.states, task.spaces.actions)
        self.agent = Agent(
            q=np.full(shape, config.initial_q),
            visits=np.zeros(shape, np.int64),
            offered=known.mdp.offered.copy() if known else np.ones(shape[1:], bool),
            random=random_state(config.seed, "agent"),
        )
        settings = {name: getattr(config, name) for name in Rules._fields if name != "learns"}
        rules = Rules(**settings, learns=config.algo != "model-based")
        self._loop: CompiledLoop | SteppedLoop
        if known and config.compiled:
            env.close()
            self._loop = CompiledLoop(known, self.agent, rules, config.seed)
        else:
            self._loop = SteppedLoop(env, task.spaces, self.agent, rules, config.seed)

    def describe(self) -> dict[str, str]:
        lines = {
            "Table": f"{self.spaces.states:,} states × {self.spaces.actions:,} actions, {self._method()}",
            "Loop": self._loop.name,
        }
        return lines | ({"Optimum": self._truth.describe()} if self._truth else {})

    def advance(self, until: int) -> Episodes:
        episodes = self._play(until).episodes
        self.updates = self.steps
        return episodes

    def metrics(self) -> dict[str, float]:
        config = self.config
        epsilon = linear(config.epsilon_start, config.epsilon_end, config.epsilon_steps, self.steps)
        tried = np.count_nonzero(self.agent.visits.any(axis=0))
        figures = {"rollout/exploration_rate": epsilon, "train/pairs_tried": float(tried)}
        return figures | (self._truth.judge(self.policy().table) if self._truth else {})

    def policy(self) -> TablePolicy:
        if not np.isfinite(self.agent.q).all():
            raise RunError(f"The values overflowed by step {self.steps:,}. Scale the rewards down.")
        return TablePolicy(self.spaces, {"q": np.where(self.agent.offered, self.agent.q.mean(axis=0), -np.inf)})

    def state(self) -> State:
        counters = {"steps": self.steps, "updates": self.updates}
        return counters | {"agent": self.agent._asdict(), "loop": self._loop.state()}

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        saved = state["agent"]
        fits = all(np.shape(saved[name]) == array.shape for name, array in self.agent._asdict().items())
        fits = fits and np.isfinite(saved["q"]).all()
        if not fits or (self._truth and not np.array_equal(saved["offered"], self.agent.offered)):
            raise UserError("The checkpoint does not fit this environment. Resume with the one it trained on.")
        for name, array in self.agent._asdict().items():
            array[...] = saved[name]
        self.steps, self.updates = int(state["steps"]), int(state["updates"])
        return self._loop.restore(state["loop"])

    def close(self) -> None:
        self._loop.close()

    def _play(self, until: int) -> Stretch:
        stretch = self._loop.run(self.steps, max(until - self.steps, 1))
        self.steps += stretch.steps
        return stretch

    def _method(self) -> str:
        config = self.config
        alpha = f"{config.lr:g} / (1 + visits / {config.lr_halving})" if config.lr_halving else f"{config.lr:g}"
        return f"{'Double ' * config.double}{'SARSA' if config.sarsa else 'Q-learning'}, α = {alpha}"


class ModelBasedLearner(QLearner):
    """Acts in the same way, but fills its table by planning on what it has counted. An update is a plan."""

    def __init__(self, config: TabularConfig, task: Task) -> None:
        super().__init__(config, task)
        self.model = EstimatedModel(self.agent.visits[0])
        self._plan_at = config.plan_every

    def advance(self, until: int) -> Episodes:
        stretch = self._play(min(until, self._plan_at))
        self.model.count(stretch.experience())
        if self.steps >= self._plan_at:
            self.agent.q[0] = self._plan()
            self.updates += 1
            self._plan_at = self.steps + max(self.config.plan_every, self.steps // 10)
        return stretch.episodes

    def policy(self) -> TablePolicy:
        """From a fresh plan, so that no experience is left unused. The agent does not act on this one."""
        return TablePolicy(self.spaces, {"q": np.where(self.agent.offered, self._plan(), -np.inf)})

    def state(self) -> State:
        return super().state() | {"model": self.model.state(), "plan_at": self._plan_at}

    def restore(self, policy: dict[str, np.ndarray], state: State) -> bool:
        same_place = super().restore(policy, state)
        self.model.restore(state["model"])
        self._plan_at = int(state["plan_at"])
        return same_place

    def _plan(self) -> np.ndarray:
        return self.model.plan(self.agent.offered, self.config.gamma, self.config.initial_q, self.agent.q[0])

    def _method(self) -> str:
        return f"planned on counts; a pair never tried is worth {self.config.initial_q:g}"


def _require_table_fits(config: TabularConfig, spaces: Spaces) -> None:
    if spaces.kind != "discrete":
        raise UserError(f"A table needs discrete observations, and these are {spaces.kind}s. Use --algo dqn.")
    pairs = spaces.states * spaces.actions
    if pairs > MOST_PAIRS:
        raise UserError(f"A table holds at most {MOST_PAIRS:,} state-action pairs, too few here. Use --algo dqn.")
    needed = table_bytes(config, spaces)
    if needed > (free := available_memory()):
        raise UserError(
            f"A table of {spaces.states:,} states × {spaces.actions:,} actions needs {gigabytes(needed)}, "
            f"and {gigabytes(free)} is free. Use --algo dqn."
        )
