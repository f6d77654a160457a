"""The trained state of a model: where the values of its variables and tables are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.part import rename_keys
from protosurgeon.ops import kinds

if TYPE_CHECKING:
    from protosurgeon.model.values import Stored, Value
    from protosurgeon.runtime.checkpoints import Checkpoint

Entry = TypeVar("Entry")


@dataclass(eq=False, repr=False)
class Weights:
    """Each dict goes by node names. No value is read before it is needed."""

    checkpoint: Checkpoint | None = None
    """The checkpoint that the model was loaded with, as long as it holds all the values."""
    variables: dict[str, Value] = field(default_factory=dict)
    untrainable: dict[str, None] = field(default_factory=dict)
    """The variables that TensorFlow 2 marks so. TensorFlow 1 has a collection instead."""
    tables: dict[str, tuple[Stored, Stored]] = field(default_factory=dict)
    """The keys and the values of each mutable table."""
    opaque: dict[str, str] = field(default_factory=dict)
    """The op of each node whose state only the model's own restore op can read."""

    def holders(self) -> list[str]:
        """Returns the names of the nodes whose state a bare GraphDef would lose."""
        return [*self.variables, *self.tables, *self.opaque]

    def require_readable(self, needed: Iterable[Node]) -> None:
        """Refuses where one of the nodes would lose state that we cannot carry over."""
        for node in needed:
            if node.name in self.opaque:
                raise SurgeryError(
                    f"Only the model's own saver can restore '{node.name}' ({node.op}), so the "
                    "result would lose its state. Cut it off with --inputs, or write a .meta and "
                    "keep the checkpoint."
                )

    def copy(self) -> Weights:
        return Weights(
            self.checkpoint,
            dict(self.variables),
            dict(self.untrainable),
            dict(self.tables),
            dict(self.opaque),
        )

    def rename(self, renaming: Renaming) -> None:
        for by_node in (self.variables, self.untrainable, self.tables, self.opaque):
            rename_keys(by_node, renaming)

    def restrict(self, graph: Graph) -> None:
        self.variables = _of_ops(self.variables, graph, kinds.VARIABLES)
        self.untrainable = _of_ops(self.untrainable, graph, kinds.VARIABLES)
        self.tables = _of_ops(self.tables, graph, kinds.TABLES - kinds.IMMUTABLE_TABLES)
        self.opaque = {name: op for name, op in self.opaque.items() if _op(graph, name) == op}

    def absorb(self, other: Weights, scope: str) -> None:
        self.variables |= other.variables
        self.untrainable |= other.untrainable
        self.tables |= other.tables
        self.opaque |= other.opaque
        if other.variables:
            self.checkpoint = None


def _of_ops(by_node: Mapping[str, Entry], graph: Graph, ops: Collection[str]) -> dict[str, Entry]:
    return {name: entry for name, entry in by_node.items() if _op(graph, name) in ops}


def _op(graph: Graph, name: str) -> str:
    node = graph.get(name)
    return node.op if node else ""
