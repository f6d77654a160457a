"""Holds the lowerings that work on a whole graph and serve only export."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph
from protosurgeon.passes import fold
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass(["Assert"])
def drop_assertions(graph: Graph) -> int:
    """Turns each Assert into a NoOp."""
    assertions = graph.find(op="Assert")
    for node in assertions:
        node.unchecked.become("NoOp", [])
    return len(assertions)


@graph_pass(fold.SHAPE_OPS)
def fold_shapes(graph: Graph) -> int:
    """Folds the shapes that are known, including those just recorded in the main graph."""
    return fold.fold_shapes(graph, trust_recorded=graph is graph.library.main)
