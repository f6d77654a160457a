"""Computes in single precision what was computed in double."""

from __future__ import annotations

import numpy as np

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.model import model_of
from protosurgeon.ops import kinds
from protosurgeon.ops.dtypes import DType
from protosurgeon.rewrite.pipeline import graph_pass
from protosurgeon.support.wording import listing

_DOUBLE = DType("float64")
_SINGLE = DType("float32")


def computes_in_doubles(node: Node) -> bool:
    return node.attrs.get("T") == _DOUBLE and node.op != "Identity"


@graph_pass()
def narrow_doubles(graph: Graph) -> int:
    """Computes in float32 between the inputs and outputs, which keep their dtype.

    A graph with functions is left alone, and so is one with a constant that float32 cannot hold.
    """
    model = model_of(graph)
    if model is None or graph.library.reachable_from(node.proto for node in graph):
        return 0
    if not graph.find(where=computes_in_doubles):
        return 0
    inputs = graph.find(op=kinds.PLACEHOLDERS, where=_gives_doubles)
    declared = [graph.tensor(name) for name in model.interface.output_names()]
    outputs = dict.fromkeys(tensor.node for tensor in declared if tensor.dtype == _DOUBLE)
    if any(len(node.outputs) > 1 or node in inputs for node in outputs):
        return 0
    if any(_is_out_of_range(node) for node in graph.find(op="Const", where=_gives_doubles)):
        return 0

    changed = [node for node in graph if node not in inputs and _narrow(node)]
    for node in inputs:
        _narrow_after(node)
    for node in outputs:
        _widen_at(node)
    if inputs:
        model.notes.append(
            f"{listing(inputs)} will be cut to float32's 7 digits. Verify with real --feeds."
        )
    return len(changed)


def _gives_doubles(node: Node) -> bool:
    return bool(node.attrs["dtype"] == _DOUBLE)


def _is_out_of_range(constant: Node) -> bool:
    """Tells whether an epsilon would become zero, or a large number infinite."""
    value = constant.value
    peak = np.max(np.abs(value), where=np.isfinite(value), initial=0)
    limits = np.finfo(np.float32)
    return bool(0 < peak < limits.tiny or peak > limits.max)


def _narrow(node: Node) -> bool:
    """Puts float32 for float64 in a node's attrs, and tells whether it had any."""
    if node.op == "Const" and _gives_doubles(node):
        node.unchecked.become_constant(node.value, _SINGLE)
        return True
    changed = False
    with node.unchecked.editing() as proto:
        for attr in proto.attr.values():
            if attr.type == _DOUBLE.enum:
                attr.type = _SINGLE.enum
                changed = True
            for index, enum in enumerate(attr.list.type):
                if enum == _DOUBLE.enum:
                    attr.list.type[index] = _SINGLE.enum
                    changed = True
    return changed


def _narrow_after(placeholder: Node) -> None:
    """Makes the consumers of a float64 input read it as float32."""
    graph = placeholder.graph
    if placeholder.op == "PlaceholderWithDefault":
        default = graph.add_under(placeholder, "Cast", placeholder.input(0), DstT=_DOUBLE)
        placeholder.unchecked.become(placeholder.op, [default])
    narrowed = graph.add_under(placeholder, "Cast", placeholder, DstT=_SINGLE, name="float32")
    graph.unchecked.redirect({placeholder.output: narrowed.output}, spare=[narrowed])


def _widen_at(output: Node) -> None:
    """Makes a narrowed output give float64 again under its name."""
    graph = output.graph
    narrowed = graph.unchecked.duplicate(output, f"{output.name}/float32")
    graph.unchecked.redirect({output.output: narrowed.output})
    output.unchecked.become("Cast", [narrowed], DstT=_DOUBLE)
