"""Turns a cond into a select between the results of both branches, for runtimes that cannot branch."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import frames_of
from protosurgeon.graph.analyses.evaluation import KERNELS
from protosurgeon.graph.analyses.shapes.analysis import Shapes
from protosurgeon.graph.analyses.usage import SAME_SHAPE
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.control_flow.inline import copy_body
from protosurgeon.rewrite.pipeline import graph_pass

_FAIL_ON_VALUES = {
    "Gather",
    "GatherV2",
    "Slice",
    "StridedSlice",
    "Range",
    "Div",
    "FloorDiv",
    "FloorMod",
}
_FAIL_ON_SIZES = {"BroadcastTo", "Fill", "Pad", "Reshape", "Split", "Squeeze", "Tile", "Unpack"}
_CANNOT_FAIL = KERNELS - _FAIL_ON_VALUES - _FAIL_ON_SIZES
_CANNOT_FAIL |= kinds.IDENTITIES | {"Const", "Switch", "Merge", "Conv2D", "Softmax", "Relu6"}
"""A cond may be there to keep its branch from the inputs that it fails on."""
_ON_SIZES = {
    "Equal",
    "NotEqual",
    "Greater",
    "GreaterEqual",
    "Less",
    "LessEqual",
    "LogicalAnd",
    "LogicalNot",
    "LogicalOr",
}
_ON_SIZES |= {
    "Add",
    "AddV2",
    "All",
    "Any",
    "Cast",
    "Gather",
    "GatherV2",
    "Identity",
    "Prod",
    "StridedSlice",
    "Sub",
}
"""What a question about sizes is made of."""
_ROW_WISE = SAME_SHAPE | {
    "Abs",
    "BiasAdd",
    "Exp",
    "Neg",
    "Relu",
    "Relu6",
    "Sigmoid",
    "Sin",
    "Square",
    "Tanh",
}


def _may_always_run(nodes: Iterable[Node], predicates: Iterable[Tensor]) -> bool:
    """What cannot fail, or has sizes that are all known to fit."""
    asked = walks.reach(
        (tensor.node for tensor in predicates), lambda node: node.producers * (node.op in _ON_SIZES)
    )
    guards_sizes = any(node.op in kinds.SHAPE_READERS for node in asked)

    def is_safe(node: Node) -> bool:
        may_clash = (
            guards_sizes
            and node.op in KERNELS
            and sum(tensor.shape != () for tensor in node.inputs) > 1
        )
        return _has_fixed_sizes(node) if node.op in _FAIL_ON_SIZES or may_clash else True

    return all(
        (node.op in _CANNOT_FAIL or node.op in _FAIL_ON_SIZES) and is_safe(node) for node in nodes
    )


def _has_fixed_sizes(node: Node) -> bool:
    return all(shapes.size(tensor.shape) is not None for tensor in (*node.inputs, *node.outputs))


def _same_shape(a: Tensor, b: Tensor, known: Shapes) -> bool:
    """Known to be the same, or at least but for the batch of inputs that both come from."""
    return (
        known[a] is not None
        and known[a] == known[b]
        and (shapes.size(known[a]) is not None or _shaped_by(a) == _shaped_by(b))
    )


def _shaped_by(tensor: Tensor) -> Tensor:
    """The tensor further up that has the same first size, since only rows are mapped from there on."""
    while True:
        tensor = walks.origin(tensor)
        varying = [
            source for source in tensor.node.inputs if walks.origin(source).node.op != "Const"
        ]
        if len(varying) != 1 or tensor.node.op not in _ROW_WISE:
            return tensor
        tensor = varying[0]


@graph_pass(kinds.SWITCHES)
def select_for_merge(graph: Graph) -> int:
    """For TensorFlow 1 conds outside loops. It changes all of them or, where one cannot be changed, none."""
    places, known = graph.analyses.places, graph.analyses.shapes
    flow = [node for node in graph.find(op=("Switch", "Merge")) if not frames_of(node)]
    gated = [node for node in graph if places[node].gates and not places[node].frames]
    choices = {}
    for merge in (node for node in flow if node.op == "Merge"):
        own = [
            [gate for gate in places[tensor].gates if gate not in places[merge].gates]
            for tensor in merge.inputs
        ]
        if (
            len(own) != 2
            or not all(own)
            or own[0][0].predicate.dtype != "bool"
            or Tensor(merge, 1).consumers
            or not _same_shape(merge.inputs[0], merge.inputs[1], known)
        ):
            return 0
        choices[merge] = own[0][0]
    if (
        not _may_always_run(gated, (gate.predicate for gate in choices.values()))
        or any(node.is_exposed for node in gated)
        or len(flow) < len(graph.find(op="Merge"))
    ):
        return 0
    for merge, (predicate, port, _) in choices.items():
        merge.unchecked.become("SelectV2", [predicate, *merge.inputs[:: 1 if port else -1]])
    for switch in (node for node in flow if node.op == "Switch"):
        graph.unchecked.redirect({Tensor(switch, 1): Tensor(switch, 0)})
        switch.unchecked.become("Identity", switch.inputs[:1])
    return len(choices)


@graph_pass(kinds.IFS)
def select_for_if(graph: Graph) -> int:
    """For an If whose branches give the same shapes."""
    known, changed = graph.analyses.shapes, 0
    for node in graph.find(op=kinds.IFS):
        predicate, *arguments = node.inputs
        bodies = [callee.function.body for callee in calls.callees(node)]
        if (
            predicate.dtype != "bool"
            or predicate.shape != ()
            or not all(_may_always_run(b.operations(), [predicate]) for b in bodies)
        ):
            continue
        otherwise, then = (copy_body(body, graph, arguments, node.name).results for body in bodies)
        if then and all(_same_shape(a, b, known) for a, b in zip(then, otherwise, strict=True)):
            name = f"{node.name}/select"
            results = [
                graph.add("SelectV2", predicate, a, b, name=graph.unique_name(name))
                for a, b in zip(then, otherwise, strict=True)
            ]
            controls = node.controls
            node.unchecked.reset().become("IdentityN", results).controls = controls
            changed += 1
    return changed
