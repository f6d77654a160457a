"""Where a model came from."""

from __future__ import annotations

import stat
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming

_ALL_PERMISSIONS = 0o777


@dataclass(eq=False, repr=False)
class Origin:
    format: str = "pb"
    path: Path | None = None
    """The path that the user gave."""
    file: Path | None = None
    """The file that the graph was read from."""
    temporary_files: tuple[object, ...] = ()
    """The objects that keep the files alive which a Keras model was exported to."""
    permissions: int = _ALL_PERMISSIONS
    """The bits of a file's mode that the model's files allow, and that no result may widen."""
    is_built_anew: bool = False
    """True where Keras has built the model at another shape than the one in its file."""

    def learn_permissions(self, files: Iterable[Path]) -> None:
        """Notes whether the group and others can read the files."""
        for file in files:
            mode = file.stat().st_mode
            if not mode & stat.S_IRGRP:
                self.permissions &= ~stat.S_IRWXG
            if not mode & stat.S_IROTH:
                self.permissions &= ~stat.S_IRWXO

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
        self.permissions &= other.permissions
