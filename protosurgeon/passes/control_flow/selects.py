"""Turns a cond into a select between both its results, for runtimes that cannot branch."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import Gate, frames_of, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.control_flow.inline import copy_body
from protosurgeon.rewrite.pipeline import graph_pass

_ON_SIZES = kinds.COMPARISONS.union(
    kinds.LOGICAL,
    kinds.ARITHMETIC,
    kinds.GATHERS,
    kinds.IDENTITIES,
    {"Cast", "Prod", "StridedSlice"},
)
"""The ops that a question about sizes is made of."""


@graph_pass(kinds.SWITCHES)
def select_for_merge(graph: Graph) -> int:
    """Turns all TensorFlow 1 conds into selects, or none where one cannot be or lies in a loop."""
    choices = {}
    for merge in graph.find(op="Merge"):
        gate = _gate_to_select_by(merge)
        if gate is None:
            return 0
        choices[merge] = gate
    gated = [node for node in graph if place_of(node).gates and not frames_of(node)]
    predicates = [gate.predicate for gate in choices.values()]
    if any(node.is_exposed for node in gated) or not _may_always_run(gated, predicates):
        return 0
    switches = graph.find(op="Switch", where=lambda node: not frames_of(node))
    for merge, gate in choices.items():
        first, second = merge.inputs
        if_true, if_false = (first, second) if gate.port else (second, first)
        merge.unchecked.become("SelectV2", [gate.predicate, if_true, if_false])
    for switch in switches:
        graph.unchecked.redirect({Tensor(switch, 1): Tensor(switch, 0)})
        switch.unchecked.become("Identity", [switch.input(0)])
    return len(choices)


def _gate_to_select_by(merge: Node) -> Gate | None:
    """Returns the condition under which a Merge takes its first input, if a select can do that."""
    if frames_of(merge) or len(merge.inputs) != 2 or Tensor(merge, 1).consumers:
        return None
    around = place_of(merge).gates
    first, second = (
        [gate for gate in place_of(tensor).gates if gate not in around] for tensor in merge.inputs
    )
    if not first or not second or first[0].predicate.dtype != "bool":
        return None
    return first[0] if merge.graph.analyses.shapes.have_same_shape(*merge.inputs) else None


@graph_pass(kinds.IFS)
def select_for_if(graph: Graph) -> int:
    """Turns each If whose branches give the same shapes into selects."""
    candidates = graph.find(op=kinds.IFS, where=_may_run_both_branches)
    return len([node for node in candidates if _select_results(node)])


def _may_run_both_branches(node: Node) -> bool:
    predicate = node.input(0)
    if predicate.dtype != "bool" or predicate.shape != ():
        return False
    bodies = [callee.function.body for callee in calls.callees(node)]
    return all(_may_always_run(body.operations(), [predicate]) for body in bodies)


def _select_results(node: Node) -> bool:
    """Copies both branches of an If, and selects between their results if the shapes allow it."""
    graph = node.graph
    predicate, *arguments = node.inputs
    otherwise, then = (
        copy_body(callee.function.body, graph, arguments, node.name)
        for callee in calls.callees(node)
    )
    pairs = list(zip(then.results, otherwise.results, strict=True))
    known = graph.analyses.shapes
    if not pairs or not all(known.have_same_shape(a, b) for a, b in pairs):
        graph.unchecked.discard([*otherwise.nodes.values(), *then.nodes.values()])
        return False
    selects = [graph.add_under(node, "SelectV2", predicate, *pair, name="select") for pair in pairs]
    controls = node.controls
    node.unchecked.reset().become("IdentityN", selects)
    node.controls = controls
    return True


def _may_always_run(nodes: Iterable[Node], predicates: Iterable[Tensor]) -> bool:
    """Tells whether no node can fail, since a cond may be there to keep it from some inputs."""

    def operands(node: Node) -> list[Node]:
        return node.producers if node.op in _ON_SIZES else []

    question = walks.reach((tensor.node for tensor in predicates), operands)
    guards_sizes = any(node.op in kinds.SHAPE_READERS for node in question)
    return all(_cannot_fail(node, guards_sizes) for node in nodes)


def _cannot_fail(node: Node, guards_sizes: bool) -> bool:
    """Tells whether a node is safe on any input, under a cond that may be asking about sizes."""
    if node.op in kinds.SAFE_IF_SIZES_FIT:
        return _has_fixed_sizes(node)
    is_safe_on_floats = node.op in kinds.SAFE_ON_FLOATS and node.attrs["T"].is_float
    if node.op not in kinds.SAFE and not is_safe_on_floats:
        return False
    if not guards_sizes or node.op in kinds.SWITCHES or node.op in kinds.MERGES:
        return True
    arrays = [tensor for tensor in node.inputs if tensor.shape != ()]
    may_clash = len(arrays) > 1
    return not may_clash or _has_fixed_sizes(node)


def _has_fixed_sizes(node: Node) -> bool:
    return all(shapes.size(tensor.shape) is not None for tensor in (*node.inputs, *node.outputs))
