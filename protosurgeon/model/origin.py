"""Where a model came from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming


@dataclass(eq=False, repr=False)
class Origin:
    format: str = "pb"
    path: Path | None = None
    """The path that the user gave."""
    file: Path | None = None
    """The file that the graph was read from."""
    temporary_files: tuple[object, ...] = ()
    """The objects that keep the files alive which a Keras model was exported to."""

    @property
    def quoted_path(self) -> str:
        """The path for a message, or an empty string where the model came from no file."""
        return f"'{self.path}'" if self.path else ""

    def copy(self) -> Origin:
        return replace(self)

    def rename(self, renaming: Renaming) -> None:
        """An origin names no nodes."""

    def restrict(self, graph: Graph) -> None:
        """An origin names no nodes."""

    def absorb(self, other: Origin, scope: str) -> None:
        self.temporary_files += other.temporary_files
