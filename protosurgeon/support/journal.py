"""The journal of a transaction, which knows how to undo each edit."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Undo: TypeAlias = Callable[[], object]


class Journal:
    """The edits of the open transactions, which may be nested."""

    def __init__(self) -> None:
        self.is_open = False
        """True inside a transaction. Outside one, an edit need not prepare its undoing."""
        self._undos: list[Undo] = []

    def record(self, undo: Undo) -> None:
        """Notes how to undo an edit, if a transaction is open."""
        if self.is_open:
            self._undos.append(undo)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Undoes what is recorded in the block, last first, where it ends in an exception."""
        was_open = self.is_open
        start = len(self._undos)
        self.is_open = True
        try:
            yield
        except BaseException:
            self.is_open = False
            while len(self._undos) > start:
                undo = self._undos.pop()
                undo()
            raise
        finally:
            self.is_open = was_open
            if not was_open:
                self._undos.clear()
