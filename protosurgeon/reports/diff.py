"""The changes between two models, and how they are printed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from protosurgeon.support import terminal
from protosurgeon.support.wording import count

_SCREEN_LINES = 40
_MAX_SCOPE_DEPTH = 5


@dataclass(frozen=True)
class Change:
    """One difference between two models."""

    kind: str
    """One of added, removed, renamed, op, rewired, attr, weights, signature, function, versions."""
    node: str
    """The node has this name in the second model, or in the first if it was removed."""
    detail: str = ""
    largest_difference: float | None = None
    function: str | None = None
    caller: str | None = None
    """The loop or branch that runs the function, with the function's role: `rnn/while(body)`."""

    @property
    def path(self) -> str:
        """The node's name, after that of the loop, branch or function that it is in."""
        if self.caller:
            return path_within(self.caller, self.node)
        return f"{self.function}()/{self.node}" if self.function else self.node


def path_within(caller: str, name: str) -> str:
    """Joins two names. A function's nodes often repeat the name of its caller, or its last part."""
    scope = caller.rpartition("(")[0]
    last_part = scope.rpartition("/")[2]
    return f"{caller}/{name.removeprefix(f'{scope}/').removeprefix(f'{last_part}/')}"


@dataclass(frozen=True)
class Diff:
    """The changes from one model to another. It is true if there are any."""

    changes: list[Change]
    """Each difference, with its `kind`, its `node` and a `detail`."""

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __str__(self) -> str:
        if not self.changes:
            return "No differences."
        if len(self.changes) > _SCREEN_LINES:
            return terminal.lines(_overview(self.changes))
        rows = [[change.kind, change.path, change.detail] for change in self.changes]
        return terminal.lines(terminal.table(rows, indent=""))


def _overview(changes: Sequence[Change]) -> list[str]:
    """Sums changes up by scope, at the greatest depth that fits a screen."""
    groups = _by_scope(changes, depth=1)
    for depth in range(2, _MAX_SCOPE_DEPTH + 1):
        finer = _by_scope(changes, depth)
        if len(finer) <= _SCREEN_LINES:
            groups = finer
    rows = [[scope, _tally(groups[scope])] for scope in list(groups)[:_SCREEN_LINES]]
    total = count(len(changes), "change")
    if len(groups) > len(rows):
        total += f", and {len(groups) - len(rows):,} more scopes"
    return [*terminal.table(rows, indent=""), f"{total}: {_tally(changes)}. --json lists each."]


def _by_scope(changes: Iterable[Change], depth: int) -> dict[str, list[Change]]:
    groups: dict[str, list[Change]] = {}
    for change in changes:
        scopes = change.path.split("/")[:-1]
        groups.setdefault("/".join(scopes[:depth]) or "(top level)", []).append(change)
    return groups


def _tally(changes: Sequence[Change]) -> str:
    """Returns a phrase such as `3 added, 1 weights (largest difference 0.25)`."""
    counts = Counter(change.kind for change in changes)
    tally = ", ".join(f"{number:,} {kind}" for kind, number in counts.items())
    differences = [
        change.largest_difference for change in changes if change.largest_difference is not None
    ]
    return f"{tally} (largest difference {max(differences):.3g})" if differences else tally
