"""The boundary of a graph: what the world outside feeds, fetches and remembers of it."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from protosurgeon.graph import walks
from protosurgeon.graph.renaming import Renaming
from protosurgeon.graph.tensor import Tensor
from protosurgeon.ops import kinds
from protosurgeon.support.journal import Undo

if TYPE_CHECKING:
    from protosurgeon.graph.graph import Body, Graph
    from protosurgeon.graph.node import Node


class Boundary:
    """The boundary of a bare graph, which nothing outside refers to.

    A graph asks its boundary what an edit must spare, and tells it what an edit has changed. A
    model gives its graph a boundary of its own, so the graph needs to know nothing of models.
    """

    def input_nodes(self) -> Collection[str]:
        """Returns the declared input nodes' names, as the same object until they change."""
        return ()

    def input_named(self, name: str) -> str:
        """Returns the name in the graph of the input that a user knows by this name."""
        return name

    def outputs(self) -> Collection[str]:
        """Returns the names of the declared outputs: whole nodes, or single tensors."""
        return ()

    def main_outputs(self) -> Collection[str]:
        """Returns those of the outputs that belong to the chosen signature."""
        return ()

    def outputs_at(self, node_name: str) -> Collection[str]:
        """Returns the names of the declared outputs that one node produces."""
        return ()

    def is_fed(self, node_name: str) -> bool:
        return False

    def is_exposed(self, node_name: str) -> bool:
        return False

    def roots(self) -> list[Node]:
        """Returns the nodes that the graph exists for, or none where that is not known."""
        return []

    def narrow_to(self, needed: Collection[Node]) -> list[Node]:
        """Prepares for pruning, and returns the nodes that must stay beside the needed ones.

        A bare graph declares no initializers, so these are the nodes that fill the needed tables.
        """
        tables = [node for node in needed if node.op in kinds.TABLES]
        return [
            consumer
            for table in tables
            for consumer in table.consumers
            if consumer.op in kinds.TABLE_INITIALIZERS and not _is_restore(consumer)
        ]

    def follow_renaming(self, renaming: Renaming) -> None:
        """Learns that nodes have new names."""

    def follow_replacement(self, old: Tensor, new: Tensor) -> None:
        """Learns that one tensor has taken the place of another."""

    def follow_pruning(self) -> None:
        """Learns that nodes are gone."""

    def snapshot(self) -> Undo:
        """Returns a function that restores all that the boundary remembers."""
        return lambda: None

    def copy_with(self, graph: Graph) -> Graph:
        """Returns a copy of the graph, with a copy of this boundary."""
        return graph.copy()

    def absorb(self, other: Boundary, scope: str) -> None:
        """Takes over what another boundary remembers of the nodes that have moved here."""


class BodyBoundary(Boundary):
    """The boundary of a function body, whose signature is made of nodes."""

    def __init__(self, body: Body) -> None:
        self._body = body

    def roots(self) -> list[Node]:
        body = self._body
        # TensorFlow runs a node with side effects in a function, even where nothing waits for it.
        effects = body.analyses.effects
        with_effects = [node for node in body if effects.matters(node.header)]
        return [*body.arguments, *body.results, body.effects, *with_effects]


def _is_restore(initializer: Node) -> bool:
    """Tells whether a table's rows come from a checkpoint."""
    return walks.origin(initializer.inputs[1]).node.op in kinds.RESTORES
