"""Describes the inputs of a policy's ONNX model, and makes random samples of them."""

from typing import Any, NamedTuple

import numpy as np

from qcade.runs.loading import TrainedPolicy
from qcade_core.spaces import Spaces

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
    spaces, inputs = policy.spaces, []
    if policy.config.env or spaces.frames > 1 or not spaces.headings:
        return []
    for column in spaces.columns:
        codes: dict[Any, int] = {name: place for place, name in enumerate(spaces.state_names)}
        dtype = column.dtype
        if spaces.state_names:
            dtype = "string" if isinstance(spaces.state_names[0], str) else "int64"
        elif dtype == "string":
            codes = {name: int(column.encode(name)) for name in (*column.categories, *[""] * (spaces.kind == "vector"))}
        elif dtype == "float32" and spaces.kind == "discrete":
            dtype = "int64"
        inputs.append(ColumnInput(column.name + "_" * (column.name in _OWN_NAMES), dtype, codes))
    return inputs


def model_inputs(spaces: Spaces) -> dict[str, Spaces]:
    """Returns the ONNX model's observation inputs by name. Each part of a Dict or Tuple is usually its own input."""
    if spaces.kind != "mixed":
        return {"observations": spaces}
    return {f"observations.{part.name}": part.stacked(spaces.frames) for part in spaces.parts}


def sample_inputs(spaces: Spaces, count: int) -> dict[str, np.ndarray]:
    return {name: _sample(part, count) for name, part in model_inputs(spaces).items()}


def _sample(spaces: Spaces, count: int) -> np.ndarray:
    """Returns `count` random observations. It needs no environment, since the user may not have passed one."""
    random, shape = np.random.default_rng(0), (count, *spaces.shape)
    if spaces.kind == "discrete":
        return (random.integers(spaces.sizes, size=(count, len(spaces.sizes))) + spaces.starts).reshape(shape)
    if spaces.dtype == "uint8":
        return random.integers(256, size=shape, dtype=np.uint8)
    return random.standard_normal(shape, np.float32)
