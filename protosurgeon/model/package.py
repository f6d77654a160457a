"""What a model remembers of the SavedModel that it was loaded from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.part import rename_keys
from protosurgeon.support.fingerprints import Fingerprint


@dataclass
class Package:
    """Leads the writer to the files and objects that the rest of the model does not hold."""

    file: Fingerprint | None = None
    """The saved_model.pb as it was loaded. The writer compares the model with it."""
    other_tags: tuple[str, ...] = ()
    """The tags of each other graph in that file, joined by commas."""
    asset_names: tuple[str, ...] = ()
    """The files in `assets` that nodes name, unlike those that only lie there."""
    has_objects: bool = False
    """True where the model, or one that was merged into it, had an object graph."""
    keys: dict[str, str] = field(default_factory=dict)
    """The checkpoint key that each variable's node was loaded with, which names its object."""
    duplicates: list[str] = field(default_factory=list)
    """The nodes of the signatures that another one stands for, consumers first."""

    def drop_duplicates(self, graph: Graph) -> None:
        """Removes the duplicate calls that nothing has come to use."""
        for name in self.duplicates:
            node = graph.get(name)
            if node and not node.has_consumers and not node.is_exposed:
                graph.unchecked.discard([node])
        self.restrict(graph)

    def copy(self) -> Package:
        return replace(self, keys=dict(self.keys), duplicates=list(self.duplicates))

    def rename(self, renaming: Renaming) -> None:
        rename_keys(self.keys, renaming)
        self.duplicates = [renaming.node(name) for name in self.duplicates]

    def restrict(self, graph: Graph) -> None:
        self.keys = {name: key for name, key in self.keys.items() if name in graph}
        self.duplicates = [name for name in self.duplicates if name in graph]

    def absorb(self, other: Package, scope: str) -> None:
        self.has_objects |= other.has_objects
        self.duplicates += other.duplicates
