"""Pairs a task's observation space with its action space, and converts the pair to and from a checkpoint's JSON."""

import dataclasses
from typing import Any, Self

from qcade_core.action_space import ActionSpace
from qcade_core.observation_space import ObservationSpace

# A checkpoint holds both spaces in one flat table, with these keys for the fields of the action space.
_ACTION_KEYS = {field.name: f"action_{field.name}" for field in dataclasses.fields(ActionSpace)}
_ACTION_KEYS |= {"count": "actions", "first": "first_action"}


@dataclasses.dataclass(frozen=True)
class Spaces:
    """Holds the observation space and the action space of one task or policy."""

    observation: ObservationSpace
    action: ActionSpace

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        stored = {name: values[key] for name, key in _ACTION_KEYS.items() if key in values}
        action: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(ObservationSpace.from_dict(values), ActionSpace(**action))

    def to_dict(self) -> dict[str, Any]:
        action = {key: getattr(self.action, name) for name, key in _ACTION_KEYS.items()}
        return dataclasses.asdict(self.observation) | action

    def with_observation(self, **changes: Any) -> Self:
        return dataclasses.replace(self, observation=dataclasses.replace(self.observation, **changes))

    def with_action(self, **changes: Any) -> Self:
        return dataclasses.replace(self, action=dataclasses.replace(self.action, **changes))

    def stacked(self, frames: int) -> Self:
        return dataclasses.replace(self, observation=self.observation.stacked(frames))

    def unstacked(self) -> Self:
        return dataclasses.replace(self, observation=self.observation.unstacked())

    def fits(self, other: "Spaces") -> bool:
        """Returns whether a policy for `other` can play here: both have the same shapes, ranges and actions."""
        return self.outline == other.outline

    @property
    def outline(self) -> str:
        """Both spaces in words, for an error message."""
        return f"observations {self.observation.outline} and {self.action.outline} actions"

    @property
    def table_size(self) -> str:
        """The size of a Q-table for these spaces, in words."""
        return f"{self.observation.states:,} states × {self.action.count:,} actions"

    @property
    def headings(self) -> list[str]:
        """The names of the columns that a policy learned from a table takes, in order."""
        return self.observation.headings
