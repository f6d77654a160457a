"""What a verification found."""

from __future__ import annotations

from dataclasses import astuple, dataclass, field, replace
from typing import Literal

from protosurgeon.support import terminal
from protosurgeon.support.wording import count


@dataclass(frozen=True)
class Verdict:
    """What was found about one output.

    `upstream` is a pass for an output that showed nothing itself: all that it needs is identical,
    or was compared further up. `unproved` means that some nodes which it needs were not exercised.
    """

    output: str
    status: Literal["match", "upstream", "mismatch", "unproved"]
    error: float | None
    """The largest absolute difference: on the inputs that show a mismatch, else on usual ones."""
    detail: str = ""
    first_divergence: str | None = None
    witnesses: tuple[str, ...] = ()
    """The tensors further up that were compared in its place."""
    unexercised: tuple[str, ...] = ()
    """The nodes that it needs and in which a fault would not have shown."""

    @property
    def is_proved(self) -> bool:
        return self.status in ("match", "upstream")


@dataclass(frozen=True)
class Effort:
    """How much was tried, and how much of the model that covered."""

    trials: int = 0
    given: int = 0
    """The trials on the user's own feeds."""
    shapes: int = 0
    ranges: int = 0
    settings: int = 0
    """The trials with a flag or a count at another value than its usual one."""
    cuts: int = 0
    """The trials with values fed inside the model."""
    identical: int = 0
    """The nodes that are the same on both sides."""
    exercised: int = 0
    """The nodes that are not, and in which a fault would have shown."""
    unexercised: int = 0

    def __add__(self, other: Effort) -> Effort:
        """Returns the effort for two signatures."""
        both = Effort(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))
        return replace(both, ranges=max(self.ranges, other.ranges))

    def followed_by(self, on_file: Effort) -> Effort:
        """Returns the effort for a graph and the file made of it, whose nodes are counted."""
        return replace(
            self + on_file,
            shapes=max(self.shapes, on_file.shapes),
            identical=0,
            exercised=on_file.exercised,
        )

    def __str__(self) -> str:
        tried = [f"{self.given:,} on your feeds"] if self.given else []
        tried.append(count(self.shapes, "shape"))
        if self.ranges:
            tried.append(f"{count(self.ranges, 'range')} of values")
        if self.settings:
            tried.append(count(self.settings, "other setting"))
        if self.cuts:
            tried.append(f"{self.cuts:,} fed at a cut")
        nodes = [f"{self.identical:,} identical"] if self.identical else []
        nodes.append(f"{self.exercised:,} exercised")
        if self.unexercised:
            nodes.append(f"{self.unexercised:,} not exercised")
        return f"Ran {count(self.trials, 'trial')} ({', '.join(tried)}). Nodes: {', '.join(nodes)}."


@dataclass(frozen=True)
class Verification:
    """The verdict on each output, and what was tried. It is true where every output was proved."""

    outputs: list[Verdict]
    """One verdict an output, with its `output`, `status`, `error`, `detail` and `unexercised`."""
    notes: list[str] = field(default_factory=list)
    """The sentences that say what was guessed or left out."""
    tried: Effort = field(default_factory=Effort)
    """The numbers of trials, and of nodes that are `identical`, `exercised` and `unexercised`."""

    @property
    def ok(self) -> bool:
        """True where every output was proved."""
        return bool(self.outputs) and all(verdict.is_proved for verdict in self.outputs)

    @property
    def differs(self) -> bool:
        """True where a difference was found."""
        return any(verdict.status == "mismatch" for verdict in self.outputs)

    @property
    def proved_nothing(self) -> bool:
        """True where no output gave values that agreed, and no node is identical or exercised."""
        if self.tried.identical or self.tried.exercised:
            return False
        return not any(verdict.is_proved or verdict.error is not None for verdict in self.outputs)

    @property
    def conclusion(self) -> str:
        """The report's last line."""
        if self.differs:
            return "The models differ."
        if self.ok:
            return "Verified."
        if self.proved_nothing:
            return "Nothing was proved."
        return "Not verified: no difference showed, but some nodes were not exercised."

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        rows = [[verdict.output, verdict.status, _error_text(verdict)] for verdict in self.outputs]
        lines = list(self.notes)
        for verdict, row in zip(self.outputs, terminal.table(rows), strict=True):
            lines.append(row)
            if verdict.detail:
                lines.append(f"    {verdict.detail}")
        if self.tried.trials and not self.differs:
            lines.append(str(self.tried))
        return terminal.lines([*lines, self.conclusion])


def _error_text(verdict: Verdict) -> str:
    return "" if verdict.error is None else f"largest error {verdict.error:.2g}"
