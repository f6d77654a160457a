"""The phrases that messages share."""

from __future__ import annotations

from collections.abc import Iterable

from protosurgeon.errors import NotFoundError

_FEW_NAMES = 5
_SUGGESTIONS = 3
_CANDIDATES = 300
_COMPARED_LETTERS = 40


def listing(items: Iterable[object], most: int = _FEW_NAMES, last: str = "and") -> str:
    """Returns a phrase such as `'a', 'b' and 3 more`."""
    words = [f"'{item}'" for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    if not words:
        return "none"
    if len(words) == 1:
        return words[0]
    return f"{', '.join(words[:-1])} {last} {words[-1]}"


def count(number: int, noun: str) -> str:
    """Returns a phrase such as `1 node` or `1,200 nodes`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def not_found(kind: str, name: str, known: Iterable[str], where: str = "") -> NotFoundError:
    """Returns the error for a mistyped name, which suggests the nearest of the known names."""
    place = f" in {where}" if where else ""
    message = f"There is no {kind} '{name}'{place}."
    if near := _near_matches(name, list(known)):
        message += f" Did you mean {listing(near, last='or')}?"
    return NotFoundError(message)


def _near_matches(name: str, known: list[str]) -> list[str]:
    import difflib
    import heapq

    in_other_scopes = [other for other in known if other.endswith(f"/{name}")]
    if in_other_scopes:
        return in_other_scopes[:_SUGGESTIONS]

    # difflib is too slow for a million names, so it sees only those that share most letter pairs.
    starts = range(min(len(name), _COMPARED_LETTERS))
    letter_pairs = {name[start : start + 2] for start in starts}

    def shared_pairs(other: str) -> int:
        return sum(1 for pair in letter_pairs if pair in other)

    candidates = heapq.nlargest(_CANDIDATES, known, key=shared_pairs)
    if close := difflib.get_close_matches(name, candidates, _SUGGESTIONS):
        return close
    return known if len(known) <= _FEW_NAMES else []
