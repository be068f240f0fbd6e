"""Look-ups by discrete observation, as ONNX: a table of Q-values, or a network's action masks."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qcade_core.task import Spaces

OPSET = 18
INPUT, OUTPUT, BATCH = "observations", "q_values", "batch"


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


def add_masks(graph: onnx.GraphProto, spaces: Spaces, offered: np.ndarray) -> None:
    """Gives the graph a new output, which is −inf for the actions that are not on offer."""
    _add_lookup(graph, spaces, offered.astype(bool), "lookup.offered")
    graph.initializer.append(numpy_helper.from_array(np.array(-np.inf, np.float32), "lookup.never"))
    graph.node.append(helper.make_node("Where", ["lookup.offered", graph.output[0].name, "lookup.never"], [OUTPUT]))
    graph.output[0].name = OUTPUT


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
