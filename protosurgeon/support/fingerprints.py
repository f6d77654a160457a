"""Tells whether a file still holds what it held when a model was loaded."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from protosurgeon.errors import SurgeryError
from protosurgeon.support.files import explained

_BLOCK_BYTES = 2**14
_SAMPLED_BLOCKS = 64
_CLOCK_TICK_NS = 50_000_000
"""Two writes within this time can give a file the same timestamps."""


class FileStatus(NamedTuple):
    """Holds the facts about a file that any write to it changes."""

    size: int
    modified: int
    changed: int
    inode: int

    @staticmethod
    def of(path: Path | int) -> FileStatus:
        status = os.stat(path)  # noqa: PTH116 (it may be a descriptor)
        return FileStatus(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class Fingerprint:
    """Remembers a file's content, so that a chmod or a move there and back is not a change.

    Of a file over a megabyte only samples are read, unless `whole` is set. Its modification time
    then has to vouch for the rest.
    """

    def __init__(self, path: Path, whole: bool = False) -> None:
        self.path = path
        self._whole = whole
        self._vouching_status: FileStatus | None = None
        with explained("read", path):
            status = self._status()
            self._content = self._summarize(status)
        self._vouch_for(status)

    def matches(self) -> bool:
        """Tells whether the file is still there and unchanged."""
        if not self._is_there():
            return False
        with explained("read", self.path):
            status = self._status()
            if status != self._vouching_status and self._summarize(status) != self._content:
                return False
        self._vouch_for(status)
        return True

    def require_match(self) -> None:
        """Refuses to go on if the file has changed or is gone."""
        if not self.matches():
            raise changed_since_loading(self.path)

    def _vouch_for(self, status: FileStatus) -> None:
        """Spares reading the file while it has this status, unless a write could still keep it."""
        if time.time_ns() - status.changed > _CLOCK_TICK_NS:
            self._vouching_status = status

    def _summarize(self, status: FileStatus) -> tuple[int, ...]:
        if self._whole or status.size <= _SAMPLED_BLOCKS * _BLOCK_BYTES:
            return status.size, self._checksum(range(0, status.size, _BLOCK_BYTES))
        offsets = range(0, status.size, status.size // _SAMPLED_BLOCKS)
        return status.size, self._checksum(offsets), status.modified

    def _checksum(self, offsets: range) -> int:
        checksum = 0
        for block in self._blocks(offsets):
            checksum = zlib.crc32(block, checksum)
        return checksum

    def _is_there(self) -> bool:
        return self.path.is_file()

    def _status(self) -> FileStatus:
        return FileStatus.of(self.path)

    def _blocks(self, offsets: range) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield file.read(_BLOCK_BYTES)


class OpenFingerprint(Fingerprint):
    """Remembers the content of a file that stays open, whatever becomes of its path."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._descriptor = descriptor
        super().__init__(path)

    def _is_there(self) -> bool:
        return True

    def _status(self) -> FileStatus:
        return FileStatus.of(self._descriptor)

    def _blocks(self, offsets: range) -> Iterator[bytes]:
        for offset in offsets:
            yield os.pread(self._descriptor, _BLOCK_BYTES, offset)


def changed_since_loading(path: Path) -> SurgeryError:
    """Returns the error for a file that no longer holds what a model was loaded with."""
    what = "has changed" if path.exists() else "was moved or deleted"
    return SurgeryError(
        f"'{path}' {what} since the model was loaded. Load the model again, from a copy if "
        "something keeps writing to it."
    )
