"""The files that a model's nodes name, such as vocabularies."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming
from protosurgeon.model.part import rename_keys
from protosurgeon.support.fingerprints import Fingerprint


class Asset(NamedTuple):
    name: str
    """The path as the model stores it."""
    file: Fingerprint | None
    """The file as it was loaded, if it was found in the model's folder or that of --assets."""

    @property
    def path(self) -> Path | None:
        return self.file.path if self.file else None

    def found(self) -> Path:
        """Returns the file, or refuses where it was not found or has changed since."""
        if self.file is None:
            raise SurgeryError(
                f"The model needs the asset file '{self.name}', "
                "which is missing from its folder or is a symbolic link that leads out of it. "
                "Name the folder that has the file with --assets."
            )
        self.file.require_match()
        return self.file.path


class Assets(dict[str, Asset]):
    """The file that each node names, by the node's name."""

    def copy(self) -> Assets:
        return Assets(self)

    def rename(self, renaming: Renaming) -> None:
        rename_keys(self, renaming)

    def restrict(self, graph: Graph) -> None:
        for name in [name for name in self if name not in graph]:
            del self[name]

    def absorb(self, other: Assets, scope: str) -> None:
        self.update(other)
