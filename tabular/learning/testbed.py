"""The k-armed testbed (Sutton and Barto 2018, section 2.3): ways to explore, averaged over many random bandits."""

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcade_core.errors import UserError, did_you_mean
from qcade_core.seeds import derive_seed
from qcade_core.settings import Settings, setting
from tabular.display.text import TextTable
from tabular.learning.loops import random_state
from tabular.learning.q_learning import Agent, Hyperparameters, pull_arms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_AGENTS = ({"epsilon": 0}, {"epsilon": 0.1}, {"initial_q": 5, "lr": 0.1}, {"ucb": 2})
MOST_WORK = 2e11  # runs × steps × arms: some minutes
MOST_STEPS = 10_000_000


class Curves(NamedTuple):
    """Means over the runs, for each step [T]."""

    reward: np.ndarray
    optimal: np.ndarray  # the share of runs that pulled the best arm
    regret: np.ndarray  # suffered so far: the sum of the gaps between the best arm's mean and the pulled one's


class Testbed(dict[str, Curves]):
    """Each agent's curves, by its label."""

    def plot(self) -> "Figure":
        """The mean reward, the share of best pulls and the regret, against steps."""
        from qcade_core.figures import NotebookFigure

        figure = NotebookFigure(figsize=(12, 3.8), layout="constrained")
        titles = "mean reward", "share of pulls on the best arm", "regret so far"
        for field, (axes, title) in enumerate(zip(figure.subplots(1, 3), titles, strict=True)):
            for label, curves in self.items():
                axes.plot(np.arange(1, len(curves.reward) + 1), curves[field], label=label, linewidth=1.2)
            axes.set(title=title, xlabel="steps")
            axes.grid(alpha=0.3)
        figure.axes[1].set_ylim(0, 1)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
        return figure

    def table(self) -> TextTable:
        rows = [
            [label, f"{reward.mean():.3f}", f"{optimal[-1]:.1%}", f"{regret[-1]:,.1f}"]
            for label, (reward, optimal, regret) in self.items()
        ]
        return TextTable(["agent", "mean reward", "best arm at the end", "regret"], rows, (1, 2, 3))

    def __repr__(self) -> str:
        return repr(self.table())

    def _repr_html_(self) -> str:
        return self.table()._repr_html_()


def testbed(
    *agents: Mapping[str, float], runs: int = 2_000, steps: int = 1_000, arms: int = 10, seed: int = 0
) -> Testbed:
    """Lets each agent play the same `runs` bandits. Arms' means are drawn from N(0, 1), and rewards from N(mean, 1).

    An agent is a dict with any of `epsilon`, `ucb` (the bonus's weight c), `initial_q` and `lr` (a constant
    step size, in place of sample means). By default: greedy, ε = 0.1, an optimistic start, and UCB.
    """
    try:
        size, explorers = _Size(runs, steps, arms, seed), [_Explorer.of(agent) for agent in agents or DEFAULT_AGENTS]
    except UserError as error:  # settings name themselves as flags
        raise UserError(re.sub(r"^--\S+", lambda flag: flag[0][2:].replace("-", "_"), str(error))) from None
    if size.runs * size.steps * size.arms > MOST_WORK:
        raise UserError(f"runs × steps × arms is at most {MOST_WORK:.0e}. Lower one of them.")
    return Testbed({explorer.label: _play(explorer, size) for explorer in explorers})


@dataclasses.dataclass(frozen=True)
class _Size(Settings):
    runs: int = setting(0, "bandits", 1, 1e7)
    steps: int = setting(0, "pulls of each", 1, MOST_STEPS)
    arms: int = setting(0, "of each", 1, 1e6)
    seed: int = setting(0, "fixes the bandits and every draw", 0, 2**32 - 1)


@dataclasses.dataclass(frozen=True)
class _Explorer(Settings):
    epsilon: float = setting(0.0, "the share of random pulls", 0, 1)
    ucb: float = setting(0.0, "c in the bonus c √(ln t / n)", 0, 1e100)
    initial_q: float = setting(0.0, "each arm's first estimate", -1e100, 1e100)
    lr: float | None = setting(None, "a constant step size", 1e-12, 1)

    @classmethod
    def of(cls, agent: Any) -> "_Explorer":
        if not isinstance(agent, Mapping):
            raise UserError(f"An agent is a dict, such as dict(epsilon=0.1), not {agent!r}.")
        for name in agent.keys() - cls.fields():
            hint = did_you_mean(str(name), cls.fields()) or f" It takes {', '.join(cls.fields())}."
            raise UserError(f"An agent has no setting {name!r}.{hint}")
        if (explorer := cls(**agent)).epsilon and explorer.ucb:
            raise UserError("An agent explores by epsilon or by ucb. Leave one of them out.")
        return explorer

    @property
    def label(self) -> str:
        parts = [f"UCB, c = {self.ucb:g}" if self.ucb else f"ε = {self.epsilon:g}" if self.epsilon else "greedy"]
        if self.initial_q:
            parts.append(f"from Q = {self.initial_q:g}")
        if self.lr:
            parts.append(f"α = {self.lr:g}")
        return ", ".join(parts)


def _play(explorer: _Explorer, size: _Size) -> Curves:
    lr, lr_halving = (explorer.lr, 0) if explorer.lr else (1.0, 1)  # α = 1 / n gives the sample mean
    settings = Hyperparameters(0.0, lr, lr_halving, explorer.epsilon, explorer.epsilon, 0, False, True, explorer.ucb)
    shape, random = (1, 1, size.arms), np.random.default_rng(derive_seed(size.seed, "bandits"))
    agent = Agent(
        np.empty(shape), np.empty(shape, np.int64), np.ones(shape[1:], bool), random_state(size.seed, "agent")
    )
    pulled, totals = np.empty(size.steps, np.int64), np.zeros((3, size.steps))
    for _ in range(size.runs):
        means, noise = random.standard_normal(size.arms), random.standard_normal(size.steps)
        agent.q[:], agent.visits[:] = explorer.initial_q, 0
        pull_arms(agent, settings, means, noise, pulled)
        gaps = means.max() - means[pulled]
        totals += (means[pulled] + noise, gaps == 0, gaps)
    reward, optimal, gap = totals / size.runs
    return Curves(reward, optimal, gap.cumsum())
