"""Paths as users type them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def as_path(typed: PathLike) -> Path:
    """Returns the path, with `~` standing for the home folder."""
    # Path.expanduser would fail on a name that only begins with a tilde.
    return Path(os.path.expanduser(typed))  # noqa: PTH111


def stays_in(path: Path, folder: Path) -> bool:
    """Tells whether a path still lies in a folder once the links in both are followed."""
    # Path.resolve would raise on a loop of links.
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
