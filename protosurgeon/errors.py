"""The errors that protosurgeon raises, and the phrases that their messages share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from protosurgeon.analysis.verify.verdicts import Verification


class SurgeryError(Exception):
    """A refusal. The message names the file or node in the way, and the way out."""


class NotFoundError(SurgeryError, KeyError):
    """A name that does not exist."""

    def __init__(self, kind: str, name: str, known: Iterable[str], where: str = "") -> None:
        near = _near_matches(name, list(known))
        hint = f" Did you mean {listing(near, last='or')}?" if near else ""
        super().__init__(f"There is no {kind} '{name}'{f' in {where}' if where else ''}.{hint}")

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would quote it


class RunError(SurgeryError):
    """TensorFlow could not load or run a graph."""


class VerificationError(SurgeryError):
    """A result failed its verification, so it was not written."""

    def __init__(self, verification: Verification) -> None:
        super().__init__(f"The result failed its verification, and was not written.\n{verification}")
        self.verification = verification


@contextmanager
def explained(verb: str, path: object) -> Iterator[None]:
    """Turns what the operating system refuses into a refusal of ours."""
    try:
        yield
    except OSError as error:
        way_out = " Mend that, or write elsewhere." if verb == "write" else ""
        raise SurgeryError(f"Cannot {verb} '{path}': {error.strerror or error}.{way_out}") from error


def listing(items: Iterable[object], most: int = 5, last: str = "and") -> str:
    """'a', 'b' and 3 more."""
    words = [f"'{item}'" for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most:,} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words) or "none"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _near_matches(name: str, known: list[str]) -> list[str]:
    import difflib
    import heapq

    in_other_scopes = [other for other in known if other.endswith(f"/{name}")]
    # difflib is too slow for a million names, so it sees only those that share most letter pairs.
    pairs = {name[start : start + 2] for start in range(min(len(name), 40))}
    similar = heapq.nlargest(300, known, key=lambda other: sum(pair in other for pair in pairs))
    return in_other_scopes[:3] or difflib.get_close_matches(name, similar) or (known if len(known) < 6 else [])
