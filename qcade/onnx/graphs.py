"""Builds the parts of an ONNX graph that do not come from a network: table look-ups and action masks."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qcade_core.observation_space import ObservationSpace
from qcade_core.spaces import Spaces

OPSET = 18
INPUT, MASK, BATCH = "observations", "action_mask", "batch"


def add_node(graph: onnx.GraphProto, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
    """Appends a node to the graph, and returns the name of its output. An array among `inputs` becomes a constant."""
    output, names = f"qcade.{graph.name}.{len(graph.node)}", []
    for place, value in enumerate(inputs):
        names.append(value if isinstance(value, str) else f"{output}.{place}")
        if not isinstance(value, str):
            graph.initializer.append(numpy_helper.from_array(value, names[-1]))
    graph.node.append(helper.make_node(operator, names, [output], **attributes))
    return output


def whole_numbers(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def table_model(spaces: Spaces, table: np.ndarray) -> onnx.ModelProto:
    """Returns an ONNX model that looks up Q-values in `table`, unrounded, since rounding could change the argmax."""
    observations = helper.make_tensor_value_info(INPUT, onnx.TensorProto.INT64, [BATCH, *spaces.observation.shape])
    graph = helper.make_graph([], "table", [observations], [])
    q, q_type = _add_lookup(graph, spaces.observation, table), helper.np_dtype_to_tensor_dtype(table.dtype)
    graph.output.append(helper.make_tensor_value_info(q, q_type, [BATCH, spaces.action.count]))
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="qcade")


def add_known_masks(graph: onnx.GraphProto, spaces: Spaces, action_masks: np.ndarray) -> None:
    """Makes the graph's output −inf for the actions that `action_masks` [states, actions] marks illegal."""
    legal = _add_lookup(graph, spaces.observation, action_masks.astype(bool))
    graph.output[0].name = add_node(graph, "Where", legal, graph.output[0].name, np.array(-np.inf, np.float32))


def add_mask_input(graph: onnx.GraphProto, actions: int) -> None:
    """Adds the optional `action_mask` input. With a mask, illegal actions get −inf and legal ones a finite value."""
    q, q_type = graph.output[0].name, graph.output[0].type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(q_type)
    mask_type = helper.make_tensor_type_proto(onnx.TensorProto.BOOL, [BATCH, actions])
    graph.input.append(helper.make_value_info(MASK, helper.make_optional_type_proto(mask_type)))

    masked, unmasked = helper.make_graph([], "masked", [], []), helper.make_graph([], "unmasked", [], [])
    finite = add_node(masked, "Max", q, np.array(np.finfo(dtype).min, dtype))
    add_node(masked, "Where", add_node(masked, "OptionalGetElement", MASK), finite, np.array(-np.inf, dtype))
    add_node(unmasked, "Identity", q)
    for branch in (masked, unmasked):
        branch.output.append(helper.make_tensor_value_info(branch.node[-1].output[0], q_type, [BATCH, actions]))
    is_given = add_node(graph, "OptionalHasElement", MASK)
    graph.output[0].name = add_node(graph, "If", is_given, then_branch=masked, else_branch=unmasked)


def rename_output(graph: onnx.GraphProto, name: str) -> None:
    graph.node.append(helper.make_node("Identity", [graph.output[0].name], [name]))
    graph.output[0].name = name


def _add_lookup(graph: onnx.GraphProto, space: ObservationSpace, table: np.ndarray) -> str:
    """Adds nodes that select each discrete observation's row of `table`, and returns the name of the rows."""
    sizes = space.sizes
    flat = add_node(graph, "Reshape", INPUT, whole_numbers([-1, len(sizes)]))
    parts = add_node(graph, "Sub", flat, whole_numbers(space.starts))
    in_range = add_node(graph, "Equal", parts, add_node(graph, "Mod", parts, whole_numbers(sizes)))
    # A number out of range would select some other state. Sending it past the table's end makes it an error.
    checked = add_node(graph, "Where", in_range, parts, whole_numbers(space.states))
    terms = add_node(graph, "Mul", checked, whole_numbers([math.prod(sizes[i + 1 :]) for i in range(len(sizes))]))
    return add_node(graph, "Gather", table, add_node(graph, "ReduceSum", terms, whole_numbers([1]), keepdims=0))
