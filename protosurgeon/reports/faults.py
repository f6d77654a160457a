"""Defines what `check` returns."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.graph.check import Fault


class Faults(list[Fault]):
    """The list of faults that `check` returns."""

    def __init__(self, faults: Iterable[Fault] = (), notes: Iterable[str] = ()) -> None:
        super().__init__(faults)
        self.notes = list(notes)
        """The sentences on what is no fault, such as an op that would stay off a phone's GPU."""
