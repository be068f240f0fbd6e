"""What a policy's ONNX model takes, and samples of it."""

from typing import Any, NamedTuple

import numpy as np

from qcade.runs.loading import TrainedPolicy
from qcade_core.spaces import Spaces

_OWN_NAMES = ("q_values", "logits", "action_mask")


class ColumnInput(NamedTuple):
    name: str
    dtype: str
    codes: dict[Any, int]  # the number that stands for each name; none for a column of numbers


def column_inputs(policy: TrainedPolicy) -> list[ColumnInput]:
    """One for each column of the policy's table. None where it takes an environment's observations, or a stack."""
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
    """By name. Each part of a mixed observation is an input of its own."""
    if spaces.kind != "mixed":
        return {"observations": spaces}
    return {f"observations.{part.name}": part.stacked(spaces.frames) for part in spaces.parts}


def sample_inputs(spaces: Spaces, count: int) -> dict[str, np.ndarray]:
    return {name: sample_observations(part, count) for name, part in model_inputs(spaces).items()}


def encoded_inputs(spaces: Spaces, inputs: dict[str, np.ndarray], count: int) -> np.ndarray:
    return spaces.join(list(inputs.values()), (count,)) if spaces.kind == "mixed" else inputs["observations"]


def sample_observations(spaces: Spaces, count: int) -> np.ndarray:
    """Made without the environment, which may be code that the user has not handed back."""
    random, shape = np.random.default_rng(0), (count, *spaces.shape)
    if spaces.kind == "discrete":
        return (random.integers(spaces.sizes, size=(count, len(spaces.sizes))) + spaces.starts).reshape(shape)
    if spaces.dtype == "uint8":
        return random.integers(256, size=shape, dtype=np.uint8)
    return random.standard_normal(shape, np.float32)
