"""Defines `MDP`, a finite Markov decision process, with a constructor for each form that a model may come in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from scipy import sparse

from qcade_core.errors import UserError
from qcade_core.tables.names import lookalike_notes
from tabular.display.grid import Grid
from tabular.display.text import REPR_ROWS, ShownAsTable, TextTable
from tabular.models import from_gymnasium, from_map, views
from tabular.models.env import ModelEnv, make_env
from tabular.models.finite_mdp import DEFAULT_GAMMA, FiniteMDP
from tabular.models.from_arrays import as_float_array, holds_matrices, read_arrays, rows_by_pair
from tabular.models.step_limit import default_step_limit
from tabular.models.transitions import GroupedTransitions, TransitionList, require_within_limits


class MDP(FiniteMDP, ShownAsTable):
    """Builds a finite Markov decision process with S states and A actions from arrays.

    Args:
        P: The transition probabilities [S, A, S]. A SciPy sparse P is [S * A, S], with the row s * A + a for each state
            and action, or a list of one [S, S] matrix for each action.
        R: The rewards, as [S], [S, A] or in the shape of P. A reward of −inf makes the action illegal.
        gamma: The discount, from 0 to 1.
        done: True for the transitions that end the episode, in any shape that R may have.
        offered: [S, A], true for each legal action. A state with no legal action is terminal.
        states, actions: Lists of names.
        start: A state, a mapping from states to probabilities, or a distribution [S]. Default: the first state.
        costs: If true, R holds costs to minimise.
        grid: (rows, columns), to draw the states row by row in plots.
    """

    def __init__(
        self,
        P: Any,
        R: Any,
        gamma: float = DEFAULT_GAMMA,
        *,
        done: Any = None,
        offered: Any = None,
        states: Sequence[Any] | None = None,
        actions: Sequence[Any] | None = None,
        start: Any = None,
        costs: bool = False,
        grid: tuple[int, int] | Grid | None = None,
    ) -> None:
        super().__init__(*read_arrays(P, R, done, offered, costs), gamma, states, actions, start, costs, grid)

    @classmethod
    def from_action_matrices(cls, P: Any, R: Any, gamma: float = DEFAULT_GAMMA, **options: Any) -> Self:
        """Builds a model from one transition matrix for each action, as pymdptoolbox lays them out.

        Args:
            P: The transition probabilities [A, S, S], dense or sparse.
            R: The rewards, as [S], [S, A] or [A, S, S].
            gamma: The discount.
            **options: The other keywords of `MDP`. `done` may have any shape that R may have.
        """
        if holds_matrices(options.get("done")):
            options["done"] = rows_by_pair("done", options["done"])
        return cls(rows_by_pair("P", P), rows_by_pair("R", R) if holds_matrices(R) else R, gamma, **options)

    @classmethod
    def from_pairs(
        cls, P: Any, R: Any, gamma: float = DEFAULT_GAMMA, *, s_indices: Any, a_indices: Any, **options: Any
    ) -> Self:
        """Builds a model from a list of its L legal state-action pairs, as QuantEcon lays them out.

        Args:
            P: [L, S], the next state's probabilities after each pair.
            R: [L], the reward of each pair.
            gamma: The discount.
            s_indices, a_indices: [L], the state and the action of each pair, counted from 0.
            **options: The other keywords of `MDP`.
        """
        P, R = sparse.coo_array(P if sparse.issparse(P) else as_float_array("P", P)), as_float_array("R", R)
        states, actions = np.asarray(s_indices), np.asarray(a_indices)
        fits = P.ndim == 2 and R.size and states.shape == actions.shape == R.shape == P.shape[:1]
        whole = fits and all(index.dtype.kind in "iu" and index.min() >= 0 for index in (states, actions))
        if not whole or states.max() >= P.shape[1]:
            raise UserError("P must be [pairs, states]. R, s_indices and a_indices need one entry for each row of it.")
        shape = P.shape[1], int(actions.max()) + 1
        require_within_limits(*shape, P.nnz)
        pairs = states.astype(np.int64) * shape[1] + actions
        rewards, offered = np.zeros(shape), np.zeros(shape, bool)
        rewards.flat[pairs], offered.flat[pairs] = R, True
        P = sparse.csr_array((P.data, (pairs[P.row], P.col)), (offered.size, shape[0]))
        return cls(P, rewards, gamma, offered=offered, **options)

    @classmethod
    def from_transitions(
        cls,
        transitions: TransitionList,
        shape: tuple[int, int],
        gamma: float = DEFAULT_GAMMA,
        *,
        lines: np.ndarray | None = None,
        **options: Any,
    ) -> Self:
        """Builds a model from a list of transitions. An action is legal in the states where it has transitions.

        `shape` is (states, actions). `lines` gives each transition's line in its file, for error messages.
        """
        require_within_limits(*shape, len(transitions.pair))
        action_mask = np.zeros(shape, bool)
        action_mask.flat[transitions.pair] = True
        order = np.argsort(transitions.pair, kind="stable")
        outcomes = GroupedTransitions.from_list(transitions.select(order), *shape)
        mdp = object.__new__(cls)
        FiniteMDP.__init__(mdp, outcomes, action_mask, gamma, lines=None if lines is None else lines[order], **options)
        return mdp

    @classmethod
    def from_env(cls, env: gym.Env, gamma: float | None = None, *, start: Any = None, check: bool = True) -> Self:
        """Builds a model from a Gymnasium environment's transition table, `env.unwrapped.P`. Ignores any time limit.

        Args:
            env: The environment.
            gamma: The discount. Default: 0.99, or the model's own if `env` was made from a model.
            start: The start, as for `MDP`. Default: the distribution that the environment publishes, or else the one
                state that it always starts in, or else unknown.
            check: If true, refuses an environment whose wrappers or `step` may differ from its table.
        """
        if check:
            from_gymnasium.require_table_is_complete(env)
        core: Any = env.unwrapped
        if not isinstance(core, ModelEnv):
            return cls.from_transitions(**from_gymnasium.read_transition_table(core, start)).with_gamma(gamma)
        mdp: Any = core.mdp.with_gamma(gamma)
        mdp.start = mdp.start if start is None else mdp._start_distribution(start)
        return mdp

    @classmethod
    def from_csv(cls, path: str | Path, gamma: float = DEFAULT_GAMMA) -> Self:
        """Reads a model with the discount `gamma` from the CSV file at `path`, which has one transition a row."""
        return cls._from_file(Path(path)).with_gamma(gamma)

    @classmethod
    def _from_file(cls, path: Path, from_old_run: bool = False) -> Self:
        from tabular.models.from_csv import read_model  # pandas takes a while to import

        arguments = read_model(path, from_old_run)
        try:
            return cls.from_transitions(**arguments)
        except UserError as error:
            notes = lookalike_notes(arguments["states"]) + lookalike_notes(arguments["actions"])
            raise UserError(" ".join([f"{path}: {error}", *notes])) from None

    @classmethod
    def from_map(cls, text: str, gamma: float | None = None) -> Self:
        """Builds a grid world from the `text` of a map. The discount is `gamma`, else the map's own, else 0.99."""
        return cls.from_transitions(**from_map.read_map(text)).with_gamma(gamma)

    @property
    def step_limit(self) -> int:
        """The default time limit of an episode: 100 steps, or more for a model that takes longer to cross."""
        return default_step_limit(self.transitions, self.known_start(), self.n_actions, self.gamma)

    def make_env(self, max_episode_steps: int | None = None, render_mode: str | None = None) -> gym.Env:
        """Returns the model as a Gymnasium environment.

        Args:
            max_episode_steps: The time limit. Default: `step_limit`.
            render_mode: None, or "rgb_array" for video frames.
        """
        return make_env(self, max_episode_steps or self.step_limit, render_mode)

    def table(self, state: Any = None, rows: int = REPR_ROWS) -> TextTable:
        """Returns a printable table of up to `rows` transitions, from the whole model or from one `state`."""
        above = f"MDP({self.n_states:,} states, {self.n_actions:,} actions, gamma={self.gamma:g})"
        return views.transitions_table(self, state, rows, above)

    def beside(self, true: "MDP", state: Any = None, rows: int = REPR_ROWS) -> TextTable:
        """Returns a printable table that compares this model's probabilities and mean rewards with another's.

        Args:
            true: The other model, which must have as many states and actions.
            state: The one state to show. Default: all of them.
            rows: The most rows to show.
        """
        return views.comparison_table(self, true, state, rows)

    def _overview(self) -> TextTable:
        return self.table(rows=10)
