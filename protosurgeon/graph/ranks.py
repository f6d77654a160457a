"""Tells what lies between two nodes without walking the whole graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.node import Node

if TYPE_CHECKING:
    from protosurgeon.graph.index import Index


def between(start: Node, end: Node) -> dict[Node, None]:
    """Ancestors of `end`, with itself. Among them is every node on a path from `start`, if there is such a path."""
    ranks = _ranks(start.graph.index)

    def above(node: Node) -> list[Node]:
        return (
            []
            if node is start
            else [p for p in walks.forward_producers(node) if ranks[p] >= ranks[start]]
        )

    return walks.reach([end], above)


def _ranks(index: Index) -> dict[Node, int]:
    if index.ranks is None:
        try:
            index.ranks = {node: rank for rank, node in enumerate(walks.topological(index))}
        except walks.CycleError:
            index.ranks = dict.fromkeys(index, 0)
    return index.ranks


def notice(changed: Node, ranks: dict[Node, int]) -> None:
    """A node may share the rank of its inputs, so an inserted one seldom moves any other."""
    pending = [changed]
    for node in pending:
        rank = max(
            (ranks[producer] for producer in walks.forward_producers(node) if producer in ranks),
            default=0,
        )
        if rank > ranks.get(node, -1):
            ranks[node] = rank
            pending += node.consumers
