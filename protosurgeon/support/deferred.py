"""Bytes that stay where they are, in a file or an array, until something looks at them."""

from __future__ import annotations

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from protosurgeon.support.files import explained
from protosurgeon.support.fingerprints import OpenFingerprint

Piece: TypeAlias = bytes | memoryview

MIN_BYTES = 2**15
"""Fewer bytes than this take longer to keep track of than to copy."""

STAND_IN = b"bytes not yet read."
"""Takes the place of deferred bytes in a message. It fits no large tensor, so a leak is loud."""

_CHUNK_BYTES = 2**20


class Deferred(ABC):
    """Bytes of a known length, which never change."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._kept: Piece | None = None

    def __len__(self) -> int:
        return self._length

    def __reduce__(self) -> tuple[Any, ...]:
        return InMemory, (bytes(self.read()),)  # Another process has none of our open files.

    @abstractmethod
    def _fetch(self) -> Piece:
        """Reads all the bytes from where they are."""

    def read(self) -> Piece:
        """Returns the bytes, and keeps them for the next look."""
        if self._kept is None:
            self._kept = self._fetch()
        return self._kept

    def head(self, length: int) -> bytes:
        """Returns the first bytes."""
        return bytes(self.read()[:length])

    def chunks(self) -> Iterator[Piece]:
        """Yields the bytes in parts, without keeping them."""
        yield self._fetch() if self._kept is None else self._kept

    def secure(self) -> None:
        """Makes sure that the bytes can still be read once their source has been deleted."""
        self.read()


class InMemory(Deferred):
    """Bytes that have not been copied into a message."""

    def __init__(self, content: Piece) -> None:
        super().__init__(len(content))
        self._content = content

    def _fetch(self) -> Piece:
        return self._content


class OpenFile:
    """A file that stays open while parts of it are unread, and so outlasts its name."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._descriptor)
        self._fingerprint = OpenFingerprint(path, self._descriptor)

    def read(self, start: int, length: int) -> bytes:
        """Returns some bytes as they were when the file was opened, or refuses."""
        content = b""
        with explained("read", self._path):
            # One call reads a little less than 2 GiB at most.
            while part := os.pread(self._descriptor, length - len(content), start + len(content)):
                content += part
        self._fingerprint.require_match()
        return content


class InFile(Deferred):
    """A part of a file."""

    def __init__(self, file: OpenFile, span: range) -> None:
        super().__init__(len(span))
        self._file = file
        self._span = span

    def _fetch(self) -> Piece:
        return self._file.read(self._span.start, len(self))

    def head(self, length: int) -> bytes:
        if self._kept is not None:
            return super().head(length)
        return self._file.read(self._span.start, min(length, len(self)))

    def chunks(self) -> Iterator[Piece]:
        if self._kept is not None:
            yield self._kept
            return
        for start in self._span[::_CHUNK_BYTES]:
            yield self._file.read(start, min(_CHUNK_BYTES, self._span.stop - start))

    def secure(self) -> None:
        """Does nothing, since an open file can be read after it was deleted."""
