"""What a verification found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from protosurgeon.support import terminal


@dataclass(frozen=True)
class Verdict:
    """About one output. `upstream` means that tensors further up were compared in its place."""

    output: str
    status: Literal["match", "upstream", "mismatch", "unproved"]
    error: float | None
    """The largest absolute difference, where there is one to measure."""
    detail: str = ""
    first_divergence: str | None = None
    witnesses: tuple[str, ...] = ()
    """The tensors further up that were compared in its place."""


@dataclass(frozen=True)
class Verification:
    """True where every output was proved."""

    outputs: list[Verdict]
    """The verdict on each output, with its `output`, `status`, `error` and `detail`."""
    notes: list[str] = field(default_factory=list)
    """The sentences that say what was guessed or left out."""

    @property
    def ok(self) -> bool:
        """True where every output was proved."""
        return bool(self.outputs) and all(
            verdict.status in ("match", "upstream") for verdict in self.outputs
        )

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        rows = [
            [
                verdict.output,
                verdict.status,
                "" if verdict.error is None else f"largest error {verdict.error:.2g}",
            ]
            for verdict in self.outputs
        ]
        lines = list(self.notes)
        for verdict, row in zip(self.outputs, terminal.table(rows), strict=True):
            lines += [row, f"    {verdict.detail}"] if verdict.detail else [row]
        return terminal.lines([*lines, self.conclusion])

    @property
    def conclusion(self) -> str:
        """The report's last line."""
        if any(verdict.status == "mismatch" for verdict in self.outputs):
            return "The models differ."
        return (
            "Verified."
            if self.ok
            else "Nothing was proved about some outputs. Give real inputs with --feeds."
        )
