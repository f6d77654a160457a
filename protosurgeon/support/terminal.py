"""Text for terminals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a model cannot command the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def lines(rows: Iterable[str]) -> str:
    return "\n".join(map(printable, rows))


def table(rows: Sequence[Sequence[str]], indent: str = "  ") -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def shortened(name: str, width: int = 60) -> str:
    return (
        name if len(name) <= width else f"{name[: width // 3]}...{name[width // 3 + 3 - width :]}"
    )


def byte_size(size: float, sign: str = "") -> str:
    for unit in ("B", "kB", "MB"):
        if abs(size) < 1000:
            return f"{size:{sign}.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1000
    return f"{size:{sign},.1f} GB"
