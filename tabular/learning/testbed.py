"""Compares ways to explore on many random bandits: the k-armed testbed (Sutton and Barto 2018, section 2.3)."""

import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qcade_core.errors import UserError, did_you_mean
from qcade_core.seeds import derive_seed
from tabular.display.text import ShownAsTable, TextTable
from tabular.learning.loops import random_state
from tabular.learning.q_learning import AgentArrays, Hyperparameters, pull_arms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_AGENTS = ({"epsilon": 0}, {"epsilon": 0.1}, {"initial_q": 5, "lr": 0.1}, {"ucb": 2})
MOST_WORK = 2e11  # runs × steps × arms: some minutes
_AGENT_RANGES = {"epsilon": (0, 1), "ucb": (0, 1e100), "initial_q": (-1e100, 1e100), "lr": (1e-12, 1)}
_SIZE_RANGES = {"runs": (1, 10**7), "steps": (1, 10**7), "arms": (1, 10**6), "seed": (0, 2**32 - 1)}


class Curves(NamedTuple):
    """Holds one agent's results at each step of the testbed, averaged over all the bandits."""

    reward: np.ndarray
    optimal: np.ndarray  # the share of runs that pulled the best arm
    regret: np.ndarray  # suffered so far: the sum of the gaps between the best arm's mean and the pulled one's


class Testbed(ShownAsTable, dict[str, Curves]):
    """Maps the label of each agent in the bandit testbed to its `Curves`."""

    def plot(self) -> "Figure":
        """Returns a figure of each agent's mean reward, share of best pulls and regret, against steps."""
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

    _overview = table


def testbed(
    *agents: Mapping[str, float], runs: int = 2_000, steps: int = 1_000, arms: int = 10, seed: int = 0
) -> Testbed:
    """Lets several agents play the same random bandits, and averages their results.

    Each arm's mean is drawn from N(0, 1), and each reward from N(mean, 1).

    Args:
        *agents: A dict for each agent, with any of `epsilon`, `ucb` (the bonus's weight), `initial_q` and `lr` (a
            constant step size in place of sample means). Default: greedy, ε = 0.1, an optimistic start, and UCB.
        runs: The number of bandits.
        steps: The number of pulls on each bandit.
        arms: The number of arms of each bandit.
        seed: Fixes the bandits and every random draw.

    Returns:
        A dict from each agent's label to its curves `reward`, `optimal` and `regret`. Its `plot()` draws them.
    """
    sizes = {"runs": runs, "steps": steps, "arms": arms, "seed": seed}
    _check_ranges(sizes, _SIZE_RANGES)
    if runs * steps * arms > MOST_WORK:
        raise UserError(f"runs × steps × arms is at most {MOST_WORK:.0e}. Lower one of them.")
    explorers = [_Explorer.of(agent) for agent in agents or DEFAULT_AGENTS]
    return Testbed({explorer.label: _play(explorer, *map(int, sizes.values())) for explorer in explorers})


def _check_ranges(values: Mapping[str, Any], ranges: Mapping[str, tuple[float, float]]) -> None:
    for name, value in values.items():
        if name not in ranges:
            hint = did_you_mean(str(name), ranges) or f" It takes {', '.join(ranges)}."
            raise UserError(f"An agent has no setting {name!r}.{hint}")
        low, high = ranges[name]
        if not (isinstance(value, numbers.Real) and low <= float(value) <= high):
            raise UserError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


class _Explorer(NamedTuple):
    """Holds the settings of one agent in the testbed. An `lr` of 0 means that it takes sample means."""

    epsilon: float = 0.0
    ucb: float = 0.0
    initial_q: float = 0.0
    lr: float = 0.0

    @classmethod
    def of(cls, agent: Any) -> "_Explorer":
        if not isinstance(agent, Mapping):
            raise UserError(f"An agent is a dict, such as dict(epsilon=0.1), not {agent!r}.")
        given = {name: value for name, value in agent.items() if value is not None}
        _check_ranges(given, _AGENT_RANGES)
        if given.get("epsilon") and given.get("ucb"):
            raise UserError("An agent explores by epsilon or by ucb. Leave one of them out.")
        return cls(**{name: float(value) for name, value in given.items()})

    @property
    def label(self) -> str:
        parts = [f"UCB, c = {self.ucb:g}" if self.ucb else f"ε = {self.epsilon:g}" if self.epsilon else "greedy"]
        if self.initial_q:
            parts.append(f"from Q = {self.initial_q:g}")
        if self.lr:
            parts.append(f"α = {self.lr:g}")
        return ", ".join(parts)


def _play(explorer: _Explorer, runs: int, steps: int, arms: int, seed: int) -> Curves:
    lr, lr_halving = (explorer.lr, 0) if explorer.lr else (1.0, 1)  # α = 1 / n gives the sample mean
    settings = Hyperparameters(0.0, lr, lr_halving, explorer.epsilon, explorer.epsilon, 0, False, True, explorer.ucb)
    shape, random = (1, 1, arms), np.random.default_rng(derive_seed(seed, "bandits"))
    agent = AgentArrays(
        np.empty(shape), np.empty(shape, np.int64), np.ones((1, arms), bool), random_state(seed, "agent")
    )
    pulled, totals = np.empty(steps, np.int64), np.zeros((3, steps))
    for _ in range(runs):
        means, noise = random.standard_normal(arms), random.standard_normal(steps)
        agent.q[:], agent.visits[:] = explorer.initial_q, 0
        pull_arms(agent, settings, means, noise, pulled)
        gaps = means.max() - means[pulled]
        totals += (means[pulled] + noise, gaps == 0, gaps)
    reward, optimal, gap = totals / runs
    return Curves(reward, optimal, gap.cumsum())
