"""What the verb that made a model has to say about it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from protosurgeon.graph.graph import Graph
from protosurgeon.graph.renaming import Renaming

if TYPE_CHECKING:
    from protosurgeon.targets.quantization.report import QuantizationReport
    from protosurgeon.verification.verdicts import Verification


@dataclass
class Step:
    """What one pass did: how often it fired, and by how much the nodes and the constants grew."""

    name: str
    changes: int = 0
    nodes: int = 0
    bytes: int = 0


@dataclass(eq=False, repr=False)
class Report:
    """Model has a property for each field, which describes it."""

    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    costs: dict[str, float] = field(default_factory=dict)
    quantization: QuantizationReport | None = None
    exported: bytes | None = None
    verification: Verification | None = None

    def copy(self) -> Report:
        """Returns an empty report, since no verb has made the copy."""
        return Report()

    def rename(self, renaming: Renaming) -> None:
        """A report tells of the past, and stays as it is."""

    def restrict(self, graph: Graph) -> None:
        """A report tells of the past, and stays as it is."""

    def absorb(self, other: Report, scope: str) -> None:
        self.notes += [f"{scope}: {note}" for note in other.notes]
