"""Paths as users type them."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TypeAlias, TypeGuard

from protosurgeon.errors import SurgeryError

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(typed: PathLike) -> Path:
    """Returns the path, with `~` standing for the home folder."""
    if is_address(typed):
        raise SurgeryError(
            f"'{typed}' is not a local path. Only local files can be read and written, "
            "so use a local path and copy the files yourself."
        )
    # Path.expanduser would fail on a name that only begins with a tilde.
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def is_address(typed: object) -> TypeGuard[str]:
    """Tells whether something is like `gs://bucket/x.pb`. A single letter is a Windows drive."""
    return isinstance(typed, str) and "://" in typed and bool(re.match(r"\w[\w+.-]+://", typed))


def stays_in(path: Path, folder: Path) -> bool:
    """Tells whether a path still lies in a folder once the links in both are followed."""
    # Path.resolve would raise on a loop of links.
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
