"""What a model asks of each of its parts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming

if TYPE_CHECKING:
    from typing_extensions import Self


class Part(Protocol):
    """Something that a model holds beside its graph, and keeps in step with it."""

    def copy(self) -> Self:
        """Returns the part for a copy of the model."""

    def rename(self, renaming: Renaming) -> None:
        """Follows nodes to their new names."""

    def restrict(self, graph: Graph) -> None:
        """Drops what it holds about nodes that are gone, or that have become something else."""

    def absorb(self, other: Self, scope: str) -> None:
        """Takes over from a model whose nodes have moved here, and are already under the scope."""


def overwrite(part: Part, copy: Part) -> None:
    """Gives a part the contents of a copy. It does so in place, since scripts hold on to parts."""
    vars(part).update(vars(copy))
    if isinstance(part, dict) and isinstance(copy, dict):
        part.clear()
        part.update(copy)


def rename_keys(by_node: dict[str, Any], renaming: Renaming) -> None:
    """Files the entries of a dict under their nodes' new names."""
    # A renaming of a few nodes lists them, and must not cost more where the dict is large.
    candidates = renaming.nodes or by_node
    moved = [name for name in candidates if name in by_node]
    by_node.update({renaming.node(name): by_node.pop(name) for name in moved})
