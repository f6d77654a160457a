"""Writes files whole or not at all, and explains what the operating system refuses."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from protosurgeon.errors import SurgeryError


@contextmanager
def explained(verb: str, path: object) -> Iterator[None]:
    """Turns what the operating system refuses into a refusal of ours."""
    try:
        yield
    except OSError as error:
        way_out = " Mend that, or write elsewhere." if verb == "write" else ""
        reason = error.strerror or error
        raise SurgeryError(f"Cannot {verb} '{path}': {reason}.{way_out}") from error


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a new file, which takes the path's place if the block succeeds."""
    with explained("write", path):
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise SurgeryError(f"'{path}' is not an ordinary file. Name a file to write.")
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


def link_or_copy(source: Path, alias: Path) -> None:
    """Makes a file readable under a second name."""
    try:
        alias.symlink_to(source.absolute())
    except OSError:  # Windows denies links by default.
        shutil.copyfile(source, alias)
