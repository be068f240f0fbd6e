"""Gives an ONNX model one named input for each column of the table that its policy was learned from."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from qcade.onnx.graphs import BATCH, add_node, whole_numbers
from qcade.onnx.inputs import ColumnInput
from qcade_core.observation_space import ObservationSpace

_ML = "ai.onnx.ml"
_TYPES = {
    "float32": TensorProto.FLOAT,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
    "string": TensorProto.STRING,
}


def with_column_inputs(model: onnx.ModelProto, space: ObservationSpace, columns: list[ColumnInput]) -> onnx.ModelProto:
    """Returns the model with one input of shape [batch] for each column, in place of its single input."""
    model = onnx.compose.add_prefix(model, "qcade.", rename_functions=False)  # so that no column's name clashes
    graph, cells = model.graph, []
    whole, network_nodes = graph.input.pop(0), list(graph.node)
    graph.ClearField("node")
    graph.name = "columns"  # which keeps the new nodes' names apart from the old ones
    for name, dtype, codes in columns:
        graph.input.append(helper.make_tensor_value_info(name, _TYPES[dtype], [BATCH]))
        cell = name
        if codes:
            # A category that the log never had is sent past the end of the codes, which makes it an error.
            keys = {"keys_strings" if dtype == "string" else "keys_int64s": list(codes)}
            places = {"values_int64s": range(len(codes)), "default_int64": len(codes)}
            place = add_node(graph, "LabelEncoder", name, domain=_ML, **keys, **places)
            cell = add_node(graph, "Gather", whole_numbers(list(codes.values())), place)
        number = add_node(graph, "Cast", cell, to=whole.type.tensor_type.elem_type)
        cells.append(add_node(graph, "Unsqueeze", number, whole_numbers([1])))
    rows = add_node(graph, "Reshape", add_node(graph, "Concat", *cells, axis=1), whole_numbers([-1, *space.shape]))
    graph.node.extend([helper.make_node("Identity", [rows], [whole.name]), *network_nodes])
    if any(column.codes for column in columns):
        model.opset_import.append(helper.make_opsetid(_ML, 2))
    return model


def sample_columns(columns: list[ColumnInput], observations: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Returns test inputs by column name, made from random `observations`, and the same rows as the policy's input."""
    inputs, encoded = {}, observations.reshape(len(observations), -1).copy()
    for place, (name, dtype, codes) in enumerate(columns):
        turns = np.arange(len(encoded)) % (len(codes) or 2)
        if codes or dtype == "bool":
            encoded[:, place] = np.array(list(codes.values()))[turns] if codes else turns
        cells = np.array(list(codes), object)[turns] if codes else encoded[:, place]
        inputs[name] = cells.astype(object if dtype == "string" else dtype)
    return inputs, encoded.reshape(observations.shape)
