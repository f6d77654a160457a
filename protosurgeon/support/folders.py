"""Replaces the model in a folder, without links, which Windows denies by default.

No rename replaces several files at once. So all old files move aside before any new one moves in,
and the folder never mixes two models. Meanwhile both sets lie in a hidden folder of a fixed name.
After a kill, readers refuse on seeing that folder, and the next writer completes the exchange.
"""

from __future__ import annotations

import filecmp
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.support.files import EXCHANGE, draft_in, explained, files_to_move_in
from protosurgeon.support.locks import locked
from protosurgeon.support.paths import stays_in


@contextmanager
def replacing_in_folder(path: Path, own_files: re.Pattern[str]) -> Iterator[Path]:
    """Yields an empty folder, whose files take the place of the old model's if the block succeeds.

    `own_files` matches the relative paths of the old model's files. All other files stay.
    """
    with explained("write", path):
        target = Path(os.path.realpath(path))
        # The target may be a mount point, and a rename cannot cross one.
        work = draft_in(target if target.is_dir() else target.parent)
        new = work / "new"
        try:
            new.mkdir(parents=True)
            yield new
            if not _create(target, new):
                with locked(target):
                    _complete_exchange(target, draft_in(work))
                    _exchange(target, work, _affected_files(new, target, own_files))
        finally:
            shutil.rmtree(work, ignore_errors=True)


def _create(target: Path, new: Path) -> bool:
    """Makes the new folder the target, and returns False if there is a folder already."""
    if target.is_dir():
        return False
    try:
        new.rename(target)
    except OSError:
        if not target.is_dir():
            raise
        return False  # Another writer was quicker.
    return True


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
                    f"'{path}' would be overwritten, and is not part of a model. "
                    "Move it, or write to another folder."
                )

    names = sorted(old_names | new_names)
    for name in names:
        path = target / name
        if path.is_dir():
            raise SurgeryError(
                f"'{path}' is a folder, where the model needs a file. "
                "Move it, or write to another folder."
            )
        _require_inside(path, target)
    return names


def _exchange(target: Path, work: Path, names: Sequence[Path]) -> None:
    """Swaps the named files. After an error, the target has all old files or all new ones."""
    exchange = target / EXCHANGE
    (work / "old").mkdir()
    try:
        work.rename(exchange)
        for name in names:
            if os.path.lexists(target / name):
                _move(target / name, exchange / "old" / name)
        (exchange / "old").rename(exchange / "replaced")  # From here on, the new files win.
        _complete_exchange(target, work)
    except BaseException:
        _complete_exchange(target, work)
        raise


def _complete_exchange(target: Path, trash: Path) -> None:
    """Moves the old files back, or the new ones in. It can be interrupted and repeated.

    What remains is renamed to `trash`, since deleting it in place could leave a misleading part.
    """
    exchange = target / EXCHANGE
    if not exchange.is_dir():
        return
    source = files_to_move_in(exchange)
    files = [path for path in source.rglob("*") if path.is_symlink() or not path.is_dir()]
    for file in files:
        name = file.relative_to(source)
        _require_inside(file, target)
        _require_inside(target / name, target)
        _move(file, target / name)
    exchange.rename(trash)


def _require_inside(path: Path, target: Path) -> None:
    if not stays_in(path.parent, target):
        raise SurgeryError(
            f"'{path}' is reached through a symbolic link that leads out of the output folder. "
            "Remove the link, or write to another folder."
        )


def _move(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
