"""The mutation point of a graph, and the edits that go through it without checks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

from protosurgeon.graph import names
from protosurgeon.graph.attrs import has_stand_in
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.runtime.schemas import NodeDef

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Graph
    from protosurgeon.support.deferred import Deferred


class UncheckedGraph:
    """Edits that trust their caller. Only this class changes a graph's index.

    Each method keeps the index and the analyses true, and tells the journal how to undo it. The
    caller sees to it that no edge is left dangling, that no cycle is closed, and that tensors keep
    the shapes that are recorded for them.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._index = graph.index
        self._analyses = graph.analyses
        self._journal = graph.library.journal

    def editing(self, node: Node) -> AbstractContextManager[NodeDef]:
        """Yields a whole NodeDef for raw changes."""
        return self._editing(node, node.proto)

    def editing_header(self, node: Node) -> AbstractContextManager[NodeDef]:
        """Yields a node's header, for raw changes that neither read nor move a constant's value."""
        return self._editing(node, node.header)

    @contextmanager
    def _editing(self, node: Node, proto: NodeDef) -> Iterator[NodeDef]:
        """The mutation point: the node leaves the index, changes, and enters it again."""
        self.remember([node])
        is_indexed = node in self._index.serials
        was_back_edge = proto.op in kinds.NEXT_ITERATIONS
        if is_indexed:
            self._index.leave(node)
        try:
            yield proto
        finally:
            if node.deferred is not None and not has_stand_in(proto):
                node.deferred = None
            if is_indexed:
                self._index.enter(node)
                self._analyses.notice(node)
            if is_indexed and was_back_edge != (proto.op in kinds.NEXT_ITERATIONS):
                self._analyses.clear()  # facts now follow from each other in another order

    def remember(self, nodes: Iterable[Node]) -> None:
        """Lets an open transaction undo the changes that are about to be made to some NodeDefs."""
        if self._journal.is_open:
            saved = {node: (deepcopy(node.header), node.deferred) for node in nodes}
            self._journal.record(partial(self._restore_protos, saved))

    def adopt(self, proto: NodeDef) -> Node:
        """Adds a raw NodeDef, without a copy. Its inputs need not exist yet."""
        node = Node(self._graph, proto)
        self._index.append(node)
        self._analyses.notice_addition(node)
        if self._journal.is_open:
            self._journal.record(partial(self._drop, [node]))
        return node

    def duplicate(self, node: Node, name: str) -> Node:
        """Adds a copy of a node, with the same inputs, under this name or a numbered one."""
        proto = NodeDef()
        proto.CopyFrom(node.header)
        proto.name = self._graph.unique_name(name)
        copy = self.adopt(proto)
        copy.deferred = node.deferred
        return copy

    def redirect(self, moves: Mapping[Tensor, Tensor], spare: Iterable[Node] = ()) -> None:
        """Makes the consumers of each tensor read another. Port -1 stands for control edges."""
        references = {(old.node.name, old.port): new.reference for old, new in moves.items()}
        producers = dict.fromkeys(old.node for old in moves)
        consumers = dict.fromkeys(consumer for node in producers for consumer in node.consumers)
        for node in spare:
            consumers.pop(node, None)
        for consumer in consumers:
            with self.editing_header(consumer) as proto:
                edges = [references.get(names.split(edge), edge) for edge in proto.input[:]]
                proto.input[:] = names.data_first(edges)

    def respell_edges(self, spellings: Mapping[str, str]) -> None:
        """Replaces edges by their exact spelling. For most of a graph, it beats `redirect`."""
        for node in self._index.order:
            edges = node.header.input[:]
            if not spellings.keys().isdisjoint(edges):
                edges = [spellings.get(edge, edge) for edge in edges]
                self.remember([node])
                has_controls = names.is_control(edges[-1])
                node.header.input[:] = names.data_first(edges) if has_controls else edges
        self.reorder(self._index.order)

    def discard(self, nodes: Collection[Node]) -> None:
        """Removes nodes, and colocation with them."""
        self._drop(nodes)
        gone = dict.fromkeys(node.name for node in nodes)
        mentions = self._index.mentions
        followers = [follower for name in gone for follower in mentions.get(name, ())]
        self._drop_colocation(followers, gone)

    def keep(self, nodes: Iterable[Node]) -> None:
        """Removes all other nodes, and colocation with them."""
        kept = set(nodes)
        gone = [node for node in self._index.order if node not in kept]
        if not gone:
            return
        if len(gone) > len(kept):
            self.reorder([node for node in self._index.order if node in kept])
        else:
            self._drop(gone)
        followers = [node for node in self._index.order if "_class" in node.header.attr]
        self._drop_colocation(followers, {node.name for node in gone})

    def reorder(self, nodes: Iterable[Node]) -> None:
        """Makes these the graph's nodes, in this order."""
        self._journal.record(partial(self._restore_order, self._index.serials))
        self._index.reset(nodes)
        self._analyses.clear()

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Renames some nodes, in time that is proportional to their mentions."""
        affected = dict.fromkeys(self._graph[name] for name in new_names)
        for name in new_names:
            affected |= dict.fromkeys(self._index.mentions.get(name, ()))
        # A node whose input dangles gets it back where another node takes the missing name.
        free = [name for name in new_names.values() if name not in new_names]
        mended = [node for name in free for node in self._index.mentions.get(name, ())]
        renaming = Renaming(new_names)
        self.remember(affected)
        for node in affected:
            self._index.leave(node)
        for node in affected:
            renaming.apply(node.header)
            self._index.enter(node)
        for consumer in mended:
            self._analyses.notice(consumer)
        self._graph.boundary.follow_renaming(renaming)

    def apply(self, renaming: Renaming) -> None:
        """Renames throughout the graph and its functions. No transaction can undo this."""
        for node in self._index.order:
            renaming.apply(node.header)
        self.reorder(self._index.order)
        self._graph.library.apply(renaming)
        self._graph.rest.ClearField("debug_info")  # Python stack traces, filed by the old names
        self._graph.boundary.follow_renaming(renaming)

    def _drop(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            serial = self._index.remove(node)
            self._analyses.notice_removal(node)
            if self._journal.is_open:
                self._journal.record(partial(self._put_back, node, serial))

    def _put_back(self, node: Node, serial: int) -> None:
        self._index.put_back(node, serial)
        self._analyses.notice_addition(node)

    def _restore_order(self, serials: dict[Node, int]) -> None:
        self._index.restore(serials)
        self._analyses.clear()

    def _restore_protos(self, saved: Mapping[Node, tuple[NodeDef, Deferred | None]]) -> None:
        """Changes all the nodes at once, since two of them may have swapped their names."""
        with ExitStack() as edits:
            for node, (header, deferred) in saved.items():
                edits.enter_context(self.editing_header(node)).CopyFrom(header)
                node.deferred = deferred

    def _drop_colocation(self, followers: Iterable[Node], gone: Collection[str]) -> None:
        for node in dict.fromkeys(followers):
            colocated = names.colocated_with(node.header)
            remaining = [name for name in colocated if name not in gone]
            if len(remaining) < len(colocated):
                with self.editing_header(node) as proto:
                    names.colocate(proto, remaining)
