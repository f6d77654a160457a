"""Defines what `check` returns."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.check import Fault


class Faults(list[Fault]):
    """The list of faults that `check` returns."""

    def __init__(self, faults: Iterable[Fault] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(faults)
        self.notes = list(notes)
        """Remarks that are not faults, such as that an op would not run on a phone's GPU."""
