"""Lets one writer at a time change a folder. A lock ends with its process, even after a kill."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Waits until no other thread or process is in such a block for this folder."""
    descriptor = _acquire(folder)
    try:
        yield
    finally:
        os.close(descriptor)


if sys.platform == "win32":
    _RETRY_SECONDS = 0.05

    def _acquire(folder: Path) -> int:
        """Locks a file that Windows deletes once the last writer has closed it."""
        import msvcrt

        descriptor = os.open(folder / ".protosurgeon.lock", os.O_CREAT | os.O_RDWR | os.O_TEMPORARY)
        while True:
            with suppress(PermissionError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return descriptor
            time.sleep(_RETRY_SECONDS)

else:

    def _acquire(folder: Path) -> int:
        """Locks the folder itself."""
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        with suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        return descriptor
