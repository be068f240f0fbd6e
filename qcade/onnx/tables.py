"""Look-ups by discrete observation, as ONNX: a table of Q-values, or the action masks that a network has seen."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qcade_core.task import Spaces

OPSET = 18
INPUT, MASK, OUTPUT, BATCH = "observations", "action_mask", "q_values", "batch"


def table_model(spaces: Spaces, table: np.ndarray) -> onnx.ModelProto:
    """Keeps the table's precision: rounding could turn a near tie into another action."""
    q_type = helper.np_dtype_to_tensor_dtype(table.dtype)
    graph = helper.make_graph(
        [],
        "table",
        [helper.make_tensor_value_info(INPUT, onnx.TensorProto.INT64, [BATCH, *spaces.shape])],
        [helper.make_tensor_value_info(OUTPUT, q_type, [BATCH, spaces.actions])],
    )
    _add_lookup(graph, spaces, table, OUTPUT)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)], producer_name="qcade")


def add_known_masks(graph: onnx.GraphProto, spaces: Spaces, action_masks: np.ndarray) -> None:
    """Makes the output −inf for the actions that `action_masks` [states, actions] marks illegal."""
    q = detach_output(graph, "lookup.q")
    _add_lookup(graph, spaces, action_masks.astype(bool), "lookup.legal")
    graph.initializer.append(numpy_helper.from_array(np.array(-np.inf, np.float32), "lookup.never"))
    graph.node.append(helper.make_node("Where", ["lookup.legal", q, "lookup.never"], [OUTPUT]))


def detach_output(graph: onnx.GraphProto, name: str) -> str:
    """Renames the Q-values so far, so that a further node can be the output."""
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [name if old == OUTPUT else old for old in names]
    return name


def _add_lookup(graph: onnx.GraphProto, spaces: Spaces, table: np.ndarray, output: str) -> None:
    """`Spaces.state_index`, then the table's row.

    A part out of range would select some other state, so it is sent past the table's end, which is an error.
    """
    constants = {
        "table": table,
        "flat": np.array([-1, len(spaces.sizes)], np.int64),
        "starts": np.array(spaces.starts, np.int64),
        "sizes": np.array(spaces.sizes, np.int64),
        "strides": np.array([math.prod(spaces.sizes[i + 1 :]) for i in range(len(spaces.sizes))], np.int64),
        "past_end": np.array(spaces.states, np.int64),
        "axis": np.array([1], np.int64),
    }
    graph.initializer.extend(numpy_helper.from_array(v, f"lookup.{name}") for name, v in constants.items())

    def node(operator: str, inputs: list[str], result: str, **attributes: int) -> None:
        def full(name: str) -> str:
            return name if name in (INPUT, output) else f"lookup.{name}"

        graph.node.append(helper.make_node(operator, [*map(full, inputs)], [full(result)], **attributes))  # type: ignore[arg-type]

    node("Reshape", [INPUT, "flat"], "raw")
    node("Sub", ["raw", "starts"], "parts")
    node("Mod", ["parts", "sizes"], "wrapped")
    node("Equal", ["parts", "wrapped"], "in_range")
    node("Where", ["in_range", "parts", "past_end"], "checked")
    node("Mul", ["checked", "strides"], "terms")
    node("ReduceSum", ["terms", "axis"], "state", keepdims=0)
    node("Gather", ["table", "state"], output)
