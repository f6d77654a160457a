"""Chooses the scope of each graph in a merge."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from os.path import isdir, realpath
from pathlib import Path

from protosurgeon.errors import SurgeryError
from protosurgeon.graph import names
from protosurgeon.support.wording import count


def default_scopes(paths: Sequence[Path | None]) -> list[str]:
    """Each file's stem; its folder's name where stems are equal; a number where those are equal too."""
    places = [Path(path or "model").absolute() for path in paths]
    stems = [_legal(place.resolve().name if isdir(place) else place.stem) for place in places]  # noqa: PTH112 (it never raises)
    folders = [_legal(Path(realpath(place.parent)).name) for place in places]
    stem_counts, folders_by_stem = Counter(stems), Counter(zip(stems, folders, strict=True))
    scopes: list[str] = []
    for stem, folder in zip(stems, folders, strict=True):
        told_apart_by_folder = folders_by_stem[stem, folder] < stem_counts[stem]
        scopes.append(names.unique(folder if told_apart_by_folder else stem, scopes))
    return scopes


def checked_scopes(scopes: Sequence[str], graphs: int) -> list[str]:
    scopes = [scope.strip().rstrip("/") for scope in scopes]
    if len(scopes) != graphs:
        raise SurgeryError(
            f"{count(graphs, 'model')} need as many scopes, not {len(scopes)}. Give one --scope each."
        )
    for index, scope in enumerate(scopes):
        if not names.is_legal(scope):
            raise SurgeryError(
                f"The scope '{scope}' is not a legal node name. '{names.legalize(scope)}' would be."
            )
        for other in scopes[:index]:
            if f"{scope}/".startswith(f"{other}/") or other.startswith(f"{scope}/"):
                raise SurgeryError(
                    f"The scopes '{other}' and '{scope}' overlap. Give each model one of its own."
                )
    return scopes


def _legal(text: str) -> str:
    return names.legalize(text.replace("/", "_"))
