"""A topological order that follows edits, so that a cycle check need not walk the whole graph."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.analyses.control_flow import Frames, frames_of
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node


def execution_order(ends: Iterable[Node]) -> list[Node]:
    """Returns some nodes and all that they need, with the whole body of a loop before its exits."""
    ends = list(ends)
    back_edges: dict[Frames, list[Node]] = {}
    for node in walks.upstream(ends):
        if node.op in kinds.NEXT_ITERATIONS:
            back_edges.setdefault(frames_of(node), []).append(node)

    def needs(node: Node) -> list[Node]:
        producers = walks.forward_producers(node)
        if node.op in kinds.EXITS and producers:
            return producers + back_edges.get(frames_of(producers[0]), [])
        return producers

    return walks.ordered(ends, needs)


class Order:
    """Gives each node a level, which never falls from a producer to its consumer."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._levels: dict[Node, int] | None = None

    def between(self, start: Node, end: Node) -> dict[Node, None]:
        """Returns `end` and some of its ancestors, among them every node on a path from `start`."""
        levels = self._current_levels()

        def producers_after_start(node: Node) -> list[Node]:
            if node is start:
                return []
            return [one for one in walks.forward_producers(node) if levels[one] >= levels[start]]

        return walks.reach([end], producers_after_start)

    def notice(self, node: Node) -> None:
        levels = self._levels
        if levels is None:
            return
        # A node may share the level of its inputs, so an inserted one seldom moves any other.
        pending = [node]
        for current in pending:
            producers = walks.forward_producers(current)
            level = max((levels[one] for one in producers if one in levels), default=0)
            if level > levels.get(current, -1):
                levels[current] = level
                pending += current.consumers

    def notice_addition(self, node: Node) -> None:
        self.notice(node)

    def notice_removal(self, node: Node) -> None:
        if self._levels is not None:
            self._levels.pop(node, None)

    def clear(self) -> None:
        self._levels = None

    def _current_levels(self) -> dict[Node, int]:
        if self._levels is None:
            try:
                in_order = walks.topological(self._graph)
                self._levels = {node: level for level, node in enumerate(in_order)}
            except walks.CycleError:
                self._levels = dict.fromkeys(self._graph, 0)
        return self._levels
