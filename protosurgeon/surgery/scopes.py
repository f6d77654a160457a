"""Chooses the scope of each model in a merge."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.support.wording import count


def default_scopes(paths: Sequence[Path | None]) -> list[str]:
    """Returns each file's stem, or its folder's name where only that tells equal stems apart.

    Scopes that are still equal get a number.
    """
    absolute = [Path(path or "model").absolute() for path in paths]
    stems = [_as_scope(_stem(path)) for path in absolute]
    folders = [_as_scope(_real_name(path.parent)) for path in absolute]
    stems_and_folders = list(zip(stems, folders, strict=True))
    with_same_stem = Counter(stems)
    with_same_stem_and_folder = Counter(stems_and_folders)
    scopes: list[str] = []
    for stem, folder in stems_and_folders:
        folder_tells_apart = with_same_stem_and_folder[stem, folder] < with_same_stem[stem]
        scopes.append(names.unique(folder if folder_tells_apart else stem, scopes))
    return scopes


def _stem(path: Path) -> str:
    is_folder = os.path.isdir(path)  # noqa: PTH112 (unlike Path.is_dir, it never raises)
    return _real_name(path) if is_folder else path.stem


def _real_name(folder: Path) -> str:
    return Path(os.path.realpath(folder)).name


def _as_scope(text: str) -> str:
    return names.legalize(text.replace("/", "_"))


def checked_scopes(scopes: Sequence[str], graphs: int) -> list[str]:
    """Returns the scopes that the user gave, once each model has a legal one of its own."""
    scopes = [scope.strip().rstrip("/") for scope in scopes]
    if len(scopes) != graphs:
        raise SurgeryError(
            f"{count(graphs, 'model')} need as many scopes, not {len(scopes)}. "
            "Give one --scope each."
        )
    for index, scope in enumerate(scopes):
        if not names.is_legal(scope):
            raise SurgeryError(
                f"The scope '{scope}' is not a legal node name. "
                f"'{names.legalize(scope)}' would be legal."
            )
        for earlier in scopes[:index]:
            if _overlap(earlier, scope):
                raise SurgeryError(
                    f"The scopes '{earlier}' and '{scope}' overlap. "
                    "Give each model a separate scope."
                )
    return scopes


def _overlap(first: str, second: str) -> bool:
    return first == second or first.startswith(f"{second}/") or second.startswith(f"{first}/")
