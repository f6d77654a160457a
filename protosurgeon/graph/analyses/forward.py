"""The base of the analyses that derive a fact about a node from the facts about its producers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from protosurgeon.graph import walks

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.graph.node import Node

Fact = TypeVar("Fact")


class ForwardAnalysis(ABC, Generic[Fact]):
    """Derives facts as they are asked for, and keeps them true across edits.

    After an edit, the next question derives the edited node's fact again. The facts downstream
    are dropped only where it differs, so asking between edits stays cheap.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.facts: dict[Node, Fact] = {}
        self._edited: dict[Node, None] = {}

    @abstractmethod
    def derive(self, node: Node) -> Fact:
        """Returns a node's fact. Its sources are in `facts`, unless they lie on a cycle with it."""

    def sources(self, node: Node) -> Iterable[Node]:
        """Returns the producers whose facts a node's fact is derived from."""
        return walks.forward_producers(node)

    def fact(self, node: Node) -> Fact:
        """Returns a node's fact, as the graph now stands."""
        if self._edited:
            self._follow_edits()
        if node not in self.facts:
            self._derive_up_to(node)
        return self.facts[node]

    def notice(self, node: Node) -> None:
        if node in self.facts:
            self._edited[node] = None

    def notice_addition(self, node: Node) -> None:
        self.notice(node)
        if self.facts:
            for consumer in node.consumers:
                self.notice(consumer)  # its input dangled until now

    def notice_removal(self, node: Node) -> None:
        self.facts.pop(node, None)

    def clear(self) -> None:
        self.facts.clear()
        self._edited.clear()

    def _follow_edits(self) -> None:
        edited = self._edited
        self._edited = {}
        for node in edited:
            if node in self.facts:
                before = self.facts.pop(node)
                self._derive_up_to(node)
                if self.facts[node] != before:
                    self._drop_downstream(node)

    def _derive_up_to(self, last: Node) -> None:
        facts = self.facts
        entered = set()
        stack = [last]
        while stack:
            node = stack[-1]
            if node in facts:
                stack.pop()
            elif node in entered:
                facts[node] = self.derive(node)
                stack.pop()
            else:
                entered.add(node)
                for source in self.sources(node):
                    if source not in facts and source not in entered:
                        stack.append(source)

    def _drop_downstream(self, node: Node) -> None:
        pending = node.consumers
        while pending:
            consumer = pending.pop()
            if consumer in self.facts:
                del self.facts[consumer]
                pending += consumer.consumers
