"""Puts Gymnasium's NormalizeObservation inside an ONNX model, with the statistics that training ended on."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    import onnx


class Normaliser(NamedTuple):
    mean: np.ndarray
    deviation: np.ndarray

    def apply(self, observations: np.ndarray) -> np.ndarray:
        return (observations - self.mean) / self.deviation

    def undo(self, observations: np.ndarray) -> np.ndarray:
        return observations * self.deviation + self.mean


def final_normaliser(statistics: list[dict[str, Any]]) -> Normaliser | None:
    """The NormalizeObservation whose output the policy sees, if there is one. `statistics` are a checkpoint's."""
    for entry in statistics:
        if entry.get("is_last"):
            variance = np.array(entry["var"], np.float32)
            return Normaliser(np.array(entry["mean"], np.float32), np.sqrt(variance + np.float32(entry["epsilon"])))
    return None


def add_normaliser(graph: "onnx.GraphProto", normaliser: Normaliser) -> None:
    """Makes the graph normalise its first input before anything reads it."""
    from onnx import helper, numpy_helper

    raw = graph.input[0].name
    for node in graph.node:
        node.input[:] = ["normaliser.output" if name == raw else name for name in node.input]
    for name, value in normaliser._asdict().items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), f"normaliser.{name}"))
    graph.node.insert(0, helper.make_node("Sub", [raw, "normaliser.mean"], ["normaliser.centred"]))
    graph.node.insert(1, helper.make_node("Div", ["normaliser.centred", "normaliser.deviation"], ["normaliser.output"]))
