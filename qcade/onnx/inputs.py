"""Describes the inputs of a policy's ONNX model, and makes random samples of them."""

from typing import Any, NamedTuple

import numpy as np

from qcade.runs.loading import TrainedPolicy
from qcade_core.observation_space import ObservationSpace

NEXT_MEMORY = "next_memory"  # the second output, for a policy with memory
_OWN_NAMES = ("q_values", "logits", "action_mask")


class ColumnInput(NamedTuple):
    name: str
    dtype: str
    codes: dict[Any, int]  # the number that stands for each name; none for a column of numbers


class Normaliser(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray


def final_normaliser(statistics: list[dict[str, Any]]) -> Normaliser | None:
    """Returns the statistics of the NormalizeObservation wrapper whose output the policy sees, if there is one."""
    for entry in statistics:
        if entry.get("is_last"):
            variance = np.array(entry["var"], np.float32)
            return Normaliser(np.array(entry["mean"], np.float32), np.sqrt(variance + np.float32(entry["epsilon"])))
    return None


def column_inputs(policy: TrainedPolicy) -> list[ColumnInput]:
    """Returns an input for each column of the table that the policy learned from, or [] if it takes observations."""
    space, inputs = policy.spaces, []
    if policy.config.env or space.observation.frames > 1 or not space.headings:
        return []
    for column in space.observation.columns:
        codes: dict[Any, int] = {name: place for place, name in enumerate(space.observation.state_names)}
        dtype = column.dtype
        if space.observation.state_names:
            dtype = "string" if isinstance(space.observation.state_names[0], str) else "int64"
        elif dtype == "string":
            codes = {
                name: int(column.encode(name))
                for name in (*column.categories, *[""] * (space.observation.kind == "vector"))
            }
        elif dtype == "float32" and space.observation.kind == "discrete":
            dtype = "int64"
        inputs.append(ColumnInput(column.name + "_" * (column.name in _OWN_NAMES), dtype, codes))
    return inputs


def model_inputs(space: ObservationSpace) -> dict[str, ObservationSpace]:
    """Returns the ONNX model's observation inputs by name. Each part of a Dict or Tuple is usually its own input."""
    if space.kind != "mixed":
        return {"observations": space}
    return {f"observations.{part.name}": part.stacked(space.frames) for part in space.parts}


def sample_inputs(space: ObservationSpace, count: int) -> dict[str, np.ndarray]:
    return {name: _sample(part, count) for name, part in model_inputs(space).items()}


def memory_inputs(policy: TrainedPolicy, count: int) -> dict[str, np.ndarray]:
    """Returns samples of the inputs that follow the observations, in a `Recall`'s order. None without memory."""
    if not policy.has_memory:
        return {}
    random = np.random.default_rng(0)
    return {
        "memory": random.uniform(-1, 1, (count, policy.network.memory.state_size)).astype(np.float32),
        "last_action": random.integers(-1, policy.spaces.action.count, count),
        "last_reward": random.standard_normal(count, np.float32) * np.float32(policy.reward_unit or 1),
    }


def _sample(space: ObservationSpace, count: int) -> np.ndarray:
    """Returns `count` random observations. It needs no environment, since the user may not have passed one."""
    random, shape = np.random.default_rng(0), (count, *space.shape)
    if space.kind == "discrete":
        return (random.integers(space.sizes, size=(count, len(space.sizes))) + space.starts).reshape(shape)
    if space.dtype == "uint8":
        return random.integers(256, size=shape, dtype=np.uint8)
    return random.standard_normal(shape, np.float32)
