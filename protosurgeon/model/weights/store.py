"""Where the values of a model's variables and tables are."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypeVar

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.node import Node
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.part import rename_keys
from protosurgeon.model.values import Stored, Value
from protosurgeon.ops import kinds
from protosurgeon.runtime.checkpoints import OBJECT_GRAPH, Checkpoint

Entry = TypeVar("Entry")


class Loose(NamedTuple):
    """A tensor of a checkpoint that has no graph."""

    value: Value
    source_key: str | None
    """The key that it was loaded with, by which the checkpoint's objects know it."""


@dataclass(eq=False, repr=False)
class Store:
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
    other_files: tuple[Path, ...] = ()
    """The files that values came from, apart from those of `checkpoint`."""
    _loose: dict[str, Loose] | None = None

    @property
    def loose(self) -> dict[str, Loose]:
        """The tensors of a checkpoint without a graph, by their keys. Listing them opens it."""
        if self._loose is None:
            self._loose = _tensors_of(self.checkpoint) if self.checkpoint else {}
        return self._loose

    @loose.setter
    def loose(self, tensors: dict[str, Loose]) -> None:
        self._loose = tensors

    @property
    def files(self) -> list[Path]:
        """The files that the values came from."""
        return [*(self.checkpoint.files if self.checkpoint else ()), *self.other_files]

    def assign(self, name: str, value: Value) -> None:
        """Gives a variable a value, after which the model's own restore op would undo that."""
        self.variables[name] = value
        self.other_files = tuple(self.files)
        self.checkpoint = None

    def holders(self) -> list[str]:
        """Returns the names of the nodes whose state a bare GraphDef would lose."""
        return [*self.variables, *self.tables, *self.opaque]

    def require_readable(self, needed: Iterable[Node]) -> None:
        """Refuses where one of the nodes would lose state that we cannot carry over."""
        for node in needed:
            if node.name in self.opaque:
                raise SurgeryError(
                    f"Only the model's own saver can restore '{node.name}' ({node.op}), so the "
                    "result would lose its state. Name the tensors that are read from it in "
                    "--inputs, or write a .meta and keep the checkpoint."
                )

    def copy(self) -> Store:
        return Store(
            self.checkpoint,
            dict(self.variables),
            dict(self.untrainable),
            dict(self.tables),
            dict(self.opaque),
            other_files=self.other_files,
            _loose=None if self._loose is None else dict(self._loose),
        )

    def rename(self, renaming: Renaming) -> None:
        for by_node in (self.variables, self.untrainable, self.tables, self.opaque):
            rename_keys(by_node, renaming)

    def restrict(self, graph: Graph) -> None:
        self.variables = _of_ops(self.variables, graph, kinds.VARIABLES)
        self.untrainable = _of_ops(self.untrainable, graph, kinds.VARIABLES)
        self.tables = _of_ops(self.tables, graph, kinds.TABLES - kinds.IMMUTABLE_TABLES)
        self.opaque = {name: op for name, op in self.opaque.items() if _op(graph, name) == op}

    def absorb(self, other: Store, scope: str) -> None:
        self.variables |= other.variables
        self.untrainable |= other.untrainable
        self.tables |= other.tables
        self.opaque |= other.opaque
        self.other_files += other.other_files
        if other.variables:
            self.checkpoint = None


def _tensors_of(checkpoint: Checkpoint) -> dict[str, Loose]:
    keys = [key for key in checkpoint.entries if key != OBJECT_GRAPH]
    return {key: Loose(Stored(checkpoint, key), key) for key in keys}


def _of_ops(by_node: Mapping[str, Entry], graph: Graph, ops: Collection[str]) -> dict[str, Entry]:
    return {name: entry for name, entry in by_node.items() if _op(graph, name) in ops}


def _op(graph: Graph, name: str) -> str:
    node = graph.get(name)
    return node.op if node else ""
