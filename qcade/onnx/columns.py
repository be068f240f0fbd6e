"""Gives the ONNX model of a policy that was learned from a table an input for each column, under its name."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from qcade.onnx.tables import BATCH
from qcade_core.columns import Column
from qcade_core.spaces import Spaces

_PREFIX = "qcade."  # on the model's own names, which a column must not clash with
_ML = "ai.onnx.ml"


def with_column_inputs(model: onnx.ModelProto, spaces: Spaces) -> onnx.ModelProto:
    """Replaces the model's one input, [batch, columns], by one of shape [batch] for each column."""
    model = onnx.compose.add_prefix(model, _PREFIX, rename_outputs=False, rename_functions=False)
    graph, nodes, cells = model.graph, [], []
    whole = graph.input.pop(0)

    def constant(name: str, value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, f"{_PREFIX}columns.{name}"))
        return graph.initializer[-1].name

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{_PREFIX}columns.{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    axis = constant("axis", np.array([1], np.int64))
    for place, column in enumerate(spaces.columns):
        kind = {"float32": TensorProto.FLOAT, "bool": TensorProto.BOOL, "string": TensorProto.STRING}[column.dtype]
        graph.input.append(helper.make_tensor_value_info(column.name, kind, [BATCH]))
        cell = column.name
        if kind == TensorProto.STRING:
            names = list(dict.fromkeys([*column.categories, ""]))
            # A category that the log never had is sent past the end of the codes, which is an error.
            table = {"keys_strings": names, "values_int64s": range(len(names)), "default_int64": len(names)}
            codes = constant(f"codes{place}", np.array([column.encode(name) for name in names], np.float32))
            cell = node("Gather", codes, node("LabelEncoder", cell, domain=_ML, **table))
        cells.append(node("Unsqueeze", node("Cast", cell, to=whole.type.tensor_type.elem_type), axis))
    nodes.append(helper.make_node("Concat", cells, [whole.name], axis=1))
    nodes += graph.node
    graph.ClearField("node")
    graph.node.extend(nodes)
    model.opset_import.append(helper.make_opsetid(_ML, 2))
    return model


def sample_columns(spaces: Spaces, observations: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Inputs by name, made from random observations [B, columns], and the observations that they stand for."""
    inputs, encoded = {}, observations.copy()
    for place, column in enumerate(spaces.columns):
        if column.categories:
            encoded[:, place] = np.arange(len(encoded)) % len(column.categories)
        inputs[column.name] = _cells(column, encoded[:, place])
    return inputs, encoded


def _cells(column: Column, numbers: np.ndarray) -> np.ndarray:
    if column.dtype == "string":
        return np.array(column.categories, object)[numbers.astype(int)]
    return numbers.astype(column.dtype)
