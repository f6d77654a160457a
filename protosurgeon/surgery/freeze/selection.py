"""Chooses the variables to freeze, or the constants to unfreeze, by --only and --keep."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from protosurgeon.support.wording import not_found


def select(
    candidates: Sequence[str], only: Sequence[str], keep: Sequence[str], kind: str
) -> list[str]:
    """Returns the names that match a glob in `only`, if it has any, and none in `keep`.

    A glob that matches nothing is refused, in words that call the candidates `kind`.
    """
    wanted = _matching(candidates, only, kind) if only else set(candidates)
    wanted -= _matching(candidates, keep, kind)
    return [name for name in candidates if name in wanted]


def _matching(candidates: Sequence[str], globs: Sequence[str], kind: str) -> set[str]:
    found: set[str] = set()
    for glob in globs:
        matches = [name for name in candidates if fnmatchcase(name, glob.removesuffix(":0"))]
        if not matches:
            raise not_found(f"{kind} like", glob, candidates)
        found.update(matches)
    return found
