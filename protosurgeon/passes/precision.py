"""Computes in single precision what was computed in double."""

from __future__ import annotations

import numpy as np

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.graph.tensor_protos import Array
from protosurgeon.model.model import model_of
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.support.wording import listing

_DOUBLE, _SINGLE = DType("float64"), DType("float32")


def computes_in_doubles(node: Node) -> bool:
    return node.attrs.get("T") == _DOUBLE and node.op != "Identity"


def _is_out_of_range(value: Array) -> bool:
    """Whether an epsilon would become zero, or a large number infinite."""
    peak, single = np.max(np.abs(value), where=np.isfinite(value), initial=0), np.finfo(np.float32)
    return bool(0 < peak < single.tiny or peak > single.max)


@graph_pass()
def narrow_doubles(graph: Graph) -> int:
    """Inputs and outputs keep their dtype. A graph with functions, or a constant out of range, is left alone."""
    model = model_of(graph)
    if model is None or graph.library.reachable_from(node.proto for node in graph):
        return 0
    if not graph.find(where=computes_in_doubles):
        return 0
    outputs = [
        tensor for tensor in map(graph.tensor, model.outputs.values()) if tensor.dtype == _DOUBLE
    ]
    fed = graph.find(op=kinds.PLACEHOLDERS, where=lambda node: node.attrs["dtype"] == _DOUBLE)
    if any(len(tensor.node.outputs) > 1 or tensor.node in fed for tensor in outputs):
        return 0
    if graph.find(
        op="Const",
        where=lambda node: node.attrs["dtype"] == _DOUBLE and _is_out_of_range(node.value),
    ):
        return 0
    changed = 0
    for node in graph.find(where=lambda node: node not in fed):
        if node.op == "Const" and node.attrs["dtype"] == _DOUBLE:
            changed += bool(node.unchecked.become_constant(node.value, _SINGLE))
        with node.unchecked.editing() as proto:
            for value in proto.attr.values():
                if value.type == _DOUBLE.enum:
                    value.type, changed = _SINGLE.enum, changed + 1
                elif _DOUBLE.enum in value.list.type:
                    value.list.type[:] = [
                        _SINGLE.enum if enum == _DOUBLE.enum else enum for enum in value.list.type
                    ]
    if fed:
        model.notes.append(
            f"{listing(fed)} will be cut to float32's 7 digits. Verify with real --feeds."
        )
    for node in fed:
        if node.op == "PlaceholderWithDefault":
            node.unchecked.become(
                node.op, [graph.add_under(node, "Cast", node.inputs[0], DstT=_DOUBLE)]
            )
        narrowed = graph.add_under(node, "Cast", node, DstT=_SINGLE, name="float32")
        graph.unchecked.redirect({node.output: narrowed.output}, spare=[narrowed])
    for node in dict.fromkeys(tensor.node for tensor in outputs):
        narrow = graph.unchecked.duplicate(node, f"{node.name}/float32")
        graph.unchecked.redirect({Tensor(node, 0): narrow.output})
        node.unchecked.become("Cast", [narrow], DstT=_DOUBLE)
    return changed
