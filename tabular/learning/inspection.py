"""Plots a learned policy's Q-values, and returns a model-based run's counts as a model."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from qcade_core.config import RunConfig
from qcade_core.errors import UserError
from qcade_core.policy import Policy, QPolicy
from qcade_core.spaces import Spaces
from qcade_core.task import Task
from tabular.display.grid import Grid
from tabular.display.values import Values
from tabular.learning.estimated_model import EstimatedModel
from tabular.learning.known_model import known_model
from tabular.learning.policy import TablePolicy
from tabular.models.finite_mdp import UNKNOWN_START
from tabular.models.from_gymnasium import grid_of
from tabular.models.gymnasium_names import action_names
from tabular.models.labels import Labels
from tabular.models.mdp import MDP
from tabular.models.views import values_on

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PLOTTED_STATES = 1_000_000
STATES_A_BATCH = 1_024


def plot_policy(
    policy: Policy,
    task: Callable[[], Task],
    config: RunConfig,
    step: int,
    show: str | None = None,
    *,
    start: Any = None,
    title: str | None = None,
    ax: Any = None,
) -> "Figure":
    """Draws the Q-values of a table or a network in every state. The options are those of `Solution.plot`."""
    from tabular.display.plots import plot

    spaces = policy.spaces
    if (
        not isinstance(policy, QPolicy)
        or spaces.observation.kind != "discrete"
        or spaces.observation.states > MOST_PLOTTED_STATES
    ):
        raise UserError(
            f"plot() draws the Q-values of every state, so it needs Q-values, and discrete observations with at "
            f"most {MOST_PLOTTED_STATES:,} states. For the learning curves, use run.plot()."
        )
    mdp, layout = layout_of(spaces, task, config)
    observations = (
        np.stack(np.unravel_index(np.arange(spaces.observation.states), spaces.observation.sizes), axis=-1)
        + spaces.observation.starts
    )
    batches = np.array_split(
        observations.reshape(-1, *spaces.observation.shape), -(-spaces.observation.states // STATES_A_BATCH)
    )
    q = np.concatenate([policy.q_batch(batch) for batch in batches]).astype(float)
    if mdp is not None:
        q[~mdp.action_mask] = -np.inf
    else:  # leave blank what a table never learned: the observation space may hold many impossible states
        q[(q == getattr(config, "initial_q", np.nan)).all(axis=1)] = -np.inf
    best = q.max(axis=1, keepdims=True)
    v, chosen = np.nan_to_num(best[:, 0], neginf=0), np.isclose(q, best, rtol=1e-9, atol=0) & np.isfinite(q)
    name = "SARSA" if getattr(config, "sarsa", False) else {"q-learning": "Q-learning", "dqn": "DQN"}.get(config.algo)
    title = title or f"{name or config.algo} after {step:,} steps, γ = {config.gamma:.12g}"
    if mdp is None:
        first = None if start is None else Labels("state", spaces.observation.states, layout["states"]).index(start)
        values = Values(title, layout["states"], layout["actions"], v, q, chosen, grid=layout["grid"], start=first)
    else:
        greedy = np.where(mdp.terminal, -1, q.argmax(axis=1))
        values = values_on(mdp, title, mdp.sign * v, mdp.sign * q, chosen, greedy, start)
    return plot(values, show, ax)


def estimated_mdp(policy: Policy, task: Callable[[], Task], config: RunConfig) -> MDP:
    """Returns the model that a model-based run estimated, with the names, grid and start of its environment."""
    model = EstimatedModel.from_arrays(policy.arrays())
    if not (isinstance(policy, TablePolicy) and model):
        cure = "Resume it for a step, to save them." if config.algo == "model-based" else 'Use algo="model-based".'
        raise UserError(f"This checkpoint holds no counts to estimate a model from. {cure}")
    mdp, layout = layout_of(policy.spaces, task, config)
    options = {"start": UNKNOWN_START} if mdp is None else {"start": mdp.start, "costs": mdp.costs}
    return model.to_mdp(np.isfinite(policy.table), config.gamma, **layout, **options)


def layout_of(spaces: Spaces, task: Callable[[], Task], config: RunConfig) -> tuple[MDP | None, dict[str, Any]]:
    """Returns the environment's true model or None, and a dict of the `states`, `actions` and `grid` to show."""
    try:
        env = task().make_raw()
    except UserError:  # the run has no environment, or has one that must be passed to qcade.load
        actions, grid = list(map(str, spaces.action.names)), None
    else:
        with env:
            if known := known_model(env, config.gamma):
                return known.mdp, {"states": known.mdp.states, "actions": known.mdp.actions, "grid": known.mdp.grid}
            actions, grid = action_names(env), grid_of(env.unwrapped)
    if len(set(actions)) != spaces.action.count:
        actions = [str(spaces.action.first + action) for action in range(spaces.action.count)]
    parts = [
        list(map(str, range(start, start + size)))
        for start, size in zip(spaces.observation.starts, spaces.observation.sizes, strict=True)
    ]
    if len(spaces.observation.columns) == len(parts) > 1:
        parts = [
            list(column.categories) or part for column, part in zip(spaces.observation.columns, parts, strict=True)
        ]
    if spaces.observation.state_names:
        parts = [list(map(str, spaces.observation.state_names))]
    if grid is None or grid.states.max() + 1 != spaces.observation.states:
        grid = _grid_of_parts(parts) if len(parts) > 1 else None
    return None, {"states": list(map(",".join, itertools.product(*parts))), "actions": actions, "grid": grid}


def _grid_of_parts(parts: list[list[str]]) -> Grid:
    """Lays out observations of several parts on a grid: the first part sets the row, and the rest the column."""
    sizes = list(map(len, parts))
    states = np.moveaxis(np.arange(np.prod(sizes)).reshape(sizes), 1, -1).reshape(sizes[0], -1)
    columns = [",".join([names[-1], *names[:-1]]) for names in itertools.product(*parts[2:], parts[1])]
    axes = "observation[0]", "observation[1]" if len(parts) == 2 else "observation[1:]"
    return Grid(states, axes=axes, ticks=(parts[0], columns))
