"""Runs passes until none finds anything to do, and keeps account of what each did."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from protosurgeon.graph.analyses import constants
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.model.report import Step

_MAX_ROUNDS = 50


class Pass(NamedTuple):
    name: str
    run: Callable[[Graph], int]
    """Rewrites one graph or function body, and returns the number of changes."""
    triggers: Collection[str] = ()
    """The ops without which it has nothing to do."""
    leaves_unread: bool = True


class Size(NamedTuple):
    nodes: int
    bytes: int


class Ledger:
    """`tidy` removes what a pass leaves unread, so that the pass gets the credit."""

    def __init__(self, graph: Graph, tidy: Callable[[Graph], object] | None = None) -> None:
        self.graph, self._tidy = graph, tidy
        self._bytes: dict[Node, int] = {}
        self.steps: dict[str, Step] = {}
        self._survey()
        self.before = self.size

    def _survey(self) -> None:
        self._graphs = self.graph.with_bodies()
        self._ops = [{node.proto.op for node in graph.index.order} for graph in self._graphs]
        found = [node for graph in self._graphs for node in graph.find(op="Const")]
        known = self._bytes
        self._bytes = {node: known.get(node) or constants.measure(node.proto)[1] for node in found}
        nodes = sum(len(graph.operations()) for graph in self._graphs)
        self.size = Size(nodes, sum(self._bytes.values()))

    def record(self, name: str, changes: int) -> None:
        before = self.size
        self._survey()
        step = self.steps.setdefault(name, Step(name))
        step.changes += changes
        step.nodes += self.size.nodes - before.nodes
        step.bytes += self.size.bytes - before.bytes

    def run(self, one: Pass) -> int:
        changes = 0
        for graph, ops in zip(self._graphs, self._ops, strict=True):
            if one.triggers and ops.isdisjoint(one.triggers):
                continue
            own = one.run(graph)
            if own and self._tidy and one.leaves_unread:
                self._tidy(graph)
            changes += own
        if changes:
            self.record(one.name, changes)
        return changes

    def run_to_fixed_point(self, passes: Sequence[Pass]) -> None:
        """Stops once every pass has had a turn since the last change."""
        idle = 0
        for turn in range(_MAX_ROUNDS * len(passes)):
            idle = 0 if self.run(passes[turn % len(passes)]) else idle + 1
            if idle == len(passes):
                return
