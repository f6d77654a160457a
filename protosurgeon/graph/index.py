"""The index of a graph: its nodes in order, by name, and by the names that they mention."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, takewhile
from typing import TYPE_CHECKING, TypeAlias

from protosurgeon.graph import names

if TYPE_CHECKING:
    from protosurgeon.graph.node import Node

Mentions: TypeAlias = "dict[str, dict[Node, bool]]"
Uses: TypeAlias = "dict[tuple[str, int], dict[Node, list[int]]]"


class Index:
    """Each lookup is built when it is first needed, since a plain merge needs none."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._counter = count()
        self.serials = dict(zip(nodes, self._counter, strict=False))
        """Each node, with a number that grows along the file and with every addition."""
        self._named: dict[str, Node] | None = None
        self._has_duplicates = False
        self._mentions: Mentions | None = None
        self._uses: Uses | None = None

    def __iter__(self) -> Iterator[Node]:
        """Yields the nodes that are there now, less those that are removed in the meantime."""
        return filter(self.order.__contains__, list(self.order))  # a generator takes twice as long

    @cached_property
    def order(self) -> dict[Node, int]:
        """The dict `serials`, in the order of the file. Only `put_back` ever disturbs that."""
        numbers = list(self.serials.values())
        if numbers != sorted(numbers):
            in_order = sorted(self.serials.items(), key=lambda item: item[1])
            self.serials.clear()
            self.serials.update(in_order)
        return self.serials

    @property
    def named(self) -> dict[str, Node]:
        """The node of each name."""
        if self._named is None:
            self._named = {node.header.name: node for node in self.order}
            self._has_duplicates = len(self._named) < len(self.order)
        return self._named

    @property
    def mentions(self) -> Mentions:
        """The nodes that mention each name: True as an input, False only for colocation."""
        if self._mentions is None:
            mentions: Mentions = {}
            for node in self.order:
                _add_mentions(node, mentions)
            self._mentions = mentions
        return self._mentions

    @property
    def uses(self) -> Uses:
        """The nodes that read each name and port, with the indices of their inputs that do."""
        if self._uses is None:
            uses: Uses = {}
            for node in self.order:
                _add_uses(node, uses)
            self._uses = uses
        return self._uses

    def append(self, node: Node) -> None:
        self.serials[node] = next(self._counter)
        self.enter(node)

    def remove(self, node: Node) -> int:
        """Removes a node, and returns its serial number."""
        self.leave(node)
        return self.serials.pop(node)

    def put_back(self, node: Node, serial: int) -> None:
        """Returns a removed node to its place. The sorting waits until the order is asked for."""
        self.serials[node] = serial
        vars(self).pop("order", None)
        self.enter(node)

    def mark(self) -> int:
        """Returns a number by which `added_since` tells the nodes that are added from now on."""
        return next(self._counter)

    def added_since(self, mark: int) -> list[Node]:
        """Returns the nodes that were added since a mark, latest first."""
        return list(takewhile(lambda node: self.serials[node] > mark, reversed(self.serials)))

    def enter(self, node: Node) -> None:
        """Files a node under the name and the inputs that it has now."""
        if self._named is not None and self._named.setdefault(node.header.name, node) is not node:
            self._named = None
        if self._mentions is not None:
            _add_mentions(node, self._mentions)
        if self._uses is not None:
            _add_uses(node, self._uses)

    def leave(self, node: Node) -> None:
        """Forgets a node's name and inputs, before they change."""
        proto = node.header
        if self._named is not None:
            self._named.pop(proto.name, None)
            if self._has_duplicates:
                self._named = None  # a node of the same name may have to take its place
        if self._mentions is not None:
            for name in {*names.colocated_with(proto), *map(names.node_of, proto.input[:])}:
                mentioning = self._mentions[name]
                del mentioning[node]
                if not mentioning:
                    del self._mentions[name]
        if self._uses is not None:
            for edge in proto.input[:]:
                self._uses[names.split(edge)].pop(node, None)

    def reset(self, nodes: Iterable[Node]) -> None:
        """Starts afresh with these nodes, which is quicker after a change to most of them."""
        self.restore(dict(zip(nodes, self._counter, strict=False)))

    def restore(self, serials: dict[Node, int]) -> None:
        """Starts afresh with nodes that have their serial numbers."""
        self.serials = serials
        vars(self).pop("order", None)
        self._named = None
        self._mentions = None
        self._uses = None


def _add_mentions(node: Node, mentions: Mentions) -> None:
    proto = node.header
    if "_class" in proto.attr:
        for name in names.colocated_with(proto):
            mentions.setdefault(name, {})[node] = False
    for edge in proto.input[:]:
        name = names.node_of(edge) if ":" in edge or "^" in edge else edge
        mentions.setdefault(name, {})[node] = True


def _add_uses(node: Node, uses: Uses) -> None:
    for index, edge in enumerate(node.header.input[:]):
        uses.setdefault(names.split(edge), {}).setdefault(node, []).append(index)
