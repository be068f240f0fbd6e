"""A finite Markov decision process, and every way to make one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np
from scipy import sparse

from qcade_core.errors import UserError
from tabular.display.grid import Grid
from tabular.display.text import REPR_ROWS, TextTable
from tabular.models import from_gymnasium, from_map, views
from tabular.models.env import ModelEnv, make_env
from tabular.models.finite_mdp import FiniteMDP
from tabular.models.from_arrays import as_numbers, holds_matrices, read_arrays, rows_by_pair
from tabular.models.step_limit import fitting_step_limit
from tabular.models.transitions import Listing, Outcomes, Transitions, require_within_limits

DEFAULT_GAMMA = 0.99


class MDP(FiniteMDP):
    """A model from arrays.

    P: [S, A, S]; or SciPy sparse, as [S * A, S] with row s * A + a, or as a list of one [S, S] for each action.
    R: [S], [S, A], or shaped as P. −inf marks an action that a state lacks.
    done: which transitions end the episode, in any of R's shapes.
    offered: [S, A], the legal actions. A state with none is terminal.
    states, actions: names.
    start: a state, a mapping from states to probabilities, or a distribution [S]. Default: the first state.
    costs: R is paid rather than earned.
    grid: (rows, columns), for drawing states that lie row by row.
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
        """As pymdptoolbox has it: P is [A, S, S], dense or sparse. R and `done` are [S], [S, A] or [A, S, S]."""
        if holds_matrices(options.get("done")):
            options["done"] = rows_by_pair("done", options["done"])
        return cls(rows_by_pair("P", P), rows_by_pair("R", R) if holds_matrices(R) else R, gamma, **options)

    @classmethod
    def from_pairs(
        cls, P: Any, R: Any, gamma: float = DEFAULT_GAMMA, *, s_indices: Any, a_indices: Any, **options: Any
    ) -> Self:
        """As QuantEcon has it: P is [L, S] and R is [L], for the L legal pairs that the two index arrays list."""
        P, R = sparse.coo_array(P if sparse.issparse(P) else as_numbers("P", P)), as_numbers("R", R)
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
        transitions: Transitions,
        shape: tuple[int, int],
        gamma: float = DEFAULT_GAMMA,
        *,
        lines: np.ndarray | None = None,
        **options: Any,
    ) -> Self:
        """An action is legal where it has transitions. `lines` numbers them, for messages."""
        require_within_limits(*shape, len(transitions.pair))
        action_mask = np.zeros(shape, bool)
        action_mask.flat[transitions.pair] = True
        order = np.argsort(transitions.pair, kind="stable")
        outcomes = Outcomes.grouping(transitions.select(order), *shape)
        mdp = object.__new__(cls)
        FiniteMDP.__init__(mdp, outcomes, action_mask, gamma, lines=None if lines is None else lines[order], **options)
        return mdp

    @classmethod
    def from_env(cls, env: gym.Env, gamma: float | None = None, *, start: Any = None, check: bool = True) -> Self:
        """From the transition table `env.unwrapped.P`, which has no time limit.

        An environment that may depart from its table is refused, unless `check` is false. Without `start`, it is
        the distribution that the environment publishes, or the state that it always starts in, or else unknown.
        """
        if check:
            from_gymnasium.require_table_holds(env)
        core: Any = env.unwrapped
        if not isinstance(core, ModelEnv):
            return cls._from_listing(from_gymnasium.read_table(core, start), DEFAULT_GAMMA).with_gamma(gamma)
        mdp: Any = core.mdp.with_gamma(gamma)
        mdp.start = mdp.start if start is None else mdp._start_distribution(start)
        return mdp

    @classmethod
    def from_csv(cls, path: str | Path, gamma: float = DEFAULT_GAMMA, *, format_1: bool = False) -> Self:
        """From a file with a row for each transition. `format_1` reads it as stored runs of that format did."""
        from tabular.models import from_csv  # pandas takes a while to import

        listing = from_csv.read_model(Path(path), format_1)
        try:
            return cls._from_listing(listing, gamma)
        except UserError as error:
            note = from_csv.note_on_lookalikes(listing.options["states"], listing.options["actions"])
            raise UserError(f"{path}: {error}{note}") from None

    @classmethod
    def from_map(cls, text: str, gamma: float | None = None) -> Self:
        """A grid world, from the text of a map. Without `gamma`, it has the map's own, or else the default."""
        listing, own_gamma = from_map.read_map(text)
        return cls._from_listing(listing, DEFAULT_GAMMA).with_gamma(own_gamma if gamma is None else gamma)

    @property
    def step_limit(self) -> int:
        """The default time limit of its episodes: 100, or more for a model that takes longer to cross."""
        return fitting_step_limit(self.transitions, self.known_start(), self.n_actions, self.gamma)

    def make_env(self, max_episode_steps: int | None = None, render_mode: str | None = None) -> gym.Env:
        """The model as a Gymnasium environment, by default with `step_limit` as its time limit."""
        return make_env(self, max_episode_steps or self.step_limit, render_mode)

    def table(self, state: Any = None, rows: int = REPR_ROWS) -> TextTable:
        """The first transitions, or those of one state."""
        above = f"MDP({self.n_states:,} states, {self.n_actions:,} actions, gamma={self.gamma:g})"
        return views.transitions_table(self, state, rows, above)

    def beside(self, true: "MDP", state: Any = None, rows: int = REPR_ROWS) -> TextTable:
        """A table of this estimate's probabilities and mean rewards, beside those of the `true` model."""
        return views.comparison_table(self, true, state, rows)

    def __repr__(self) -> str:
        return repr(self.table(rows=10))

    def _repr_html_(self) -> str:
        return self.table(rows=10)._repr_html_()

    @classmethod
    def _from_listing(cls, listing: Listing, gamma: float) -> Self:
        return cls.from_transitions(listing.transitions, listing.shape, gamma, **listing.options)
