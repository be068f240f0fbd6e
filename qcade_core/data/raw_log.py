"""Defines `RawLog`, the unchecked form of a log that the reader of every file format returns."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import gymnasium as gym
import numpy as np

from qcade_core.columns import Column
from qcade_core.errors import UserError


@dataclasses.dataclass(frozen=True)
class RawLog:
    """Holds an unchecked log as R rows, one episode after another. A row has an observation, action and reward.

    An episode's final row holds its last observation. That row has an action only if the log does not show what
    followed the action.
    """

    path: Path
    place: Callable[[int], str]  # where the file has a row, such as "line 12"
    observations: Any  # [R, …] of numbers, or a dict or tuple of such arrays
    actions: np.ndarray  # [R, …]
    rewards: np.ndarray
    has_action: np.ndarray
    terminated: np.ndarray  # the action ended the episode. A time limit is not an ending
    is_final: np.ndarray
    action_masks: np.ndarray | None = None
    spaces: tuple[gym.Space, gym.Space] | None = None  # of observations and actions, where the file says
    frame_stack: int = 1  # an observation stacks this many rows, the newest last
    has_rewards: bool = True  # else they are zeros, which only cloning can learn from
    has_gaps: bool = False  # some steps do not begin where the one before led, so whole episodes are not known
    columns: tuple[Column, ...] = ()  # of a table's observation
    state_names: tuple[Any, ...] = ()  # of a table. Its observations and actions are positions in these
    action_names: tuple[Any, ...] = ()
    inputs: Callable[[], Any] | None = None  # of a table: gives the R observations as a DataFrame, for a user's rule
    steps: np.ndarray | None = None  # [R]: the step that each row comes from, where the file has a row a step
    remarks: tuple[str, ...] = ()  # what the user should know of how it was read

    @classmethod
    def from_steps(
        cls,
        path: Path,
        place: Callable[[int], str],
        observations: np.ndarray,
        actions: np.ndarray,
        rewards: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        next_observations: np.ndarray | None = None,
        action_masks: np.ndarray | None = None,
        remarks: tuple[str, ...] = (),
        shows_next: np.ndarray | bool = True,
    ) -> Self:
        """Builds a raw log from arrays that have one row for each step, and adds the final row of each episode.

        An episode also stops at a step whose entry in `next_observations` differs from the next step's observation.
        `shows_next` is false for last steps whose entry in `next_observations` is blank.
        """
        count, stops = len(actions), terminated | truncated
        stops[-1] = True
        unmarked = np.zeros(0, int)
        if next_observations is not None:
            led_to, begun_at = next_observations[:-1], observations[1:]
            are_both_missing = (led_to != led_to) & (begun_at != begun_at)  # only NaN differs from itself
            jumps = ((led_to != begun_at) & ~are_both_missing).any(axis=tuple(range(1, observations.ndim)))
            unmarked = np.flatnonzero(jumps & ~stops[:-1])
            if len(unmarked):
                remarks += (
                    f"{len(unmarked):,} steps, the first at {place(unmarked[0] + 1)}, do not begin where the one "
                    "before led. Each is taken to begin an episode, which makes the log's episodes shorter.",
                )
            stops[unmarked] = True
        needs_final_row = terminated if next_observations is None else terminated | (stops & shows_next)
        steps = np.repeat(np.arange(count), 1 + needs_final_row)  # the step that each row comes from
        has_action = np.diff(steps, prepend=-1) > 0
        observations = observations.take(steps, axis=0)
        if next_observations is not None:
            observations = observations.astype(np.result_type(observations, next_observations), copy=False)
            observations[~has_action] = next_observations[needs_final_row]
        if action_masks is not None:
            action_masks = action_masks[steps].astype(bool)
            action_masks[~has_action] = True
        return cls(
            path,
            lambda row: place(steps[row]),
            observations,
            actions[steps],
            np.where(has_action, rewards[steps], 0.0),
            has_action,
            terminated[steps] & has_action,
            is_final=~has_action | (stops & ~needs_final_row)[steps],
            action_masks=action_masks,
            steps=steps,
            has_gaps=len(unmarked) > 0,
            remarks=remarks,
        )

    @property
    def headings(self) -> list[str]:
        return [column.name for column in self.columns]

    def refuse(self, wrong: np.ndarray, fault: Callable[[int], str]) -> None:
        """Raises an error at the first row that the mask `wrong` [R, …] marks, with the message `fault(row)`."""
        if wrong.any():
            row = int(np.unravel_index(wrong.argmax(), wrong.shape)[0])
            raise UserError(f"{self.path}, {self.place(row)}: {fault(row)}")
