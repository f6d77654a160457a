"""The index of a graph: its nodes in order, by name, and by the names that they mention."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count

from protosurgeon.graph import names
from protosurgeon.graph.node import Node


class Index:
    """The lookups are built when they are first needed: a plain merge needs none."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self._serials = count()
        self.order = dict(zip(nodes, self._serials, strict=False))
        """Each node, with a number that grows along the file and with every addition."""
        self._named: dict[str, Node] | None = None
        self._has_duplicates = False
        self._mentions: dict[str, dict[Node, bool]] | None = None
        self._uses: dict[tuple[str, int], dict[Node, list[int]]] | None = None
        self.ranks: dict[Node, int] | None = None
        """Numbers that never fall along an edge. `ranks.py` keeps them."""

    def __iter__(self) -> Iterator[Node]:
        return filter(self.order.__contains__, list(self.order))

    @property
    def named(self) -> dict[str, Node]:
        if self._named is None:
            self._named = {node.proto.name: node for node in self.order}
            self._has_duplicates = len(self._named) < len(self.order)
        return self._named

    @property
    def mentions(self) -> dict[str, dict[Node, bool]]:
        """For each name, the nodes that mention it: True as an input, False only for colocation."""
        if self._mentions is None:
            self._mentions = {}
            for node in self.order:
                _add_mentions(node, self._mentions)
        return self._mentions

    @property
    def uses(self) -> dict[tuple[str, int], dict[Node, list[int]]]:
        """For each name and port, the nodes that read it, and at which of their inputs."""
        if self._uses is None:
            self._uses = {}
            for node in self.order:
                _add_uses(node, self._uses)
        return self._uses

    def append(self, node: Node) -> None:
        self.order[node] = next(self._serials)
        self.enter(node)

    def enter(self, node: Node) -> None:
        """Looks a node up by what it says now."""
        if self._named is not None and self._named.setdefault(node.proto.name, node) is not node:
            self._named = None
        if self._mentions is not None:
            _add_mentions(node, self._mentions)
        if self._uses is not None:
            _add_uses(node, self._uses)

    def leave(self, node: Node) -> None:
        """Forgets what a node says, before that changes."""
        proto = node.proto
        if self._named is not None:
            self._named.pop(proto.name, None)
            if self._has_duplicates:
                self._named = None  # a namesake may have to take its place
        if self._mentions is not None:
            for name in {*names.colocated_with(proto), *node.sources}:
                mentioning = self._mentions[name]
                del mentioning[node]
                if not mentioning:
                    del self._mentions[name]
        if self._uses is not None:
            for edge in proto.input[:]:
                self._uses[names.split(edge)].pop(node, None)

    def reset(self, nodes: Iterable[Node]) -> None:
        """After a change to so many nodes that starting afresh is quicker."""
        self.order = dict(zip(nodes, self._serials, strict=False))
        self._named = self._mentions = self._uses = self.ranks = None


def _add_mentions(node: Node, mentions: dict[str, dict[Node, bool]]) -> None:
    proto = node.proto
    for name in names.colocated_with(proto) if "_class" in proto.attr else ():
        mentions.setdefault(name, {})[node] = False
    for edge in proto.input[:]:
        mentions.setdefault(names.node_of(edge) if ":" in edge or "^" in edge else edge, {})[
            node
        ] = True


def _add_uses(node: Node, uses: dict[tuple[str, int], dict[Node, list[int]]]) -> None:
    for index, edge in enumerate(node.proto.input[:]):
        uses.setdefault(names.split(edge), {}).setdefault(node, []).append(index)
