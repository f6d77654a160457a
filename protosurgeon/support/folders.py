"""Replaces the model in a folder, so that the folder always holds the old model or the new one.

No rename replaces several files at once. So each file first becomes a link that leads to its old
content through one other link, `current`. One rename turns `current` to the new content, which
then takes the place of the links.

Where links are denied, as on Windows, all old files are moved aside before any new one moves in.
The folder is then incomplete for a moment, but never mixes two models.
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
from protosurgeon.support.locks import locked
from protosurgeon.support.paths import stays_in


@contextmanager
def replacing_in_folder(path: Path, own_files: re.Pattern[str]) -> Iterator[Path]:
    """Yields an empty folder, whose files take the place of the old model's if the block succeeds.

    `own_files` matches the relative paths of the old model's files. All other files stay.
    """
    with explained("write", path):
        target = Path(os.path.realpath(path))
        exchange = _Exchange(target)
        try:
            exchange.new.mkdir(parents=True)
            yield exchange.new
            if not target.is_dir():
                exchange.new.rename(target)
                return
            with locked(target):
                exchange.perform(_affected_files(exchange.new, target, own_files))
        finally:
            exchange.clean_up()


def _affected_files(new: Path, target: Path, own_files: re.Pattern[str]) -> list[Path]:
    """Returns the relative paths of the files to add, replace or delete."""
    present = [*target.glob("*"), *target.glob("variables/*")]
    present_names = [path.relative_to(target) for path in present if path.is_file()]
    old_names = {name for name in present_names if own_files.fullmatch(name.as_posix())}
    new_names = {path.relative_to(new) for path in new.rglob("*") if path.is_file()}

    if not old_names:  # With no model there, any file is the user's.
        for name in sorted(new_names):
            path = target / name
            if path.is_file() and not filecmp.cmp(path, new / name, shallow=False):
                raise SurgeryError(
                    f"'{path}' is in the way, and belongs to no model. Move that away."
                )

    names = sorted(old_names | new_names)
    for name in names:
        path = target / name
        if path.is_dir() or not stays_in(path.parent, target):
            raise SurgeryError(
                f"'{path}' is a folder, or lies behind a link that leads out. Move that away."
            )
    return names


class _Exchange:
    """Swaps files of the target for new ones, by way of a hidden work folder."""

    def __init__(self, target: Path) -> None:
        self._target = target
        # The target may be a mount point, and a rename cannot cross one.
        self._work = draft_in(target if target.is_dir() else target.parent)
        self.new = self._work / "new"
        self._old = self._work / "old"
        self._current = self._work / "current"
        self._holds_needed_files = False

    def perform(self, names: Sequence[Path]) -> None:
        """Swaps the named files. After an error, the target has all old files or all new ones."""
        winner = self._old
        try:
            self._holds_needed_files = True
            self._set_old_files_aside(names)
            winner = self.new
            self._move_in(winner, names)
        except BaseException:
            self._move_in(winner, names)
            raise

    def clean_up(self) -> None:
        """Deletes the work folder, unless files are left in it that the target needs."""
        if not self._holds_needed_files:
            shutil.rmtree(self._work, ignore_errors=True)

    def _set_old_files_aside(self, names: Sequence[Path]) -> None:
        with suppress(OSError):
            self._current.symlink_to(self._old.name, target_is_directory=True)
        has_links = self._current.is_symlink()
        for name in names:
            _set_aside(self._target / name, self._old / name, leave_in_place=has_links)
            if has_links:
                self._link(self._target / name, self._current / name)
        if has_links:
            self._link(self._current, self.new)

    def _link(self, path: Path, destination: Path) -> None:
        """Turns a path into a link, in one step."""
        link = self._work / "link"
        link.symlink_to(os.path.relpath(destination, path.parent.resolve()))
        link.replace(path)

    def _move_in(self, source: Path, names: Sequence[Path]) -> None:
        """Moves the old or the new files into the target. It can be interrupted and repeated."""
        for name in names:
            path = self._target / name
            if os.path.lexists(source / name):
                (source / name).replace(path)
            elif path.is_symlink() and self._work.name in path.readlink().parts:
                path.unlink()
        self._holds_needed_files = False
        self.clean_up()


def _set_aside(file: Path, backup: Path, leave_in_place: bool) -> None:
    """Makes a file available at another path, if it exists."""
    file.parent.mkdir(parents=True, exist_ok=True)
    backup.parent.mkdir(parents=True, exist_ok=True)
    if file.is_symlink() and leave_in_place:
        backup.symlink_to(file.resolve())
        return
    if leave_in_place:
        with suppress(OSError):  # Not every file system has hard links.
            backup.hardlink_to(file)
    if os.path.lexists(file) and not backup.exists():
        file.rename(backup)
