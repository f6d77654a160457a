"""Replaces the model in a folder, so that at every moment the folder holds the old one or the new one, whole.

No rename replaces several files at once. So each file first becomes a link that leads through one other link,
`current`, to its old content. One rename turns `current` to the new content, which then takes the place of the links.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.support.files import draft_in, explained
from protosurgeon.support.paths import stays_in


@contextmanager
def replacing_in_folder(path: Path, own_files: re.Pattern[str]) -> Iterator[Path]:
    """Yields a new folder, whose files take the place of the old model's own. All other files stay."""
    with explained("write", path):
        target = Path(os.path.realpath(path))
        work = draft_in(target if target.is_dir() else target.parent)
        try:
            (work / "new").mkdir(parents=True)
            yield work / "new"
            if not target.is_dir():
                (work / "new").rename(target)
                work.rmdir()
                return
            names = _affected(work / "new", target, own_files)
        except BaseException:
            shutil.rmtree(work, ignore_errors=True)
            raise
        _exchange(work, target, names)


def _affected(new: Path, target: Path, own_files: re.Pattern[str]) -> list[Path]:
    present = (
        path.relative_to(target)
        for pattern in ("*", "variables/*")
        for path in target.glob(pattern)
    )
    names = {
        name
        for name in present
        if own_files.fullmatch(name.as_posix()) and (target / name).is_file()
    }
    written = {path.relative_to(new) for path in new.rglob("*") if path.is_file()}
    for name in () if names else sorted(written):  # with no model there, any file is the user's
        if (target / name).is_file() and not filecmp.cmp(target / name, new / name, shallow=False):
            raise SurgeryError(
                f"'{target / name}' is in the way, and belongs to no model. Move that away."
            )
    names |= written
    for path in (target / name for name in names):
        if not stays_in(path.parent, target) or path.is_dir():
            raise SurgeryError(
                f"'{path}' is a folder, or lies behind a link that leads out. Move that away."
            )
    return sorted(names)


def _exchange(work: Path, target: Path, names: Sequence[Path]) -> None:
    side, current = work / "old", work / "current"
    try:
        with suppress(OSError):  # a file system without links leaves only plain renames
            current.symlink_to(side.name, target_is_directory=True)
        for name in names:
            _set_aside(target / name, side / name, stays=current.is_symlink())
            if current.is_symlink():
                _link(target / name, current / name, work)
        if current.is_symlink():
            _link(current, work / "new", work)
        side = work / "new"
        _settle(side, target, names)
    except BaseException:
        _settle(side, target, names)
        raise


def _set_aside(file: Path, kept: Path, stays: bool) -> None:
    for path in (file, kept):
        path.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink():
        kept.symlink_to(file.resolve())
    elif file.exists():
        with suppress(OSError):
            if stays:
                kept.hardlink_to(file)
        if not kept.exists():
            file.rename(kept)


def _link(path: Path, destination: Path, work: Path) -> None:
    """Makes a path a link, in one step."""
    (work / "link").symlink_to(os.path.relpath(destination, path.parent.resolve()))
    (work / "link").replace(path)


def _settle(side: Path, target: Path, names: Sequence[Path]) -> None:
    """Puts one side's files in their places. It can be interrupted, and begun again."""
    for name in names:
        if os.path.lexists(side / name):
            (side / name).replace(target / name)
        elif (target / name).is_symlink() and side.parent.name in (target / name).readlink().parts:
            (target / name).unlink()
    shutil.rmtree(side.parent, ignore_errors=True)
