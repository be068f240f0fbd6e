"""Gives the ONNX model of a policy that was learned from a table an input for each column, under its name."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from qcade.onnx.inputs import ColumnInput
from qcade.onnx.tables import BATCH
from qcade_core.spaces import Spaces

_PREFIX = "qcade."  # on the model's own names, which a column must not clash with
_ML = "ai.onnx.ml"
_TYPES = {
    "float32": TensorProto.FLOAT,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
    "string": TensorProto.STRING,
}


def with_column_inputs(model: onnx.ModelProto, spaces: Spaces, columns: list[ColumnInput]) -> onnx.ModelProto:
    """Replaces the model's one input, [batch, columns], by one of shape [batch] for each column."""
    model = onnx.compose.add_prefix(model, _PREFIX, rename_outputs=False, rename_functions=False)
    graph, nodes, cells = model.graph, list[onnx.NodeProto](), []
    whole = graph.input.pop(0)

    def constant(value: np.ndarray) -> str:
        graph.initializer.append(numpy_helper.from_array(value, f"{_PREFIX}constants.{len(graph.initializer)}"))
        return graph.initializer[-1].name

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"{_PREFIX}columns.{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    axis = constant(np.array([1], np.int64))
    for name, dtype, codes in columns:
        graph.input.append(helper.make_tensor_value_info(name, _TYPES[dtype], [BATCH]))
        cell = name
        if codes:
            # A name that the log never had is sent past the end of the codes, which is an error.
            keys = {"keys_strings" if dtype == "string" else "keys_int64s": list(codes)}
            place = node(
                "LabelEncoder", name, domain=_ML, **keys, values_int64s=range(len(codes)), default_int64=len(codes)
            )
            cell = node("Gather", constant(np.array(list(codes.values()), np.int64)), place)
        cells.append(node("Unsqueeze", node("Cast", cell, to=whole.type.tensor_type.elem_type), axis))
    shape = constant(np.array([-1, *spaces.shape], np.int64))
    nodes.append(helper.make_node("Reshape", [node("Concat", *cells, axis=1), shape], [whole.name]))
    nodes += graph.node
    graph.ClearField("node")
    graph.node.extend(nodes)
    if any(column.codes for column in columns):
        model.opset_import.append(helper.make_opsetid(_ML, 2))
    return model


def sample_columns(columns: list[ColumnInput], observations: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Inputs by name, made from random observations [B, …], and the observations that they stand for."""
    inputs, encoded = {}, observations.reshape(len(observations), -1).copy()
    for place, (name, dtype, codes) in enumerate(columns):
        turns = np.arange(len(encoded)) % (len(codes) or 2)
        if codes or dtype == "bool":
            encoded[:, place] = np.array(list(codes.values()))[turns] if codes else turns
        cells = np.array(list(codes), object)[turns] if codes else encoded[:, place]
        inputs[name] = cells.astype(object if dtype == "string" else dtype)
    return inputs, encoded.reshape(observations.shape)
