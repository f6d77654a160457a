"""Writes files whole or not at all, and explains what the operating system refuses."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from protosurgeon.errors import SurgeryError

EXCHANGE = ".protosurgeon-exchange"
"""This folder lies in a model's folder only while its files are replaced, or after a kill."""


@contextmanager
def explained(verb: str, path: object) -> Iterator[None]:
    """Turns what the operating system refuses into a refusal of ours."""
    try:
        yield
    except OSError as error:
        way_out = " Fix that, or write to another path." if verb == "write" else ""
        reason = error.strerror or error
        raise SurgeryError(f"Cannot {verb} '{path}': {reason}.{way_out}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file, which takes the path's place if the block succeeds."""
    with explained("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise SurgeryError(f"'{path}' is not a regular file. Name a file to write.")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_in(target.parent)
        try:
            with draft.open("xb") as file:
                yield file
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def draft_in(folder: Path) -> Path:
    """Returns a new hidden path in a folder, for output that is not finished yet."""
    return folder / f".protosurgeon-{os.urandom(6).hex()}.tmp"


def files_to_move_in(exchange: Path) -> Path:
    """Returns the part of an exchange whose files make the model's folder whole."""
    old = exchange / "old"
    return old if old.is_dir() else exchange / "new"


def require_no_exchange(folder: Path) -> None:
    """Refuses a folder whose model is being replaced, or was when its writer got killed."""
    exchange = folder / EXCHANGE
    if exchange.is_dir():
        raise SurgeryError(
            f"A write into '{folder}' is under way, or was interrupted. If nothing is writing "
            "there now, write the model again, or move the files of "
            f"'{files_to_move_in(exchange)}' into the folder and delete '{exchange}'."
        )
