"""Finds the nodes that a report is to list."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.support.wording import not_found


def nodes_like(graph: Graph, globs: Iterable[str]) -> list[Node]:
    """Returns the nodes that match some globs. One that matches none is tried inside functions."""
    selected: list[Node] = []
    for glob in globs:
        pattern = glob.removesuffix(":0")
        found = graph.find(pattern)
        if not found:
            found = [node for body in graph.with_bodies() for node in body.find(pattern)]
        if not found:
            raise not_found("node like", glob, (node.name for node in graph))
        selected += found
    return list(dict.fromkeys(selected))
