"""The optional input through which an ONNX model takes the environment's action mask."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from qcade.onnx.tables import BATCH, MASK, OUTPUT, detach_output


def add_mask_input(graph: onnx.GraphProto, actions: int) -> None:
    """As `masked_argmax`: an illegal action gets −inf, and a legal one is finite, so the argmax is legal."""
    q, q_type = detach_output(graph, "mask.q"), graph.output[0].type.tensor_type.elem_type
    dtype = helper.tensor_dtype_to_np_dtype(q_type)
    for name, value in (("mask.lowest", np.finfo(dtype).min), ("mask.never", -np.inf)):
        graph.initializer.append(numpy_helper.from_array(np.array(value, dtype), name))
    mask_type = helper.make_tensor_type_proto(onnx.TensorProto.BOOL, [BATCH, actions])
    graph.input.append(helper.make_value_info(MASK, helper.make_optional_type_proto(mask_type)))

    def branch(name: str, *nodes: onnx.NodeProto) -> onnx.GraphProto:
        return helper.make_graph(nodes, name, [], [helper.make_tensor_value_info(name, q_type, [BATCH, actions])])

    masked = branch(
        "mask.applied",
        helper.make_node("OptionalGetElement", [MASK], ["mask.legal"]),
        helper.make_node("Max", [q, "mask.lowest"], ["mask.finite"]),
        helper.make_node("Where", ["mask.legal", "mask.finite", "mask.never"], ["mask.applied"]),
    )
    unmasked = branch("mask.absent", helper.make_node("Identity", [q], ["mask.absent"]))
    graph.node.append(helper.make_node("OptionalHasElement", [MASK], ["mask.given"]))
    graph.node.append(helper.make_node("If", ["mask.given"], [OUTPUT], then_branch=masked, else_branch=unmasked))
