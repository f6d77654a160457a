"""Lowers assertions, which no converted file can hold."""

from __future__ import annotations

from protosurgeon.graph.graph import Graph
from protosurgeon.rewrite.pipeline import graph_pass


@graph_pass(["Assert"])
def drop_assertions(graph: Graph) -> int:
    """Turns each Assert into a NoOp."""
    assertions = graph.find(op="Assert")
    for node in assertions:
        node.unchecked.become("NoOp", [])
    return len(assertions)
