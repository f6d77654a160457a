"""Turns a cond into a select between both its results, for runtimes that cannot branch."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import OUTSIDE, place_of
from protosurgeon.graph.functions import calls
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds, shapes
from protosurgeon.passes.control_flow.arguments import annotate_arguments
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


@graph_pass(kinds.IFS)
def select_for_if(graph: Graph) -> int:
    """Turns each If whose branches give the same shapes into selects."""
    annotate_arguments(graph.library.main)
    candidates = graph.find(op=kinds.IFS, where=_may_run_both_branches)
    return len([node for node in candidates if _select_results(node)])


def _may_run_both_branches(node: Node) -> bool:
    predicate = node.input(0)
    if predicate.dtype != "bool" or predicate.shape != ():
        return False
    if place_of(node) != OUTSIDE:
        return False  # the constants of its branches would lie outside its loop
    bodies = [callee.function.body for callee in calls.callees(node)]
    return all(_may_always_run(_operations_in(body), predicate) for body in bodies)


def _operations_in(body: Graph) -> list[Node]:
    """Returns the nodes of a branch, with those of its own branches in the place of each If."""
    nodes = [node for inner in body.with_bodies() for node in inner.operations()]
    return [node for node in nodes if node.op not in kinds.IFS]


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


def _may_always_run(nodes: Iterable[Node], predicate: Tensor) -> bool:
    """Tells whether no node can fail, since a cond may be there to keep it from some inputs."""

    def operands(node: Node) -> list[Node]:
        return node.producers if node.op in _ON_SIZES else []

    question = walks.reach([predicate.node], operands)
    guards_sizes = any(node.op in kinds.SHAPE_READERS for node in question)
    return all(_cannot_fail(node, guards_sizes) for node in nodes)


def _cannot_fail(node: Node, guards_sizes: bool) -> bool:
    """Tells whether a node is safe on any input, under a cond that may be asking about sizes."""
    if node.op in kinds.SAFE_IF_SIZES_FIT:
        return _has_fixed_sizes(node)
    is_safe_on_floats = node.op in kinds.SAFE_ON_FLOATS and node.attrs["T"].is_float
    if node.op not in kinds.SAFE and not is_safe_on_floats:
        return False
    if not guards_sizes:
        return True
    arrays = [tensor for tensor in node.inputs if tensor.shape != ()]
    may_clash = len(arrays) > 1
    return not may_clash or _has_fixed_sizes(node)


def _has_fixed_sizes(node: Node) -> bool:
    return all(shapes.size(tensor.shape) is not None for tensor in (*node.inputs, *node.outputs))
