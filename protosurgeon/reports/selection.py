"""Finds the nodes that a report is to list."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.support.wording import not_found


def nodes_like(graphs: Sequence[Graph], globs: Iterable[str]) -> list[Node]:
    """Returns the nodes that match some globs, each from the first graph that has any for it."""
    selected: list[Node] = []
    for glob in globs:
        found = _first_matches(graphs, glob.removesuffix(":0"))
        if not found:
            raise not_found("node like", glob, (node.name for node in graphs[0]))
        selected += found
    return list(dict.fromkeys(selected))


def _first_matches(graphs: Sequence[Graph], glob: str) -> list[Node]:
    """Looks inside a graph's functions where none of its own nodes matches."""
    for graph in graphs:
        if found := graph.find(glob):
            return found
        functions = graph.library.reachable_from(node.header for node in graph)
        if found := [node for function in functions for node in function.view().find(glob)]:
            return found
    return []
